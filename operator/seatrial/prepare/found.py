"""What reading an entry of spec.tasks gives, whatever its kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class FoundTask:
    name: str  # of its directory
    origin: dict[str, str]
    open: Callable[[], Path]  # raises TrialError
    snapshot: str | None = None  # to remove if the task is invalid, so that a mended one is read


@dataclass(frozen=True, slots=True)
class FoundSource:
    name: str
    dataset: str | None
    commit: str | None
    tasks: list[FoundTask]
