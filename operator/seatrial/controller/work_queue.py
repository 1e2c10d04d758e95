"""Runs each object's reconcile one at a time, and takes turns between jobs so that a huge one delays no other."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from seatrial.backoff import Backoff
from seatrial.controller import metrics
from seatrial.kube.api import REQUEST_ERRORS

BACKOFF = Backoff(0.1, 15)

log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True, kw_only=True)
class Work:
    """Something that is reconciled. The fields after `lane` are the queue's."""

    lane: str
    queued: bool = False
    busy: bool = False
    failures: int = 0
    timer: asyncio.TimerHandle | None = field(default=None, repr=False)


class WorkQueue:
    def __init__(self) -> None:
        self._lanes: dict[str, deque[Work]] = {}
        self._waiting = asyncio.Semaphore(0)

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def add(self, work: Work, *, first: bool = False) -> None:
        if not work.queued:
            work.queued = True
            if not work.busy:
                self._push(work, first)

    def add_after(self, work: Work, seconds: float) -> None:
        """Only the earliest wake-up is kept: that reconcile asks again for any later one."""
        loop = asyncio.get_running_loop()
        if work.timer is None or loop.time() + seconds < work.timer.when():
            if work.timer:
                work.timer.cancel()
            work.timer = loop.call_later(seconds, self._wake, work)

    async def serve(self, reconcile: Callable[[Work], Awaitable[None]]) -> None:
        while True:
            await self._waiting.acquire()
            work = self._pop()
            work.queued, work.busy = False, True
            try:
                await reconcile(work)
                work.failures = 0
            except Exception as error:
                unexpected = not isinstance(error, REQUEST_ERRORS)
                log.warning("reconcile failed: %r", error, exc_info=unexpected, extra={"job": work.lane})
                metrics.RECONCILE_FAILURES.inc()
                work.failures += 1
                self.add_after(work, BACKOFF.pause(work.failures))
            work.busy = False
            if work.queued:
                self._push(work, first=False)
            await asyncio.sleep(0)

    def _wake(self, work: Work) -> None:
        work.timer = None
        self.add(work)

    def _push(self, work: Work, first: bool) -> None:
        lane = self._lanes.setdefault(work.lane, deque())
        (lane.appendleft if first else lane.append)(work)
        self._waiting.release()

    def _pop(self) -> Work:
        name = next(iter(self._lanes))
        lane = self._lanes.pop(name)
        work = lane.popleft()
        if lane:
            self._lanes[name] = lane
        return work
