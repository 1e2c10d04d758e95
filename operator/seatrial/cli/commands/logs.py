"""`seatrial logs`."""

import click

from seatrial.cli.options import cluster_options, cluster_source, connect, job_argument, json_option


@click.command()
@job_argument()
@click.argument("trial", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job, or the one trial, has ended.")
@json_option
@cluster_options()
def logs(job: str, trial: str | None, follow: bool, as_json: bool) -> None:
    """Print the agent's and the verifier's output.

    TRIAL is a trial's name, or a task's, and may be a glob. The default is every trial of the job. A Trial's name as
    kubectl prints it also works alone. With --json, each line is an object with `trial` and `line`.
    """
    from seatrial.cli import trial_output
    from seatrial.cli.selection import job_and_trial

    kube = connect()
    source = cluster_source(kube)
    record, pattern = job_and_trial(kube, source, job, trial)
    printer = trial_output.Printer(kube, source, record, as_json)
    if follow and not (record.finished or record.deleted):
        printer.follow(pattern)
    else:
        printer.print_so_far(pattern)
