"""Result rows from trials' scores. Pure: the operator, the command line and the viewer get the same figures."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from seatrial.api.status import ResultRow, RewardSummary, TrialCounts
from seatrial.protocol.result import MAIN_KEY, Rewards, TrialResult, Usage, total_usage
from seatrial.results.intervals import finite, mean, mean_interval, reward_scale, total

Key = TypeVar("Key")
Item = TypeVar("Item")
RowKey = tuple[str, str | None, str | None]  # agent, model, variant

MAX_KEYS = 64
MAX_K = 100
MAX_ERROR_TYPES = 24
BINS = 10
# All rows together have to fit in one object's status.
_SUMMARIES_IN_A_JOB = 1000
_NAME_BYTES = 128


class Score(NamedTuple):
    """One scored or errored trial."""

    task: str
    row: RowKey
    result: TrialResult

    @property
    def rewards(self) -> Rewards | None:
        return self.result.rewards


def result_rows(scores: Iterable[Score], rows: Iterable[RowKey] = (), *, keep: str | None = None) -> list[ResultRow]:
    """`rows` gives the order, and rows that have no trial yet. The reward key `keep` is never left out for room."""
    groups = grouped(scores, lambda score: score.row, rows)
    room = max(1, min(MAX_KEYS, _SUMMARIES_IN_A_JOB // max(1, len(groups))))
    return [_row(key, members, room, keep) for key, members in groups.items()]


def grouped(items: Iterable[Item], key: Callable[[Item], Key], first: Iterable[Key] = ()) -> dict[Key, list[Item]]:
    """The keys in `first` lead, even with no item."""
    groups: dict[Key, list[Item]] = {each: [] for each in first}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def pooled_mean(rows: Iterable[ResultRow]) -> tuple[float, int] | None:
    """The mean over every row that has one, with the number of trials that it covers."""
    means = [(row.mean, row.scored) for row in rows if row.mean is not None and row.scored]
    covered = sum(scored for _, scored in means)
    return (finite(sum(mean * (scored / covered) for mean, scored in means)), covered) if means else None


def count_phases(phases: Iterable[str], total: int = 0) -> TrialCounts:
    """Trials of `total` that have no phase yet are pending."""
    seen = Counter(phases)
    return TrialCounts(
        total=max(total, seen.total()),
        pending=seen["Pending"] + max(0, total - seen.total()),
        running=seen["Running"] + seen["Verifying"],
        scored=seen["Scored"],
        errored=seen["Errored"],
        cancelled=seen["Cancelled"],
    )


def ranked_keys(uses: Counter[str]) -> list[str]:
    return sorted(uses, key=lambda key: (key != MAIN_KEY, -uses[key], key))


def main_key(keys: Collection[str]) -> str | None:
    if MAIN_KEY in keys:
        return MAIN_KEY
    return next(iter(keys)) if len(keys) == 1 else None


def main_reward(rewards: Mapping[str, float] | None) -> float | None:
    """The key `reward`, or the only key."""
    key = main_key(rewards or ())
    return None if not rewards or key is None else rewards[key]


def countable(rewards: Mapping[str, float] | None) -> bool:
    """NaN or infinity is not a score."""
    return rewards is not None and all(map(math.isfinite, rewards.values()))


def reward_keys(graded: Iterable[Score]) -> Counter[str]:
    """How many trials wrote each key. A forfeit's 0 comes from no verifier, so it stands for the others' keys."""
    verified = (score for score in graded if not score.result.has_assigned_zero)
    return Counter(key for score in verified for key in score.rewards or ())


def spent(usages: Iterable[Usage | None]) -> Usage | None:
    """A trial that made no call leaves the others' cost known, though its own model may have no price."""
    known = [usage for usage in usages if usage]
    whole = total_usage([usage for usage in known if usage.tokens or usage.cost_usd is not None] or known)
    return whole and replace(whole, cost_usd=whole.cost_usd and finite(whole.cost_usd))


def graded_only(scores: Iterable[Score]) -> list[Score]:
    return [score for score in scores if score.rewards and countable(score.rewards)]


def rewards_by_task(graded: Iterable[Score], key: str) -> dict[str, list[float]]:
    """As in Harbor, a graded trial that lacks the key has 0 for it."""
    tasks: dict[str, list[float]] = defaultdict(list)
    for score in graded:
        tasks[score.task].append((score.rewards or {}).get(key, 0.0))
    return dict(tasks)


def pass_at_k(graded: Sequence[Score], max_k: int = MAX_K) -> dict[int, float]:
    """The unbiased estimate, for Harbor's values of k. Empty unless each trial has one reward, of 0 or 1."""
    attempts: Counter[str] = Counter()
    failures: Counter[str] = Counter()
    for score in graded:
        values = list((score.rewards or {}).values())
        if values not in ([0], [1]):
            return {}
        attempts[score.task] += 1
        failures[score.task] += not values[0]
    largest = min(max_k, min(attempts.values(), default=0))
    sums = {k: 0.0 for k in range(2, largest + 1) if k % 5 == 0 or k.bit_count() == 1}
    for (tried, failed), tasks in Counter((attempts[task], failures[task]) for task in attempts).items():
        all_fail = 1.0
        for drawn in range(largest):
            all_fail *= max(0, failed - drawn) / (tried - drawn)
            if drawn + 1 in sums:
                sums[drawn + 1] += tasks * (1 - all_fail)
    return {k: passed / len(attempts) for k, passed in sums.items()}


def distribution(values: Collection[float], among: Collection[float] = ()) -> dict[str, int]:
    """A count for each value, or for ten equal ranges if there are many. Parts of one `among` get the same ranges."""
    counts = Counter(values)
    distinct = {*counts, *among}
    if len(distinct) <= BINS + 1:
        return {repr(float(value) + 0.0).removesuffix(".0"): counts[value] for value in sorted(counts)}
    low, high = reward_scale(distinct)
    step = high / BINS - low / BINS
    edges = [finite(low * (1 - index / BINS) + high * (index / BINS)) for index in range(BINS + 1)]
    bins: Counter[int] = Counter()
    for value, count in counts.items():
        # The nudge puts 0.3 in "0.3 to 0.4", though 0.3 / 0.1 falls just short of 3.
        bins[min(BINS - 1, int(value / step - low / step + 1e-9))] += count
    return {f"{edges[index]:.4g} to {edges[index + 1]:.4g}": bins[index] for index in sorted(bins)}


def _row(key: RowKey, scores: Sequence[Score], room: int, keep: str | None) -> ResultRow:
    finished = [score for score in scores if countable(score.rewards)]
    graded = [score for score in finished if score.rewards]
    errored = len(scores) - len(finished)
    keys = reward_keys(graded) or Counter([MAIN_KEY] if graded else [])
    shown = ranked_keys(keys)[:room]
    if keep is not None and keep in keys and keep not in shown:
        shown.append(keep)
    summaries = {name: _summary(graded, name, errored) for name in shown}
    row = ResultRow(
        agent=key[0],
        model=key[1],
        variant=key[2],
        scored=len(graded) or len(finished),
        errored=errored,
        rewards={name if name == keep else _bounded(name): summary for name, summary in summaries.items()},
        pass_at_k={str(k): estimate for k, estimate in pass_at_k(graded).items()},
        errors=_errors(scores),
        usage=spent(score.result.usage for score in scores),
    )
    if (main := main_key(keys)) is not None:
        row.mean, row.mean_all, row.interval = summaries[main].mean, summaries[main].mean_all, summaries[main].interval
    elif errored and not finished:
        row.mean_all = 0.0
    return row


def _summary(graded: Sequence[Score], key: str, errored: int) -> RewardSummary:
    tasks = rewards_by_task(graded, key)
    values = [value for task in tasks.values() for value in task]
    return RewardSummary(
        mean=mean(values),
        mean_all=mean(values + [0.0] * errored),
        sum=total(values),
        min=min(values),
        max=max(values),
        interval=mean_interval(tasks.values(), reward_scale(values)),
        distribution=distribution(values),
    )


def _errors(scores: Sequence[Score]) -> dict[str, int]:
    counts = Counter(str(score.result.error.type) for score in scores if score.result.error)
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    errors = {_bounded(name): count for name, count in ranked[:MAX_ERROR_TYPES]}
    if rest := ranked[MAX_ERROR_TYPES:]:
        errors["(other)"] = sum(count for _, count in rest)
    return errors


def _bounded(name: str) -> str:
    """A verifier chooses its keys. A long one is cut, and a digest keeps it apart from its like."""
    encoded = name.encode(errors="backslashreplace")
    if len(encoded) <= _NAME_BYTES:
        return encoded.decode()
    return f"{encoded[: _NAME_BYTES - 9].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:8]}"
