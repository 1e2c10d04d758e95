"""Process 1 of the node. It prepares the node's view of the machine, then keeps its services running.

Killing it ends everything on the node. A service is stopped for as long as a file of its name is in HELD, and has
a file in RUNNING while it runs.
"""

import contextlib
import fcntl
import os
import signal
import socket
import sys
import time
from pathlib import Path

from seatrial.local import host, layout
from seatrial.local.node import cgroups, services

HELD = layout.NODE / "held"
RUNNING = layout.NODE / "running"
ALIVE = layout.STATE / "node.lock"

# The kubelet rewrites these machine-wide settings unless they already read as it wants.
_KUBELET_EXPECTS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_NETWORK_SETTINGS = {
    "ipv4/ip_forward": 1,
    "ipv4/icmp_ratelimit": 0,
    # Policies go by IPv4 address, so a pod must be able neither to forge one nor to reach the node over IPv6.
    "ipv4/conf/all/rp_filter": 1,
    "ipv4/conf/default/rp_filter": 1,
    "ipv6/conf/all/disable_ipv6": 1,
    "ipv6/conf/default/disable_ipv6": 1,
}
# Nothing outside the node has a route back to a pod's address.
_MASQUERADE = f"""
table ip seatrial-uplink {{
  chain out {{
    type nat hook postrouting priority srcnat;
    ip saddr {layout.POD_CIDR} ip daddr != {layout.POD_CIDR} masquerade
  }}
}}
"""
# Small records that are synced to disk many times for each pod, and that no later node reads.
_IN_MEMORY = (
    "/var/lib/cni",
    "/var/lib/containerd/io.containerd.metadata.v1.bolt",
    "/var/lib/containerd/io.containerd.grpc.v1.cri",
)
_RESTART_PAUSE = 0.5


def _prepare() -> None:
    socket.sethostname(services.NODE_NAME)
    host.run("mount", "--make-rshared", "/")
    resolver = Path("/etc/resolv.conf").resolve()  # often a link into /run
    host.run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("lib/kubelet", "lib/containerd", "log"):
        for folder in (Path("/var", name), layout.NODE / "var" / name):
            folder.mkdir(parents=True, exist_ok=True)
        host.run("mount", "--bind", layout.NODE / "var" / name, f"/var/{name}")
    for name in _IN_MEMORY:
        Path(name).mkdir(parents=True, exist_ok=True)
        host.run("mount", "-t", "tmpfs", "tmpfs", name)
    cgroups.mount_as_root()
    resolver.parent.mkdir(parents=True, exist_ok=True)
    resolver.touch()
    _mount_over(resolver, f"nameserver {layout.UPLINK_DNS}")
    for name, value in _KUBELET_EXPECTS.items():
        _mount_over(Path("/proc/sys", name), str(value))
    for name, value in _NETWORK_SETTINGS.items():
        if (setting := Path("/proc/sys/net", name)).exists():
            setting.write_text(str(value))
    host.run("nft", "-f", "-", stdin=_MASQUERADE)


def _mount_over(path: Path, text: str) -> None:
    replacement = Path("/run/covers", path.name)
    host.write(replacement, f"{text}\n")
    host.run("mount", "--bind", replacement, path)


def _spawn(name: str, command: list[str]) -> int:
    log = (os.POSIX_SPAWN_OPEN, 1, f"{layout.LOGS}/{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    pid = os.posix_spawnp(
        command[0], command, os.environ, file_actions=[log, (os.POSIX_SPAWN_DUP2, 1, 2)], setsigdef=[signal.SIGPIPE]
    )
    (RUNNING / name).touch()
    return pid


def _exited() -> set[int]:
    """Reap, as process 1 must: containerd's shims are left to it."""
    pids = set()
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            pids.add(pid)
    return pids


def _supervise(commands: dict[str, list[str]]) -> None:
    pids: dict[str, int] = {}
    not_before = dict.fromkeys(commands, 0.0)
    while True:
        exited, held = _exited(), set(os.listdir(HELD))
        for name, command in commands.items():
            if pids.get(name) in exited:
                del pids[name]
                (RUNNING / name).unlink()
                not_before[name] = time.monotonic() + _RESTART_PAUSE
            if name in held and name in pids:
                os.kill(pids[name], signal.SIGKILL)
            elif name not in held and name not in pids and time.monotonic() > not_before[name]:
                pids[name] = _spawn(name, command)
        time.sleep(0.1)


def main(machine_network: str, machine_mounts: str) -> None:
    """The arguments are the numbers of open files: the machine's own network and mount namespaces."""
    for descriptor in (machine_network, machine_mounts):
        os.set_inheritable(int(descriptor), False)
    with ALIVE.open("w") as alive:
        fcntl.flock(alive, fcntl.LOCK_EX)
        _prepare()
        commands = services.commands()
        outside = ["nsenter", f"--net=/proc/1/fd/{machine_network}", f"--mount=/proc/1/fd/{machine_mounts}"]
        _supervise({**commands, "uplink": [*outside, *commands["uplink"]]})


if __name__ == "__main__":
    main(*sys.argv[1:])
