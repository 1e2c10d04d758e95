"""Two sets of trials, task by task."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from seatrial.api.status import Interval
from seatrial.protocol.result import MAIN_KEY
from seatrial.results.intervals import finite, mean, mean_interval, reward_scale
from seatrial.results.records import TrialRecord, row_label
from seatrial.results.statistics import Score, countable, graded_only, main_key, reward_keys, rewards_by_task


class CompareError(ValueError):
    """The two sides cannot be compared as asked."""


@dataclass(frozen=True, slots=True)
class TaskScore:
    mean: float | None  # None if the task has no scored trial
    scored: int
    errored: int


@dataclass(frozen=True, slots=True)
class TaskChange:
    task: str
    before: TaskScore
    after: TaskScore
    difference: float | None  # after less before
    flipped: bool  # it crossed the middle of the reward scale


@dataclass(frozen=True, slots=True)
class Comparison:
    """The means and their difference cover the paired tasks only, and each task counts once."""

    reward: str
    paired: int
    before: float | None
    after: float | None
    difference: float | None
    interval: Interval | None
    tasks: list[TaskChange]  # largest change first; tasks that one side did not score come last

    @property
    def flipped(self) -> list[TaskChange]:
        return [change for change in self.tasks if change.flipped]

    @property
    def unpaired(self) -> list[TaskChange]:
        return [change for change in self.tasks if change.difference is None]

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return "no task was scored on both sides"
        if self.interval.low > 0:
            return "better"
        return "worse" if self.interval.high < 0 else "no clear difference"


def select(trials: Sequence[TrialRecord], words: str) -> list[TrialRecord]:
    """The trials of the one row that has this label, or each of these comma-separated names."""
    rows = list(dict.fromkeys(trial.row for trial in trials))
    names = {word.strip() for word in words.split(",")}
    found = [row for row in rows if row_label(row) == words] or [row for row in rows if names <= set(row)]
    if len(found) != 1:
        choices = "; ".join(row_label(row) for row in (found or rows)[:20])
        raise CompareError(f"{words!r} matches {'several rows' if found else 'no row'}. Choose from: {choices}")
    return [trial for trial in trials if trial.row == found[0]]


def compare(before: Iterable[Score], after: Iterable[Score], reward: str | None = None) -> Comparison:
    sides = list(before), list(after)
    graded = [graded_only(side) for side in sides]
    key = _key(graded, reward)
    old, new = (rewards_by_task(side, key) for side in graded)
    scale = reward_scale(value for side in (old, new) for task in side.values() for value in task)
    old_scores, new_scores = _task_scores(sides[0], old), _task_scores(sides[1], new)
    absent = TaskScore(None, 0, 0)
    changes = [
        _change(task, old_scores.get(task, absent), new_scores.get(task, absent), scale)
        for task in old_scores.keys() | new_scores.keys()
    ]
    changes.sort(key=lambda change: (change.difference is None, -abs(change.difference or 0), change.task))
    pairs = [(old[task], new[task]) for task in sorted(old.keys() & new.keys())]
    if not pairs:
        return Comparison(key, 0, None, None, None, None, changes)
    old_mean, new_mean = (mean([mean(task) for task in side]) for side in zip(*pairs, strict=True))
    return Comparison(
        key, len(pairs), old_mean, new_mean, finite(new_mean - old_mean), _paired_interval(pairs, scale), changes
    )


def _key(sides: Sequence[Sequence[Score]], wanted: str | None) -> str:
    """A key that one side never wrote would read as a side of zeros."""
    written = [keys for side in sides if (keys := set(reward_keys(side)))]
    if not written:
        return wanted or MAIN_KEY
    shared = set.intersection(*written)
    key = wanted or main_key(shared)
    if key is None or key not in shared:
        names = ", ".join(sorted(shared)[:20]) or "none"
        raise CompareError(f"choose a reward key that both sides have. They share: {names}")
    return key


def _task_scores(scores: Sequence[Score], rewards: Mapping[str, list[float]]) -> dict[str, TaskScore]:
    errored = dict.fromkeys((score.task for score in scores), 0)
    for score in scores:
        errored[score.task] += not countable(score.rewards)
    return {
        task: TaskScore(mean(rewards[task]), len(rewards[task]), errors)
        if task in rewards
        else TaskScore(None, 0, errors)
        for task, errors in errored.items()
    }


def _change(task: str, before: TaskScore, after: TaskScore, scale: tuple[float, float]) -> TaskChange:
    if before.mean is None or after.mean is None:
        return TaskChange(task, before, after, None, False)
    middle = mean(scale)
    return TaskChange(
        task, before, after, finite(after.mean - before.mean), (before.mean > middle) != (after.mean > middle)
    )


def _paired_interval(pairs: Sequence[tuple[list[float], list[float]]], scale: tuple[float, float]) -> Interval:
    if len(pairs) > 1:
        width = finite(scale[1] - scale[0])
        return mean_interval([[finite(mean(new) - mean(old))] for old, new in pairs], (-width, width))
    # One task: its two sets of attempts are independent samples, so their intervals combine by Newcombe's rule.
    old, new = pairs[0]
    before, after = mean(old), mean(new)
    was, now = mean_interval([old], scale), mean_interval([new], scale)
    difference = finite(after - before)
    return Interval(
        low=finite(difference - math.hypot(after - now.low, was.high - before)),
        high=finite(difference + math.hypot(now.high - after, before - was.low)),
    )
