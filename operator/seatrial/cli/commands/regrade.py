"""`seatrial regrade`."""

from typing import Any

import click

from seatrial.cli.job import flags
from seatrial.cli.job.foreign import HarborCommand
from seatrial.cli.options import cluster_options, cluster_source, connect, job_argument
from seatrial.cli.output import BadInput, Failure
from seatrial.kube.resources import EVALJOBS

# What bears on grading. The rest of the earlier job is about its agents, or about that job's own life.
_KEPT = ("tasks", "variants", "artifacts", "variables", "timeouts", "resources", "limits", "extraHosts", "verifier")
_KEPT_TOO = ("images", "parallelism", "retry", "pod")


@click.command(cls=HarborCommand)
@job_argument()
@flags.task_flags
@flags.grading_flags
@flags.launch_flags
@cluster_options(short=False)
@click.pass_context
def regrade(ctx: click.Context, /, job: str, **given: Any) -> None:
    """Grade a job's stored artifacts again, with no agent run.

    This makes a new job with JOB's settings. Give it the new verifiers with -p or --tests. Each is run in a pod of its
    own, on the artifacts that JOB kept.

    \b
      seatrial regrade nightly -p tasks/
    """
    from seatrial.cli.job import credentials, overrides, submit
    from seatrial.cli.job.draft import Draft

    if given["debug"]:
        submit.start_debugging()
    kube = connect()
    earlier = cluster_source(kube).job(job)
    if not (earlier.finished or earlier.deleted):
        raise Failure(f"{earlier.name} has not finished. Wait for it, or cancel it.")
    live = None if earlier.deleted else kube.get(EVALJOBS, earlier.name)
    if live is None and not overrides.names_tasks(given):
        raise BadInput(f"The EvalJob {earlier.name} is gone, and only its files remain. Name the tasks with -p or -d.")
    spec = {key: value for key, value in (live["spec"] if live else {}).items() if key in (*_KEPT, *_KEPT_TOO)}
    draft = Draft(credentials.environment(given["env_file"]), spec | {"regrade": {"job": earlier.id}})
    draft.set("verifier.mode", "separate")
    overrides.apply_flags(draft, given)
    ctx.exit(submit.launch(draft, given, f"{earlier.name[:38]}-regrade"))
