"""What the operator holds in memory. All of it can be read again from the API server.

The operator alone writes Trials and status, so what it last wrote is the truth, and no stale watch can make it start
too many trials. A finished job holds nothing but its status.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.identity import WantedTrial
from seatrial.api.status import EvalJobStatus
from seatrial.api.trial import FINISHED, TrialStatus
from seatrial.controller.job.spending import Spending
from seatrial.controller.pod_state import NO_ROOM, Pod, Waiting
from seatrial.controller.pods.common import Job
from seatrial.controller.work_queue import Work
from seatrial.kube.api import Manifest
from seatrial.protocol.errors import Error
from seatrial.protocol.plan import Build, Environment, ImageConfig, JobPlan
from seatrial.protocol.report import PrepareReport, TrialReport

BUILD_POD_PREFIX = "seatrial-build-"


@dataclass(eq=False, slots=True, kw_only=True)
class NamespaceState(Work):
    name: str
    jobs: dict[str, "JobState"] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    policies: dict[str, Manifest] = field(default_factory=dict)
    policy_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    claim: Manifest | None = None
    store_request_uid: str | None = None


@dataclass(eq=False, slots=True, kw_only=True)
class TrialState(Work):
    job: "JobState"
    run: "Run"
    name: str
    uid: str | None = None  # None until the Trial is made
    status: TrialStatus = field(default_factory=TrialStatus)
    written: TrialStatus | None = None
    write_by: float | None = None
    reports: dict[str, TrialReport] = field(default_factory=dict)
    # Runners that wait to hear that their last report is on record.
    listeners: list[asyncio.Future[None]] = field(default_factory=list)
    refusals: int = 0
    not_before: float = 0
    withdrawn: bool = False
    admitted_at: float = field(default_factory=time.monotonic)

    @property
    def finished(self) -> bool:
        return self.status.phase in FINISHED

    @property
    def lacks_room(self) -> bool:
        return self.status.reason in NO_ROOM

    def is_stuck_for(self, seconds: float) -> bool:
        """Nothing of it has run, so it can give up its slot and lose nothing."""
        status = self.status
        never_ran = status.phase == "Pending" and not (status.retries or status.forfeit)
        held_up = status.reason is not None or status.pod is None
        return never_ran and held_up and time.monotonic() - self.admitted_at >= seconds


@dataclass(eq=False, slots=True, kw_only=True)
class Experiment:
    """A plan, with the spec that it was made for, and the trials that follow from the two."""

    digest: str
    job: Job
    plan: JobPlan
    wanted: dict[str, WantedTrial]
    images: dict[str, ImageConfig]
    build_errors: dict[str, Error] = field(default_factory=dict)
    # Builds that have yet to finish, each with the directory of a task that holds its context.
    builds: dict[str, tuple[Build, str]] = field(default_factory=dict)
    build_losses: dict[str, int] = field(default_factory=dict)
    # Trials to start, in order, and those set aside until an image is built.
    backlog: deque[str] = field(default_factory=deque)
    awaiting_image: dict[str, list[str]] = field(default_factory=dict)
    # What verifier pods run in while an agent pod waits for them.
    interim_verifiers: list[Environment] = field(default_factory=list)


@dataclass(eq=False, slots=True, kw_only=True)
class Run:
    """The working state of a job that has not finished."""

    trials: dict[str, TrialState] = field(default_factory=dict)
    active: set[TrialState] = field(default_factory=set)
    blocked: set[TrialState] = field(default_factory=set)
    maps: dict[str, Manifest] = field(default_factory=dict)  # the job's ConfigMaps
    pull_secrets: list[str] = field(default_factory=list)
    experiment: Experiment | None = None
    # The newest report of the prepare pod for this experiment digest.
    prepared: tuple[str, PrepareReport] | None = None
    prepared_is_stored: bool = False
    prepare_losses: int = 0
    prepare_started: float = 0
    spending: Spending = field(default_factory=Spending)
    # By agent: how many trials in a row a wrong key or model has ended, and the last such error.
    misconfigured: dict[str, tuple[int, Error]] = field(default_factory=dict)
    has_reserve: bool = False
    reserve_due: float | None = None
    last_start: float = 0
    summary_due: float = 0
    generation: int = 0


@dataclass(eq=False, slots=True, kw_only=True)
class JobState(Work):
    namespace: NamespaceState
    name: str
    uid: str
    status: EvalJobStatus
    generation: int = 0
    manifest: Manifest = field(default_factory=dict)
    spec: EvalJobSpec | None = None
    invalid: str = ""  # why the spec could not be read
    digest: str = ""
    deleted: bool = False
    run: Run | None = None

    def owned(self, role: str) -> list[Pod]:
        return [pod for pod in self.namespace.pods.values() if pod.role == role and pod.owner_uid == self.uid]


class Blocked(Exception):
    """Something that the job needs cannot be had yet."""

    def __init__(self, waiting: Waiting) -> None:
        super().__init__(waiting.message)
        self.waiting = waiting
