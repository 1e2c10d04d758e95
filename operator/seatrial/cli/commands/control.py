"""Commands that edit a job and leave the rest to the operator."""

import click

from seatrial.cli.options import cluster_options, connect, job_argument, json_option
from seatrial.cli.output import counted, remark


@click.command()
@job_argument()
@click.option("--detach", is_flag=True, help="Do not wait for the trials to end.")
@cluster_options()
def cancel(job: str, detach: bool) -> None:
    """End a job's running trials and start no more.

    Finished trials keep their results, and `seatrial retry` runs the rest.
    """
    client = connect()
    if (edited := client.cancel(job)) is None:
        remark(f"{job} has already finished.")
    elif detach:
        remark(f"Cancelling {job}.")
    else:
        remark(f"{job}: {client.follow(edited)['status']['message']}")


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
    from seatrial.cli.follow import FollowOptions, follow

    client = connect()
    current, again = client.retry(job, everything)
    if again == 0:
        remark(f"{job} has no errored or cancelled trial. To run the scored ones again, add --all.")
    else:
        remark(f"Running {counted(again, 'trial') if again else 'every trial'} of {job} again.")
    ctx.exit(follow(client, current, FollowOptions(quiet, as_json, detach)))
