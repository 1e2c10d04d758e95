"""`seatrial status`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from seatrial.cli.options import cluster_options, cluster_source, connect, job_argument, json_option, live_job
from seatrial.cli.output import BadInput, remark, say, say_json

if TYPE_CHECKING:
    from seatrial.results.records import JobRecord, TrialRecord


@click.command()
@job_argument(required=False)
@click.option("-w", "--watch", is_flag=True, help="Follow the job to its end, and exit as `seatrial run` does.")
@click.option("--trials", "each_trial", is_flag=True, help="Also list the job's trials.")
@click.option("--all", "deleted_too", is_flag=True, help="Also list deleted jobs whose files remain.")
@json_option
@cluster_options()
@click.pass_context
def status(
    ctx: click.Context, job: str | None, watch: bool, each_trial: bool, deleted_too: bool, as_json: bool
) -> None:
    """List jobs, or show one job's results."""
    if job is None and (watch or each_trial):
        raise BadInput(f"{'--watch' if watch else '--trials'} needs a job's name. `seatrial status` lists them.")
    if job is None:
        _list_jobs(deleted_too, as_json)
    elif watch:
        from seatrial.cli import follow

        kube = connect()
        ctx.exit(follow.follow(kube, live_job(kube, job), follow.Wishes(as_json=as_json)))
    else:
        _show_job(job, each_trial, as_json)


def _list_jobs(deleted_too: bool, as_json: bool) -> None:
    from seatrial.cli import tables
    from seatrial.results.export import job_document

    source = cluster_source()
    jobs = source.jobs() if deleted_too else source.live_jobs()
    if as_json:
        say_json([job_document(job) for job in jobs])
    elif jobs:
        tables.print_table(
            ("Job", "Phase", ">Done", ">Errors", ">Mean", ">Age", "Waiting for"),
            ([job.id if job.deleted else job.name, tables.phase_cell(job.phase), *_figures(job)] for job in jobs),
        )
    else:
        remark(f"The {source.title} has no jobs. Try: seatrial run -d hello-world")


def _figures(job: "JobRecord") -> list[str]:
    from seatrial.results.text import figure

    counts = job.counts
    mean = f"{figure(job.mean[0])} (n={job.mean[1]})" if job.mean else "-"
    age = _duration((datetime.now(UTC) - job.started_at.astimezone()).total_seconds()) if job.started_at else "-"
    waiting = job.message[:200] if job.phase in ("Pending", "Preparing") else ""
    return [f"{counts.scored + counts.errored}/{counts.total}", str(counts.errored), mean, age, waiting]


def _show_job(name: str, each_trial: bool, as_json: bool) -> None:
    from seatrial.cli import report
    from seatrial.results import export

    source = cluster_source()
    job = source.job(name)
    if as_json and each_trial:
        click.echo(export.to_json(job, source.trials(job)), nl=False)
    elif as_json:
        say_json(export.job_document(job))
    else:
        trials = source.trials(job) if each_trial or report.needs_trials(job) else []
        if each_trial and trials:
            _print_trials(trials)
        report.print_job(job, trials)


def _print_trials(trials: Sequence["TrialRecord"]) -> None:
    from seatrial.cli import tables
    from seatrial.results.records import row_label

    def line(trial: "TrialRecord") -> list[tables.Cell]:
        rewards = ", ".join(f"{key}={value:g}" for key, value in list((trial.rewards or {}).items())[:4])
        earned = rewards if trial.reward is None else f"{trial.reward:g}"
        time = "" if trial.duration is None else _duration(trial.duration)
        note = trial.error.type if trial.error else trial.message[:200]
        return [trial.name, row_label(trial.row), tables.phase_cell(trial.phase), earned, time, note]

    tables.print_table(("Trial", "Agent", "Phase", ">Reward", ">Time", "Note"), map(line, trials), "Agent")
    say()


def _duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
