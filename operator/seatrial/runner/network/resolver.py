"""The pod's name server. Unless the network is public throughout, no query leaves the pod as DNS."""

import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from seatrial.protocol.errors import TrialError

_MAX_AT_ONCE = 16
# Refused names are shown to users, so only hosts are looked at: not reverse names, nor apt's `_http._tcp.HOST`.
HOST = re.compile(r"[a-z0-9][a-z0-9_.-]*(?<!\.arpa)")


class PodResolver:
    def __init__(self, address: tuple[str, int], respond: Callable[[bytes], bytes | None]) -> None:
        self._respond = respond
        self._slots = threading.Semaphore(_MAX_AT_ONCE)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        # Lets a task run a name server of its own on the wildcard address.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(address)
        threading.Thread(target=self._listen, name="dns", daemon=True).start()

    def close(self) -> None:
        # It reports that the socket is not connected, but wakes the listener all the same.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _listen(self) -> None:
        with self._socket:
            while True:
                query, client = self._socket.recvfrom(4096)
                if client is None:
                    return
                self._slots.acquire()
                try:
                    threading.Thread(target=self._serve, args=(query, client), daemon=True).start()
                except RuntimeError:  # the task has taken all of the pod's processes
                    self._serve(query, client)

    def _serve(self, query: bytes, client: tuple[str, int]) -> None:
        try:
            if reply := self._respond(query):
                with suppress(OSError):
                    self._socket.sendto(reply, client)
        finally:
            self._slots.release()


def answer(wire: bytes, look_up: Callable[[str], str | None]) -> bytes | None:
    """None for what is not a query."""
    # Imported at the first query, which most trials with a closed network never make.
    from dns import exception, flags, message, rcode, rdatatype, rrset

    try:
        query = message.from_wire(wire, question_only=True)
        reply = message.make_response(query, recursion_available=True)
        (question,) = query.question
    except (exception.DNSException, ValueError):
        return None
    reply.flags |= flags.AA
    host = question.name.to_text(omit_final_dot=True).lower()
    try:
        address = look_up(host) if HOST.fullmatch(host) else None
    except TrialError:
        reply.set_rcode(rcode.SERVFAIL)
        return reply.to_wire()
    if address is None:
        reply.set_rcode(rcode.NXDOMAIN)
    elif question.rdtype == (rdatatype.AAAA if ":" in address else rdatatype.A):
        # Not to be cached: the phase or the replica can change at any time.
        reply.answer.append(rrset.from_text(question.name, 0, "IN", question.rdtype, address))
    return reply.to_wire()
