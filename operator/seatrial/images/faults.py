"""Faults of a server that may pass."""

import time
from collections.abc import Callable
from typing import TypeVar

from seatrial.backoff import Backoff

T = TypeVar("T")


class UnreachableError(Exception):
    """The server gave no usable answer, but may later."""

    def __init__(self, message: str, cause: BaseException | int | None = None) -> None:
        super().__init__(message)
        self.cause = cause  # the network's error, or the answer's status


def retry_unreachable(
    attempt: Callable[[], T],
    timeout_sec: float,
    on_fault: Callable[[UnreachableError], None] = lambda _: None,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    waited, pauses = 0.0, Backoff(0.5, 15).pauses()
    while True:
        try:
            return attempt()
        except UnreachableError as error:
            if waited >= timeout_sec:
                raise
            on_fault(error)
        sleep(pause := next(pauses))
        waited += pause
