"""What the stages of one preparation share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seatrial.api.evaljob import EvalJobSpec
from seatrial.prepare.pins import Pins
from seatrial.prepare.progress import PrepareProgress
from seatrial.prepare.store import StoreWriter
from seatrial.protocol.prepare_order import PrepareOrder
from seatrial.store import layout


@dataclass(frozen=True, slots=True)
class PrepareContext:
    namespace: str
    name: str
    uid: str
    spec: EvalJobSpec
    order: PrepareOrder
    mounts: Path  # holds the claims, ConfigMaps and Secrets that the job names
    store: StoreWriter
    pins: Pins
    progress: PrepareProgress
    workspace: Path  # in the store, and gone after this preparation

    @property
    def job_directory(self) -> str:
        return layout.job_directory(self.name, self.uid)


@dataclass(frozen=True, slots=True)
class FoundTask:
    name: str  # of its directory
    origin: dict[str, str]
    open: Callable[[], Path]  # raises TrialError
    snapshot: str | None = None  # to remove if the task is invalid, so that a mended one is read


@dataclass(frozen=True, slots=True)
class FoundSource:
    """What reading an entry of spec.tasks gives, whatever its kind."""

    name: str
    dataset: str | None
    commit: str | None
    tasks: list[FoundTask]
