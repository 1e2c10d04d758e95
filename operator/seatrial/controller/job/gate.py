"""Whether a job's results pass its gate. Errors can never help a job to pass."""

from seatrial.api.evaljob import Gate
from seatrial.api.status import ResultRow, RewardSummary
from seatrial.protocol.result import MAIN_KEY
from seatrial.results.keys import summary_for
from seatrial.results.statistics import with_ranges
from seatrial.results.text import caveats, figure, missing_note, row_caveats

_ROUNDING = 1e-9
_MOST_DESCRIBED = 5


def failures(gate: Gate, rows: list[ResultRow], baseline: list[ResultRow]) -> list[str]:
    rows, baseline = ([with_ranges(row.model_copy(deep=True)) for row in side] for side in (rows, baseline))
    return [f"{_label(row)}: {problem}" for row in rows for problem in _problems(gate, row, baseline)]


def described(gate: Gate, rows: list[ResultRow]) -> list[str]:
    """The means that passed, with what each leaves out."""
    means = [(row, summary) for row in rows if (summary := summary_for(row, gate.reward or MAIN_KEY))]
    means.sort(key=lambda pair: (not pair[1].missing, not pair[0].errored))
    return [
        f"{_label(row)}: mean {figure(summary.mean)}{_aside(gate, summary, row_caveats(row, summary))}"
        for row, summary in means[:_MOST_DESCRIBED]
    ]


def _problems(gate: Gate, row: ResultRow, baseline: list[ResultRow]) -> list[str]:
    problems = []
    key, trials = gate.reward or MAIN_KEY, row.scored + row.errored
    if gate.max_error_rate is not None and row.errored > gate.max_error_rate * trials + _ROUNDING:
        problems.append(f"{row.errored} of {trials} trials errored, more than the share {gate.max_error_rate:g}")
    if gate.min_mean is None and gate.baseline is None:
        return problems
    if (summary := summary_for(row, key)) is None:
        advice = f": set gate.reward to one of {', '.join(list(row.rewards)[:10])}" if row.rewards else ""
        return [*problems, f"no trial has the reward {key!r} ({row.errored} errored){advice}"]
    # What is left out is either left out or counted as 0, whichever is worse for passing.
    least = min(summary.mean, summary.mean_all)
    stated = f"mean {least:.4g} over {trials} trials, {row.errored} of them errored"
    stated += _aside(gate, summary, caveats(0, 0, summary.mean_range, row.stand_ins))
    if gate.min_mean is not None and least < gate.min_mean - _ROUNDING:
        problems.append(f"{stated}, is below {gate.min_mean:g}")
    earlier = _counterpart(row, baseline)
    if gate.baseline and earlier is None and gate.min_mean is None:
        problems.append(f"{gate.baseline.job} has no such row, and there is no minMean to judge it by")
    if gate.baseline and earlier:
        if (before := summary_for(earlier, key)) is None:
            problems.append(f"{gate.baseline.job} has no mean to compare with")
        elif (bar := max(before.mean, before.mean_all)) - least > gate.baseline.max_drop + _ROUNDING:
            theirs = f"{bar:.4g} in {gate.baseline.job}{_aside(gate, before, row_caveats(earlier, before))}"
            problems.append(f"{stated}, is more than {gate.baseline.max_drop:g} below {theirs}")
    return problems


def _aside(gate: Gate, summary: RewardSummary, said: list[str]) -> str:
    missing = [missing_note(gate.reward or MAIN_KEY, summary.missing)] if summary.missing else []
    return f" ({', '.join(said + missing)})" if said or missing else ""


def _counterpart(row: ResultRow, baseline: list[ResultRow]) -> ResultRow | None:
    """A baseline of one row stands for all: that is how a new model is held to the old one's score."""
    if len(baseline) == 1:
        return baseline[0]
    return next((each for each in baseline if _label(each) == _label(row)), None)


def _label(row: ResultRow) -> str:
    return " ".join(part for part in (row.agent, row.model, row.variant) if part)
