"""`seatrial shell`."""

import shutil
import subprocess
import sys

import click

from seatrial.cli.options import cluster_choice, cluster_options, cluster_source, connect, job_argument
from seatrial.cli.output import BadInput, Failure, remark
from seatrial.kube.resources import PODS
from seatrial.protocol import names

_ANY_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash || exec sh")


@click.command()
@job_argument()
@click.argument("trial", required=False)
@click.option("-c", "--command", metavar="SCRIPT", help="Run this with the shell, and exit with its status.")
@click.option("--service", default=names.MAIN_SERVICE, metavar="NAME", help="A compose service. The default is main.")
@cluster_options()
def shell(job: str, trial: str | None, command: str | None, service: str) -> None:
    """Open a shell in a running trial's task container.

    TRIAL is as for `seatrial logs`, and may be left out if only one is running. The shell has the image's
    variables and working directory, not those of task.toml. What you do there can change the score. It needs kubectl.
    """
    from seatrial.cli.selection import job_and_trial, running_trial

    kube = connect()
    kubectl = shutil.which("kubectl")
    if kubectl is None:
        raise Failure('This needs kubectl on your PATH. For the local cluster: eval "$(seatrial env)"')
    record, pattern = job_and_trial(kube, cluster_source(kube), job, trial)
    chosen = running_trial(kube, record, pattern)
    pod = kube.get(PODS, chosen.pod or chosen.name)
    if pod is None:
        raise Failure(f"The pod of {chosen.name} has just ended.")
    containers = [each["name"] for each in pod["spec"]["containers"]]
    possible = {names.container_name(position, service) for position in range(len(containers))}
    container = next((name for name in containers if name in possible), None)
    if container is None:
        raise BadInput(f"{chosen.name} has no service {service!r}. Its containers: {', '.join(containers[1:])}")
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    if interactive and not command:
        remark(f"You are in {chosen.name}, for as long as it runs.")
    cluster = [f"--{name}={value}" for name, value in (cluster_choice() | {"namespace": kube.namespace}).items()]
    script = ("sh", "-c", command) if command else _ANY_SHELL
    arguments = ["exec", "-it" if interactive else "-i", pod["metadata"]["name"], "-c", container, "--", *script]
    sys.exit(subprocess.call([kubectl, *cluster, *arguments]))
