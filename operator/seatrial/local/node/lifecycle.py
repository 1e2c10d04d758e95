"""Starts and removes the node, from the machine's side."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from seatrial.local import host, layout
from seatrial.local.node import cgroups, pki, services, supervisor

_CGROUPS = layout.STATE / "cgroups"
_STARTED = layout.NODE / "started"
_NEED_THE_API = ("controller-manager", "scheduler", "proxy", "kubelet", "enforcer", "provisioner")
# Only the child joins the cgroups: in version 2 their top must stay empty, and `unshare` outlives the start.
_JOIN_AND_START = """
while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift
exec "$@"
"""


def is_running() -> bool:
    """True of a node that finished starting and has not been killed since."""
    return _STARTED.exists() and _supervised()


def _supervised() -> bool:
    with supervisor.ALIVE.open("a") as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def start() -> None:
    """Start a new node, after `stop`. The volumes of one that was killed pass to claims of the same names."""
    _rescue_volumes()
    shutil.rmtree(layout.NODE, ignore_errors=True)
    layout.STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in (layout.LOGS, layout.VOLUMES, supervisor.HELD, supervisor.RUNNING):
        folder.mkdir(parents=True)
    for name in (*_NEED_THE_API, "uplink"):
        (supervisor.HELD / name).touch()
    pki.create()
    services.write_configuration()
    _link()
    process = _launch()

    def api_answers() -> bool:
        if process.poll() is not None:
            raise host.LocalClusterError(f"The node could not start:\n{(layout.LOGS / 'node.log').read_text()[-2000:]}")
        return host.api_is_ready()

    host.wait_until(api_answers, "the API server")
    for name in _NEED_THE_API:
        (supervisor.HELD / name).unlink()


def apply_limits() -> None:
    """Also to a node that an earlier release started. Pods outlive the kubelet's restart."""
    cgroups.limit_processes(cgroup_folders())
    if configuration := services.outdated_kubelet_configuration():
        set_running("kubelet", False)
        host.write(services.KUBELET_CONFIG, configuration)
        set_running("kubelet", True)


def cgroup_folders() -> list[Path]:
    return [Path(line) for line in _CGROUPS.read_text().splitlines()]


def mark_started() -> None:
    _STARTED.touch()


def set_running(service: str, running: bool) -> None:
    held = supervisor.HELD / service
    if running:
        held.unlink(missing_ok=True)
    else:
        held.touch()
    host.wait_until(lambda: (supervisor.RUNNING / service).exists() == running, f"{service} to start or stop", 30)


def run_inside(*command: str, stdin: str = "") -> str:
    """Run one of the machine's programs in the node's network."""
    return host.run("nsenter", f"--net=/run/netns/{layout.NETNS}", *command, stdin=stdin)


def _link() -> None:
    host.run("ip", "netns", "add", layout.NETNS)
    machine_side = f"""
        link add {layout.HOST_LINK} type veth peer eth0 netns {layout.NETNS}
        address add {layout.HOST_IP}/24 dev {layout.HOST_LINK}
        link set {layout.HOST_LINK} up
    """
    # There is no default route. The one for Services lets the node reach them; kube-proxy rewrites the address.
    node_side = f"""
        address add {layout.NODE_IP}/24 dev eth0
        link set eth0 up
        link set lo up
        route add {layout.SERVICE_CIDR} dev eth0
    """
    host.run("ip", "-batch", "-", stdin=machine_side.strip())
    run_inside("ip", "-batch", "-", stdin=node_side.strip())


def _launch() -> subprocess.Popen[bytes]:
    folders = cgroups.plan(Path("/proc/self/cgroup").read_text())
    host.write(_CGROUPS, "\n".join(map(str, folders)))
    cgroups.create(folders)
    # A short environment keeps the user's proxy settings and secrets out of the node.
    env = {"PATH": host.environment()["PATH"], "HOME": str(layout.NODE), "GOGC": "300"}
    env["PYTHONPATH"] = str(Path(layout.__file__).parents[2])
    with (
        open("/proc/self/ns/net") as network,
        open("/proc/self/ns/mnt") as mounts,
        (layout.LOGS / "node.log").open("w") as log,
    ):
        machine = (network.fileno(), mounts.fileno())
        command = [
            *("nsenter", f"--net=/run/netns/{layout.NETNS}"),
            *("unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc", "--uts"),
            *("sh", "-c", _JOIN_AND_START, "sh", *map(str, folders), "--"),
            *("unshare", "--cgroup", sys.executable, "-m", supervisor.__name__, *map(str, machine)),
        ]
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=env,
            pass_fds=machine,
            start_new_session=True,
            umask=0o022,
        )


def stop() -> None:
    """Remove the node's processes, cgroups and network, also those of one that was killed. Its files stay."""
    if _CGROUPS.exists():
        host.wait_until(lambda: cgroups.destroy(cgroup_folders()), "the node's processes to end", 60)
    if host.succeeds("ip", "link", "show", layout.HOST_LINK):
        host.succeeds("ip", "link", "delete", layout.HOST_LINK)  # it may be going already, with its namespace
    if os.path.exists(f"/run/netns/{layout.NETNS}"):
        host.run("ip", "netns", "delete", layout.NETNS)


def _rescue_volumes() -> None:
    for volume in sorted(layout.VOLUMES.glob("*/*/*"), key=lambda path: path.stat().st_mtime, reverse=True):
        rescued = layout.RESCUED_VOLUMES / volume.parent.relative_to(layout.VOLUMES)
        if not rescued.exists():
            rescued.parent.mkdir(parents=True, exist_ok=True)
            volume.rename(rescued)
