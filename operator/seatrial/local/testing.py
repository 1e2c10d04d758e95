"""What tests need of the local cluster: images that were built with a network, and faults on demand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seatrial.local import backend, cluster, host, layout, release
from seatrial.local.node import backend as node
from seatrial.local.node import cgroups, dns, lifecycle


def build_image(context: Path, repository: str) -> str:
    """Build a Dockerfile on this machine, where it can install packages. Return the name that pods know it by."""
    running = cluster.running()
    name = f"{repository}:{release.context_digest(context)}"
    registry, path, tag = backend.split_reference(name)
    with host.lock(f"image-{tag}"):
        served = f"{backend.mirror_folder(registry)}/{path}:{tag}"
        if not backend.holds(running, served):
            running.builder.build(context, f"{registry}/{path}:{tag}")
            cluster.serve(f"{registry}/{path}:{tag}", name)
    return name


@contextmanager
def stopped(service: str) -> Iterator[None]:
    """Kill one of the node's programs, such as "apiserver", "kubelet" or "registry", and start it again afterwards."""
    lifecycle.set_running(service, False)
    try:
        yield
    finally:
        lifecycle.set_running(service, True)
        host.wait_until(host.api_is_ready, "the API server")


def restart_api_server() -> None:
    with stopped("apiserver"):
        pass


@contextmanager
def policies_ignored() -> Iterator[None]:
    """Make the node like a cluster whose network plug-in does not enforce NetworkPolicy."""
    with host.lock("cluster"):  # `up` would switch it on again
        node.set_enforcement(on=False)
        try:
            yield
        finally:
            node.set_enforcement(on=True)


@contextmanager
def dns_zone(zone: str, *, hosts: Mapping[str, str] | None = None, forward: str | None = None) -> Iterator[None]:
    """Have cluster DNS answer for `zone` from `hosts` (name to address), and ask the server `forward` for the rest."""
    entries = "".join(f"    {address} {name}\n" for name, address in (hosts or {}).items())
    marker = f"seatrial-zone-{zone}"
    rest = f"  forward . {forward}\n" if forward else ""
    settings = f"""\
{zone} {{
  hosts /dev/null {{
{entries}    ttl 1
    fallthrough
  }}
{rest}}}
{marker} {{
  template IN A {{
    answer "{{{{ .Name }}}} 0 IN A 127.0.0.1"
  }}
}}
"""
    path = dns.ZONES / f"{zone}.conf"
    # CoreDNS can take a change that is made while it reloads for one that it has loaded.
    try:
        with host.lock("dns-zones"):
            host.write(path, settings)
            host.wait_until(lambda: _resolves(marker), f"cluster DNS to serve {zone}", 60)
        yield
    finally:
        with host.lock("dns-zones"):
            path.unlink()
            host.wait_until(lambda: not _resolves(marker), f"cluster DNS to drop {zone}", 60)


def pod_cgroup(pod: Mapping[str, Any], controller: str) -> Path:
    """The folder that holds one for each of the pod's containers."""
    folders = lifecycle.cgroup_folders()
    (root,) = folders if cgroups.is_v2() else (each for each in folders if controller in each.parts)
    return root / "kubepods/burstable" / f"pod{pod['metadata']['uid']}"


def limit_pod_memory(pod: Mapping[str, Any], spare_mb: int) -> None:
    """To its containers, this is like a node that has only so much left."""
    folder = pod_cgroup(pod, "memory")
    used, limit = ("current", "max") if cgroups.is_v2() else ("usage_in_bytes", "limit_in_bytes")
    (folder / f"memory.{limit}").write_text(str(int((folder / f"memory.{used}").read_text()) + (spare_mb << 20)))


@contextmanager
def task_frozen(pod: Mapping[str, Any]) -> Iterator[None]:
    (status,) = (each for each in pod["status"]["containerStatuses"] if each["name"] == "task")
    name, frozen, thawed = ("cgroup.freeze", "1", "0") if cgroups.is_v2() else ("freezer.state", "FROZEN", "THAWED")
    state = pod_cgroup(pod, "freezer") / status["containerID"].rpartition("/")[2] / name
    state.write_text(frozen)
    try:
        yield
    finally:
        state.write_text(thawed)


def _resolves(name: str) -> bool:
    ask = ["busybox", "nslookup", "-type=a", f"{name}.", layout.DNS_IP]
    return host.succeeds("nsenter", f"--net=/run/netns/{layout.NETNS}", *ask)
