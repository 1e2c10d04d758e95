"""What the stages of one preparation share."""

from dataclasses import dataclass
from pathlib import Path

from seatrial.api.evaljob import EvalJobSpec
from seatrial.prepare.pins import Pins
from seatrial.prepare.progress import PrepareProgress
from seatrial.prepare.store import StoreWriter
from seatrial.protocol.prepare_order import PrepareOrder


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
