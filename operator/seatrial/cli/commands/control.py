"""Commands that edit a job and leave the rest to the operator."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from seatrial.cli.options import cluster_options, connect, job_argument, json_option, live_job
from seatrial.cli.output import counted, remark
from seatrial.kube.resources import EVALJOBS

if TYPE_CHECKING:
    from seatrial.kube.resources import Manifest


@click.command()
@job_argument()
@click.option("--detach", is_flag=True, help="Do not wait for the trials to end.")
@cluster_options()
def cancel(job: str, detach: bool) -> None:
    """End a job's running trials and start no more.

    Finished trials keep their results, and `seatrial retry` runs the rest.
    """
    from seatrial.cli import follow

    kube = connect()
    if follow.has_ended(live_job(kube, job)):
        remark(f"{job} has already finished.")
        return
    edited = kube.patch(EVALJOBS, job, {"spec": {"cancel": True}})
    if detach:
        remark(f"Cancelling {job}.")
        return
    ended = next(filter(follow.has_ended, follow.changes(kube, edited)))
    remark(f"{job}: {ended['status']['message']}")


@click.command()
@job_argument()
@click.option("--all", "everything", is_flag=True, help="Run every trial again, scored ones too.")
@click.option("--detach", is_flag=True, help="Do not wait for the results.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@json_option
@cluster_options()
@click.pass_context
def retry(ctx: click.Context, job: str, everything: bool, detach: bool, quiet: bool, as_json: bool) -> None:
    """Run a job's errored and cancelled trials again.

    Scored trials are kept. The exit status is that of `seatrial run`.
    """
    from seatrial.cli import follow

    kube = connect()
    current = live_job(kube, job)
    left = _unscored(current)
    token = datetime.now(UTC).isoformat(timespec="milliseconds")
    if everything or left is None or left:
        remark(f"Running {'every trial' if everything or left is None else counted(left, 'trial')} of {job} again.")
        current = kube.patch(
            EVALJOBS, job, {"spec": {"cancel": False, "rerun" if everything else "retryErrored": token}}
        )
    else:
        remark(f"{job} has no errored or cancelled trial. To run the scored ones again, add --all.")
    ctx.exit(follow.follow(kube, current, follow.Wishes(quiet, as_json, detach)))


def _unscored(job: "Manifest") -> int | None:
    """None if the job ended before it had trials."""
    status = job.get("status", {})
    counts = status.get("trials", {})
    if not counts.get("total") and (status.get("phase") == "Failed" or job["spec"].get("cancel")):
        return None
    stopping = counts.get("running", 0) + counts.get("pending", 0) if job["spec"].get("cancel") else 0
    return int(counts.get("errored", 0) + counts.get("cancelled", 0) + stopping)
