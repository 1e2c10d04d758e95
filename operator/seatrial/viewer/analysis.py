"""A job's trials, arranged for its pages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from seatrial.protocol.result import PHASES
from seatrial.results.compare import TaskScore
from seatrial.results.intervals import mean, reward_scale
from seatrial.results.records import JobRecord, TrialRecord, row_key, row_label, task_labels
from seatrial.results.statistics import RowKey, grouped, ranked_keys

SHADES = 10


@dataclass(frozen=True, slots=True)
class HeatmapCell(TaskScore):
    """One task's attempts by one row."""

    trials: Sequence[TrialRecord]


@dataclass(frozen=True, slots=True)
class ErrorGroup:
    type: str
    trials: int
    scored: int
    example: str


def reward_choices(job: JobRecord) -> list[str]:
    return ranked_keys(Counter(key for row in job.rows for key in row.rewards))


def short_labels(rows: Sequence[RowKey]) -> list[str]:
    """Without the parts that every row shares, or models' providers where the rest tells rows apart."""
    plain = [(agent, model and model.rpartition("/")[2], variant) for agent, model, variant in rows]
    if len(set(plain)) == len(rows):
        rows = plain
    differing = [index for index in range(3) if len({row[index] for row in rows}) > 1]
    return [", ".join(name for index in differing if (name := row[index])) or row_label(row) for row in rows]


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float

    @classmethod
    def of(cls, job: JobRecord, key: str) -> "Scale":
        summaries = [row.rewards[key] for row in job.rows if key in row.rewards]
        return cls(*reward_scale(value for summary in summaries for value in (summary.min, summary.max)))

    def share(self, value: float) -> float:
        return min(1.0, max(0.0, (value / 2 - self.low / 2) / (self.high / 2 - self.low / 2)))

    def shade(self, value: float) -> int:
        return round(self.share(value) * SHADES)


class JobAnalysis:
    def __init__(self, job: JobRecord, trials: list[TrialRecord]) -> None:
        self.job = job
        self.trials = trials
        self._labels = task_labels(trials)
        self.by_row = grouped(trials, lambda trial: trial.row, map(row_key, job.rows))
        self.by_task = dict(sorted(grouped(trials, self.task_of).items()))
        self.rows = list(self.by_row)
        self._has_key = {row_key(row): set(row.rewards) for row in job.rows}

    def task_of(self, trial: TrialRecord) -> str:
        return self._labels[trial.task_ref.dataset, trial.task_ref.name]

    @cached_property
    def by_name(self) -> dict[str, TrialRecord]:
        return {trial.name: trial for trial in self.trials}

    def cells(self, task: str, key: str) -> list[HeatmapCell]:
        """One for each row."""
        by_row = grouped(self.by_task[task], lambda trial: trial.row, self.rows)
        return [self._cell(trials, key) for trials in by_row.values()]

    def tasks(self, key: str, order: str, containing: str) -> list[str]:
        names = [task for task in self.by_task if containing.casefold() in task.casefold()]
        if order == "errors":
            names.sort(key=lambda task: -sum(trial.error is not None for trial in self.by_task[task]))
        elif order in ("hardest", "easiest"):
            means = {task: self._cell(self.by_task[task], key).mean for task in names}
            sign = 1 if order == "hardest" else -1
            names.sort(key=lambda task: (means[task] is None, sign * (means[task] or 0)))
        return names

    @cached_property
    def causes(self) -> list[ErrorGroup]:
        errors = [(trial.error, trial.phase) for trial in self.trials if trial.error]
        found = (
            ErrorGroup(kind, len(ends), sum(phase == "Scored" for _, phase in ends), ends[0][0].message)
            for kind, ends in grouped(errors, lambda end: end[0].type).items()
        )
        return sorted(found, key=lambda cause: (-cause.trials, cause.type))

    @cached_property
    def mean_seconds(self) -> dict[RowKey, list[float]]:
        """By row, in the order of PHASES, over the trials that were timed."""
        timed = {row: [trial.seconds for trial in trials if trial.seconds] for row, trials in self.by_row.items()}
        return {
            row: [mean([seconds.get(phase, 0.0) for seconds in times]) for phase in PHASES]
            for row, times in timed.items()
            if times
        }

    def _cell(self, trials: Sequence[TrialRecord], key: str) -> HeatmapCell:
        # A trial that lacks the key has 0 for it, but only in a row that has the key at all.
        graded = (trial for trial in trials if key in self._has_key.get(trial.row, ()))
        values = [trial.rewards.get(key, 0.0) for trial in graded if trial.rewards]
        errored = sum(trial.phase == "Errored" for trial in trials)
        return HeatmapCell(mean(values) if values else None, len(values), errored, trials)
