"""One request, as a page sees it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from seatrial.results.records import JobRecord, NotFound, TrialRecord
from seatrial.store.files import FileReader
from seatrial.viewer import rendering
from seatrial.viewer.analysis import Analysis
from seatrial.viewer.library import Library

Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class Download:
    name: str
    chunks: Iterator[bytes]
    content_type: str = "application/octet-stream"


@dataclass(frozen=True, slots=True)
class Paged(Generic[Item]):
    items: Sequence[Item]
    number: int
    pages: int
    total: int


@dataclass(frozen=True, slots=True)
class OpenTrial:
    analysis: Analysis
    record: TrialRecord

    @property
    def job(self) -> JobRecord:
        return self.analysis.job

    def path(self, relative: str = "") -> str:
        """In the source's files, which refuse a path that climbs or passes through a link."""
        return "/".join(part for part in (self.job.path, self.record.name, relative) if part)


class Visit:
    def __init__(self, library: Library, path: str, parts: dict[str, str], query: list[tuple[str, str]]) -> None:
        self.library = library
        self.files: FileReader = library.source.files
        self.path = path
        self.parts = parts
        self.pairs = query
        self.query = dict(query)

    def analysis(self, job: str | None = None) -> Analysis:
        return self.library.open(job or self.parts["job"]).analysis.get()

    def trial(self, job: str | None = None, name: str | None = None) -> OpenTrial:
        analysis, name = self.analysis(job), name or self.parts["trial"]
        if name not in analysis.by_name:
            raise NotFound(f"The job {analysis.job.name} has no trial {name}.")
        return OpenTrial(analysis, analysis.by_name[name])

    def page_number(self, pages: int) -> int:
        """`last`, or any number beyond it, is the last page."""
        asked = self.query.get("page", "1")
        return min(max(1, int(asked)), pages) if asked.isdecimal() and len(asked) < 16 else pages

    def paged(self, items: Sequence[Item], size: int) -> Paged[Item]:
        pages = max(1, math.ceil(len(items) / size))
        number = self.page_number(pages)
        return Paged(items[(number - 1) * size : number * size], number, pages, len(items))

    def here(self, **changes: object) -> str:
        return self.path + rendering.query_string({**self.query, **changes})

    def render(self, template: str, **values: Any) -> str:
        return rendering.render(template, visit=self, source=self.library.source.title, **values)
