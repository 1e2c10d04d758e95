"""A job's results, for people."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from seatrial.api.status import ResultRow
from seatrial.cli import tables
from seatrial.cli.output import counted, say, wrapped
from seatrial.results.records import JobRecord, TrialRecord, row_key, row_label, scores
from seatrial.results.statistics import result_rows
from seatrial.results.text import dollars, figure, one_line, span

_HEADERS = ("Agent", "Dataset", ">Trials", ">Errors", "Key", ">Mean", ">95% interval", "Rewards", ">Cost")
_MOST_KEYS = 8
_MOST_CAUSES = 8
_MOST_WARNINGS = 5


def needs_trials(job: JobRecord) -> bool:
    """Whether `print_job` has more to tell than the job's status holds."""
    return len(job.datasets) > 1 or any(row.errors for row in job.rows)


def print_job(job: JobRecord, trials: Sequence[TrialRecord]) -> None:
    if any(row.scored or row.errored for row in job.rows):
        tables.print_table(_HEADERS, (line for pair in _dataset_rows(job, trials) for line in _lines(*pair)), "Agent")
        say()
    if causes := Counter(trial.error.type for trial in trials if trial.error and trial.phase != "Cancelled"):
        _print_causes(causes, trials)
    for warning in job.warnings[:_MOST_WARNINGS]:
        say(wrapped(f"Warning: {one_line(warning)}"), fg="yellow")
    if len(job.warnings) > _MOST_WARNINGS:
        say("`seatrial lint` lists the other warnings.", fg="yellow")
    standing = wrapped(one_line(f"{job.name}: {job.phase}. {job.message}"))
    say(standing, fg=tables.PHASE_COLOURS.get(job.phase), bold=True)


def _dataset_rows(job: JobRecord, trials: Sequence[TrialRecord]) -> list[tuple[str, ResultRow]]:
    if len(job.datasets) <= 1 or not trials:
        return [(", ".join(job.datasets), row) for row in job.rows]
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.dataset or "adhoc"].append(trial)
    rows = [(dataset, row) for dataset in sorted(groups) for row in result_rows(scores(groups[dataset]))]
    order = [row_key(row) for row in job.rows]
    if len(groups) > 1:
        rows += [("(all)", row) for row in job.rows]
    return sorted(rows, key=lambda pair: order.index(row_key(pair[1])) if row_key(pair[1]) in order else len(order))


def _lines(dataset: str, row: ResultRow) -> Iterator[list[tables.Cell]]:
    """Trials are those that the mean covers, and errors those that it leaves out."""
    errors = tables.styled(row.errored, fg="red" if row.errored else None)
    start: list[tables.Cell] = [row_label(row_key(row)), dataset, row.scored, errors]
    cost = dollars(row.usage.cost_usd) if row.usage and row.usage.cost_usd is not None else ""
    if not row.rewards:
        yield [*start, "", "-", "", "", cost]
    for index, (key, summary) in enumerate(list(row.rewards.items())[:_MOST_KEYS]):
        spread = ", ".join(f"{value} (x{times})" for value, times in summary.distribution.items())
        name = "" if list(row.rewards) == ["reward"] else key
        figures: list[tables.Cell] = [
            name,
            tables.styled(figure(summary.mean), bold=True),
            span(summary.interval),
            spread,
        ]
        yield [*start, *figures, ""] if index else [*start, *figures, cost]
    if len(row.rewards) > _MOST_KEYS:
        yield [*start, f"and {len(row.rewards) - _MOST_KEYS} more", "", "", "", ""]


def _print_causes(causes: Counter[str], trials: Sequence[TrialRecord]) -> None:
    for kind, times in causes.most_common(_MOST_CAUSES):
        alike = [(trial, trial.error.message) for trial in trials if trial.error and trial.error.type == kind]
        graded = sum(trial.phase == "Scored" for trial, _ in alike)
        say(f"{one_line(kind)} in {counted(times, 'trial')}{f', {graded} of them scored' if graded else ''}", fg="red")
        say(wrapped(f"  {one_line(alike[0][0].task)}: {one_line(alike[0][1])[:400]}"))
    if len(causes) > _MOST_CAUSES:
        say(f"and {len(causes) - _MOST_CAUSES} more types of error", fg="red")
    say()
