"""Jobs and trials as every reader sees them, whether they come from a cluster or a directory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from seatrial.api.status import ResultRow, TrialCounts, Usage
from seatrial.api.trial import FINISHED, TrialPhase
from seatrial.results.intervals import finite
from seatrial.results.statistics import RowKey, Score, main_reward

PHASES = ("environment_setup", "agent_setup", "agent_execution", "verifier")


class NotFound(LookupError):
    """No such job or trial."""


class Fault(msgspec.Struct, frozen=True):
    type: str
    message: str = ""


class Spent(msgspec.Struct, frozen=True):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None


class StepRecord(msgspec.Struct, frozen=True):
    name: str | None = None
    mode: str | None = None
    rewards: dict[str, float] | None = None
    error: Fault | None = None


class Retry(msgspec.Struct, frozen=True):
    pod: str
    role: str
    error: Fault
    time: str


# These hold no cycles, and a large job has enough of them for the collector's passes to show.
class TrialRecord(msgspec.Struct, kw_only=True, frozen=True, gc=False):
    name: str  # its directory in the job's
    task: str
    agent: str
    dataset: str | None = None
    model: str | None = None
    variant: str | None = None
    attempt: int = 0
    phase: TrialPhase = "Pending"
    message: str = ""
    rewards: dict[str, float] | None = None  # only rewards that count
    error: Fault | None = None
    usage: Spent | None = None
    seconds: dict[str, float] = {}
    steps: tuple[StepRecord, ...] = ()
    retries: tuple[Retry, ...] = ()
    refused_hosts: tuple[str, ...] = ()
    agent_version: str | None = None
    task_digest: str | None = None
    object_name: str | None = None
    pod: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def row(self) -> RowKey:
        return self.agent, self.model, self.variant

    @property
    def reward(self) -> float | None:
        return main_reward(self.rewards)

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED

    @property
    def duration(self) -> float | None:
        if self.started_at and self.finished_at:
            return self.finished_at.timestamp() - self.started_at.timestamp()
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRecord:
    id: str  # unique in its source: the name of its directory
    name: str
    path: str  # its directory in the source's files
    phase: str
    counts: TrialCounts
    rows: list[ResultRow]
    uid: str | None = None
    message: str = ""
    datasets: list[str] = field(default_factory=list)
    usage: Usage | None = None
    warnings: list[str] = field(default_factory=list)
    started_at: datetime | None = None
    finished_at: datetime | None = None
    deleted: bool = False  # the EvalJob is gone, and only its files remain
    cancelled: bool = False
    expired: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase in ("Completed", "Failed", "Deleted")

    @property
    def mean(self) -> tuple[float, int] | None:
        """The mean over every row that has one, with the number of trials that it covers."""
        means = [(row.mean, row.scored) for row in self.rows if row.mean is not None and row.scored]
        covered = sum(scored for _, scored in means)
        return (finite(sum(mean * (scored / covered) for mean, scored in means)), covered) if means else None


def row_key(row: ResultRow) -> RowKey:
    return row.agent, row.model, row.variant


def row_label(row: RowKey) -> str:
    return ", ".join(part for part in row if part)


def task_labels(trials: Iterable[TrialRecord]) -> dict[tuple[str | None, str], str]:
    """By dataset and task. A task goes by its name alone, unless two datasets both have that name."""
    tasks = {(trial.dataset, trial.task) for trial in trials}
    uses = Counter(task for _, task in tasks)
    return {(dataset, task): f"{dataset}: {task}" if dataset and uses[task] > 1 else task for dataset, task in tasks}


def scores(trials: Sequence[TrialRecord]) -> list[Score]:
    """Of the trials that were scored or errored. A cancelled trial is in no figure."""
    labels = task_labels(trials)
    return [
        Score(
            labels[trial.dataset, trial.task],
            trial.agent,
            trial.model,
            trial.variant,
            (trial.rewards or {}) if trial.phase == "Scored" else None,
            trial.error.type if trial.error else None,
            trial.usage,
        )
        for trial in trials
        if trial.phase in ("Scored", "Errored")
    ]


def count(trials: Sequence[TrialRecord], total: int = 0) -> TrialCounts:
    """Trials of `total` that have no record yet are pending."""
    phases = Counter(trial.phase for trial in trials)
    return TrialCounts(
        total=max(total, len(trials)),
        pending=phases["Pending"] + max(0, total - len(trials)),
        running=phases["Running"] + phases["Verifying"],
        scored=phases["Scored"],
        errored=phases["Errored"],
        cancelled=phases["Cancelled"],
    )
