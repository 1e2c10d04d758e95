"""What the viewer has read lately."""

import functools

from seatrial.client.sources import JobSource
from seatrial.results.records import JobRecord
from seatrial.viewer.analysis import JobAnalysis
from seatrial.viewer.background import CachedValue

_OPEN_JOBS = 16


class CachedJob:
    def __init__(self, source: JobSource, name: str) -> None:
        self.record: CachedValue[JobRecord] = CachedValue(lambda: source.job(name))
        self.analysis = CachedValue(self._analyse)
        self._source = source
        self._last: JobAnalysis | None = None

    def _analyse(self) -> JobAnalysis:
        job = self.record.newest()
        if self._last is None or not job.finished or job != self._last.job:
            self._last = JobAnalysis(job, self._source.trials(job))
        return self._last


class JobCache:
    def __init__(self, source: JobSource) -> None:
        self.source = source
        self.jobs = CachedValue(source.jobs)
        self.open = functools.lru_cache(_OPEN_JOBS)(functools.partial(CachedJob, source))
