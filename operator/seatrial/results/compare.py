"""Two sets of trials, task by task."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from seatrial.api.status import Interval, MissingKey
from seatrial.protocol.result import MAIN_KEY, TrialResult, main_key
from seatrial.results.intervals import finite, mean, mean_interval, mean_range, reward_scale
from seatrial.results.keys import reward_for, reward_keys
from seatrial.results.records import TrialRecord, row_label
from seatrial.results.statistics import Score, countable, graded_only, grouped, missing_key, rewards_by_task
from seatrial.results.text import caveats


class CompareError(ValueError):
    """The two sides cannot be compared as asked."""


@dataclass(frozen=True, slots=True)
class TaskScore:
    mean: float | None  # None if the task has no scored trial
    scored: int
    errored: int
    lacking: int = 0  # scored trials that lack the key
    stand_ins: int = 0
    mean_range: Interval | None = None

    @property
    def caveats(self) -> list[str]:
        return caveats(self.errored, self.lacking, self.mean_range, self.stand_ins)


@dataclass(frozen=True, slots=True)
class ComparedSide:
    """What one side's mean leaves out."""

    errored: int
    missing: MissingKey | None
    stand_ins: int
    mean_range: Interval | None  # over the tasks that both sides tried, had every trial been scored

    @property
    def caveats(self) -> list[str]:
        return caveats(self.errored, self.missing.trials if self.missing else 0, self.mean_range, self.stand_ins)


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
    before_side: ComparedSide
    after_side: ComparedSide
    difference_range: Interval | None  # None if no trial is left out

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
    old_scores, new_scores = (_task_scores(side, key, scale) for side in sides)
    absent = TaskScore(None, 0, 0)
    changes = [
        _change(task, old_scores.get(task, absent), new_scores.get(task, absent), scale)
        for task in old_scores.keys() | new_scores.keys()
    ]
    changes.sort(key=lambda change: (change.difference is None, -abs(change.difference or 0), change.task))
    pairs = [(old[task], new[task]) for task in sorted(old.keys() & new.keys())]
    tried = old_scores.keys() & new_scores.keys()
    was, now = _side(old_scores, tried, graded[0], key), _side(new_scores, tried, graded[1], key)
    left_out = was, now, _difference_range(was.mean_range, now.mean_range)
    if not pairs:
        return Comparison(key, 0, None, None, None, None, changes, *left_out)
    old_mean, new_mean = (mean([mean(task) for task in side]) for side in zip(*pairs, strict=True))
    difference, interval = finite(new_mean - old_mean), _paired_interval(pairs, scale)
    return Comparison(key, len(pairs), old_mean, new_mean, difference, interval, changes, *left_out)


def task_score(ended: Sequence[TrialResult], key: str, scale: tuple[float, float]) -> TaskScore:
    """Of one task's scored and errored trials."""
    graded = [result for result in ended if result.rewards and countable(result.rewards)]
    values = [value for result in graded if (value := reward_for(result, key)) is not None]
    errored, lacking = sum(not countable(result.rewards) for result in ended), len(graded) - len(values)
    padded = values + [0.0] * (errored + lacking)
    reach = mean_range(mean(padded), (errored + lacking) / len(padded), scale) if padded else None
    stand_ins = sum(bool(result.stand_ins) for result in graded)
    return TaskScore(mean(values) if values else None, len(values), errored, lacking, stand_ins, reach)


def _key(sides: Sequence[Sequence[Score]], wanted: str | None) -> str:
    written = [keys for side in sides if (keys := set(reward_keys(score.result for score in side)))]
    if not written:
        return wanted or MAIN_KEY
    shared = set.intersection(*written)
    if all(map(main_key, written)) and (wanted == MAIN_KEY or len(set(map(main_key, written))) > 1):
        shared.add(MAIN_KEY)  # a side's only key stands for it
    key = wanted or main_key(shared)
    if key is None or key not in shared:
        names = ", ".join(sorted(shared)[:20]) or "none"
        raise CompareError(f"choose a reward key that both sides have. They share: {names}")
    return key


def _task_scores(scores: Sequence[Score], key: str, scale: tuple[float, float]) -> dict[str, TaskScore]:
    tasks = grouped(scores, lambda score: score.task)
    return {task: task_score([score.result for score in members], key, scale) for task, members in tasks.items()}


def _side(tasks: dict[str, TaskScore], tried: set[str], graded: Sequence[Score], key: str) -> ComparedSide:
    ranges = [reach for task in tried if (reach := tasks[task].mean_range)]
    lows, highs = [each.low for each in ranges], [each.high for each in ranges]
    return ComparedSide(
        errored=sum(task.errored for task in tasks.values()),
        missing=missing_key(graded, key),
        stand_ins=sum(task.stand_ins for task in tasks.values()),
        mean_range=Interval(low=mean(lows), high=mean(highs)) if ranges else None,
    )


def _difference_range(before: Interval | None, after: Interval | None) -> Interval | None:
    if not (before and after) or (before.low, after.low) == (before.high, after.high):
        return None
    return Interval(low=finite(after.low - before.high), high=finite(after.high - before.low))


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
