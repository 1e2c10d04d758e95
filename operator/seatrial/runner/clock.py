"""Times for the record, and the two ways in which the main thread is interrupted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from seatrial.protocol.errors import ErrorType, TrialError


class Terminated(BaseException):
    """The pod is being deleted, or nobody wants this run any more. No result is written."""


class TimeLimitError(TrialError):
    """Raised by `time_limit`."""


_terminated = False


def raise_on_sigterm() -> None:
    def terminate(*_: object) -> None:
        global _terminated
        _terminated = True
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)


def refuse_if_terminated() -> None:
    """An error during the tidying up can take the exception's place, and must not pass for the trial's outcome."""
    if _terminated:
        raise Terminated


@contextmanager
def time_limit(seconds: float, kind: ErrorType, subject: str) -> Iterator[None]:
    """Raises in the main thread, whatever it is waiting for. Limits do not nest."""

    def expire(*_: object) -> None:
        raise TimeLimitError(kind, f"{subject} took more than {seconds:g} seconds")

    signal.signal(signal.SIGALRM, expire)
    # It repeats, in case best-effort code swallows the first.
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), 1e9), 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
