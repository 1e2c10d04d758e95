"""Which user of this machine is at the other end of a loopback connection. Only Linux says."""

import os
from contextlib import suppress
from pathlib import Path

_TABLES = Path("/proc/net/tcp"), Path("/proc/net/tcp6")


def is_trusted(own_port: int, peer_port: int) -> bool:
    """Root could read the results anyway, and owns the relays of virtual machines."""
    owners = _owners()
    if (own_port, 0) not in owners:  # this system does not list even our own listener
        return True
    users = owners.get((peer_port, own_port))
    return users is not None and users <= _trusted_users()


def _trusted_users() -> set[int]:
    return {0, os.getuid(), int(os.environ.get("SUDO_UID", 0))}


def _owners() -> dict[tuple[int, int], set[int]]:
    """By local and remote port. Sockets on different addresses can share both."""
    owners: dict[tuple[int, int], set[int]] = {}
    for table in _TABLES:
        with suppress(OSError):
            for line in table.read_text().splitlines()[1:]:
                _, local, remote, _, _, _, _, user, *_ = line.split()
                owners.setdefault((int(local[-4:], 16), int(remote[-4:], 16)), set()).add(int(user))
    return owners
