"""Whether a job's results pass its gate. Errors can never help a job to pass."""

from seatrial.api.evaljob import Gate
from seatrial.api.status import ResultRow

_ROUNDING = 1e-9


def failures(gate: Gate, rows: list[ResultRow], baseline: list[ResultRow]) -> list[str]:
    return [f"{_label(row)}: {problem}" for row in rows for problem in _problems(gate, row, baseline)]


def _problems(gate: Gate, row: ResultRow, baseline: list[ResultRow]) -> list[str]:
    problems = []
    trials = row.scored + row.errored
    means = _means(gate, row)
    covers = f"over {trials} trials, {row.errored} of them errored"
    if gate.max_error_rate is not None and row.errored > gate.max_error_rate * trials + _ROUNDING:
        problems.append(f"{row.errored} of {trials} trials errored, more than the share {gate.max_error_rate:g}")
    if gate.min_mean is None and gate.baseline is None:
        return problems
    if means is None:
        return [*problems, f"no trial has the reward {gate.reward or 'reward'!r} ({row.errored} errored)"]
    if gate.min_mean is not None and min(means) < gate.min_mean - _ROUNDING:
        problems.append(f"mean {min(means):.4g} {covers}, is below {gate.min_mean:g}")
    earlier = _counterpart(row, baseline)
    if gate.baseline and earlier is None and gate.min_mean is None:
        problems.append(f"{gate.baseline.job} has no such row, and there is no minMean to judge it by")
    if gate.baseline and earlier:
        before = _means(gate, earlier)
        if before is None:
            problems.append(f"{gate.baseline.job} has no mean to compare with")
        elif max(before) - min(means) > gate.baseline.max_drop + _ROUNDING:
            problems.append(
                f"mean {min(means):.4g} {covers}, is more than {gate.baseline.max_drop:g} "
                f"below {max(before):.4g} in {gate.baseline.job}"
            )
    return problems


def _means(gate: Gate, row: ResultRow) -> tuple[float, float] | None:
    """With errors left out, and counted as 0. The caller takes whichever is worse for passing."""
    if gate.reward:
        summary = row.rewards.get(gate.reward)
        return (summary.mean, summary.mean_all) if summary else None
    return None if row.mean is None or row.mean_all is None else (row.mean, row.mean_all)


def _counterpart(row: ResultRow, baseline: list[ResultRow]) -> ResultRow | None:
    """A baseline of one row stands for all: that is how a new model is held to the old one's score."""
    if len(baseline) == 1:
        return baseline[0]
    return next((each for each in baseline if _label(each) == _label(row)), None)


def _label(row: ResultRow) -> str:
    return " ".join(part for part in (row.agent, row.model, row.variant) if part)
