"""What the viewer has read lately."""

import functools

from seatrial.client.sources import JobSource
from seatrial.results.records import JobRecord
from seatrial.viewer.analysis import Analysis
from seatrial.viewer.cache import Refreshed

_OPEN_JOBS = 16


class OpenJob:
    def __init__(self, source: JobSource, name: str) -> None:
        self.record: Refreshed[JobRecord] = Refreshed(lambda: source.job(name))
        self.analysis = Refreshed(self._analyse)
        self._source = source
        self._last: Analysis | None = None

    def _analyse(self) -> Analysis:
        job = self.record.newest()
        if self._last is None or not job.finished or job != self._last.job:
            self._last = Analysis(job, self._source.trials(job))
        return self._last


class Library:
    def __init__(self, source: JobSource) -> None:
        self.source = source
        self.jobs = Refreshed(source.jobs)
        self.open = functools.lru_cache(_OPEN_JOBS)(functools.partial(OpenJob, source))

    def start_reading(self) -> None:
        """While the browser starts."""
        self.jobs.start()
