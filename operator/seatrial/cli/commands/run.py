"""`seatrial run`."""

from pathlib import Path
from typing import Any

import click

from seatrial.cli.job import flags
from seatrial.cli.job.foreign import HarborCommand
from seatrial.cli.options import cluster_options


@click.command(cls=HarborCommand)
@click.option(
    "-c",
    "--config",
    "files",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="An EvalJob manifest or a Harbor job file. Repeatable: later files win, and flags win over files.",
)
@flags.task_flags
@flags.agent_flags
@flags.grading_flags
@flags.launch_flags
@cluster_options(short=False)
@click.pass_context
def run(ctx: click.Context, /, **given: Any) -> None:
    """Run agents on tasks, and print their rewards.

    Local tasks are uploaded. Model keys and values that look secret go into a Secret that the job owns. Ctrl-C
    detaches, and the job goes on.

    The exit status is 0 if the job completed, 1 if it failed, 2 for bad input, 3 if its gate failed, and 130 after
    Ctrl-C.

    \b
      seatrial run -d hello-world
      seatrial run -p tasks/ -a claude-code -m anthropic/claude-sonnet-4-6 -k 3
    """
    from seatrial.cli.job import credentials, overrides, submit
    from seatrial.cli.job.draft import Draft

    if given["debug"]:
        submit.start_debugging()
    draft = Draft(credentials.environment(given["env_file"]))
    if given["files"]:
        from seatrial.cli.job.files import read_files

        read_files(given["files"], draft, with_tasks=not overrides.names_tasks(given))
    overrides.apply_flags(draft, given)
    ctx.exit(submit.launch(draft, given, given["files"][-1].stem if given["files"] else draft.stem()))
