"""Options that several commands share, and the cluster that they choose."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from seatrial.cli.output import Failure
from seatrial.kube.resources import EVALJOBS

if TYPE_CHECKING:
    from seatrial.client.cluster_source import ClusterSource
    from seatrial.kube.blocking import BlockingApi
    from seatrial.kube.resources import Manifest

Command = TypeVar("Command", bound=Callable[..., Any])
_CHOICE = "cluster"


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def cluster_options(short: bool = True) -> Callable[[Command], Command]:
    """They may stand before the command's name or after it. Without `short`, -n is left free for concurrency."""
    shared: dict[str, Any] = {"expose_value": False, "callback": _choose}
    namespace = ["-n", "--namespace"] if short else ["--namespace"]
    return together(
        click.option(*namespace, metavar="NAME", help="The namespace. The default is the context's.", **shared),
        click.option("--context", metavar="NAME", help="The kubeconfig context.", **shared),
        click.option("--kubeconfig", type=click.Path(dir_okay=False), help="The kubeconfig file.", **shared),
    )


def _choose(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
    if value:
        ctx.meta.setdefault(_CHOICE, {})[option.name] = value


def choose_namespace(namespace: str | None) -> None:
    if namespace:
        click.get_current_context().meta.setdefault(_CHOICE, {})["namespace"] = namespace


def cluster_choice(ctx: click.Context | None = None) -> dict[str, str]:
    return dict((ctx or click.get_current_context()).meta.get(_CHOICE, {}))


def connect(ctx: click.Context | None = None) -> "BlockingApi":
    """Someone who has no other cluster means the local one."""
    from seatrial.kube.blocking import BlockingApi
    from seatrial.kube.errors import NoClusterChosen

    choice = cluster_choice(ctx)
    try:
        return BlockingApi.connect(**choice)
    except NoClusterChosen:
        if choice.keys() - {"namespace"} or os.environ.get("KUBECONFIG") or not _use_local_cluster():
            raise
    return BlockingApi.connect(**choice)


def _use_local_cluster() -> bool:
    """Through the environment, so that kubectl follows."""
    try:
        from seatrial.local import layout
    except ImportError:  # the operator's image leaves it out
        return False
    if os.path.exists(layout.KUBECONFIG):
        os.environ.update(KUBECONFIG=str(layout.KUBECONFIG), PATH=f"{layout.BIN}{os.pathsep}{os.environ['PATH']}")
        return True
    return False


def cluster_source(kube: "BlockingApi | None" = None) -> "ClusterSource":
    from seatrial.client.cluster_source import ClusterSource

    return ClusterSource(kube or connect())


def live_job(kube: "BlockingApi", name: str) -> "Manifest":
    job = kube.get(EVALJOBS, name)
    if job is None:
        kube.items(EVALJOBS, fieldSelector="metadata.name=-")  # raises if the cause is that seatrial is not installed
        raise Failure(f"The namespace {kube.namespace} has no job {name!r}. See: {command_line('status')}")
    return job


def command_line(*words: str) -> str:
    """A command to suggest, aimed at the same cluster as this one."""
    flags = [word for name, value in cluster_choice().items() for word in (f"--{name}", value)]
    return shlex.join(["seatrial", *words, *flags])


def _job_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from seatrial.kube.errors import ClusterError

    with suppress(ClusterError):
        return [name for job in connect(ctx).items(EVALJOBS) if (name := job["metadata"]["name"]).startswith(typed)]
    return []


def job_argument(name: str = "job", required: bool = True) -> Callable[[Command], Command]:
    return click.argument(name, required=required, shell_complete=_job_names)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
