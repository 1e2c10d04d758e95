"""Passes a public pod's DNS queries on to the cluster's name server, to see which names do not resolve."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from seatrial.runner.network.resolver import HOST

# Under the five seconds after which a resolver asks its next server, which is the cluster's.
_TIMEOUT_SEC = 4.0
_HEADER_BYTES = 12
_TYPE_A = b"\0\1"


class DnsForwarder:
    def __init__(self, upstream: tuple[str, int], search: list[str], record_failure: Callable[[str], None]) -> None:
        self._upstream = upstream
        self._search_suffixes = tuple(f".{domain.strip('.').lower()}" for domain in search)
        self._record_failure = record_failure

    def respond(self, query: bytes) -> bytes | None:
        reply = None
        family = socket.AF_INET6 if ":" in self._upstream[0] else socket.AF_INET
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as server:
            server.settimeout(_TIMEOUT_SEC)
            server.connect(self._upstream)
            server.send(query)
            reply = server.recv(65535)
        has_failed = reply is None or len(reply) < _HEADER_BYTES or reply[3] & 0x0F
        host = _asked_host(query) if has_failed else ""
        # A resolver tries each search domain first, and those are meant to fail.
        if "." in host and HOST.fullmatch(host) and not host.endswith(self._search_suffixes):
            self._record_failure(host)
        return reply


def interpose(address: str, settings: Path, record_failure: Callable[[str], None]) -> DnsForwarder | None:
    """Lists `address` first in the resolv.conf that the pod's containers share. None if that cannot be changed.

    A pod's dnsConfig can only add a later server, and no resolver asks that after hearing that a name does not exist.
    """
    with suppress(OSError):
        text = settings.read_text()
        if upstream := re.search(r"(?m)^nameserver\s+(\S+)", text):
            settings.write_text(f"nameserver {address}\n{text}")
            search = " ".join(re.findall(r"(?m)^search\s(.*)", text)).split()
            return DnsForwarder((upstream[1], 53), search, record_failure)
    return None


def _asked_host(query: bytes) -> str:
    """Empty unless it asks for an address. Loading dnspython would hold up a query in most trials."""
    labels, rest = [], query[_HEADER_BYTES:]
    while rest and rest[0]:
        labels.append(rest[1 : 1 + rest[0]])
        rest = rest[1 + rest[0] :]
    return b".".join(labels).decode(errors="replace").lower() if rest[1:3] == _TYPE_A else ""
