"""The pod's network, from the inside: proof of isolation, the phase that holds, and tunnels to models."""

import select
import socket
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.order import Order
from seatrial.protocol.plan import Network
from seatrial.runner.network.control import GatewayControl, stream_socket, with_retries

if TYPE_CHECKING:
    from seatrial.runner.network.lease import LeaseClient
    from seatrial.runner.network.resolver import PodResolver

# Some network plug-ins start a pod first, and apply its policy a few seconds later.
ENFORCEMENT_TIMEOUT_SEC = 15.0
_CANARIES = 3
_CANARY_MARGIN_SEC = 0.02
_MAX_REFUSED_HOSTS = 50


class NetworkAccess:
    def __init__(self, order: Order) -> None:
        self._order = order["network"]
        self._control = GatewayControl(self._order["gateway"], self._order["control_port"], self._order["grant"])
        self._refused: dict[str, None] = {}
        self._lease: LeaseClient | None = None
        self._resolver: PodResolver | None = None

    def open(self) -> None:
        """Call this before any task code runs. The baseline holds when it returns."""
        self._confirm_isolation()
        if self._order["networks"]:
            from seatrial.runner.network.lease import LeaseClient

            self._lease = LeaseClient(self._control, self._record)
        if self._order["resolver"]:
            from seatrial.runner.network.resolver import PodResolver

            self._resolver = PodResolver((self._order["resolver"], 53), self._look_up)

    def switch(self, network: Network) -> None:
        """When this returns, `network` holds, and the connections that it does not allow have ended."""
        if self._lease:
            self._lease.switch(self._order["networks"].index(network))

    def tunnel(self, host: str, port: int) -> socket.socket:
        """A connection to a model's endpoint. OSError is the endpoint's fault, and TrialError the gateway's."""
        connection, reply = with_retries(lambda: self._control.request({"do": "tunnel", "host": host, "port": port}))
        if "failed" in reply:
            connection.close()
            raise ConnectionError(reply["failed"])
        connection.settimeout(None)
        return connection

    def refused_hosts(self) -> list[str]:
        return list(self._refused)

    def close(self) -> None:
        if self._resolver:
            self._resolver.close()
        if self._lease:
            self._lease.close()

    def _look_up(self, host: str) -> str | None:
        if self._lease:
            return self._lease.look_up(host)
        self._record(host)
        return None

    def _record(self, host: str) -> None:
        if len(self._refused) < _MAX_REFUSED_HOSTS:
            self._refused[host] = None

    def _confirm_isolation(self) -> None:
        deadline = None
        while with_retries(self._canary_answers):
            deadline = deadline or time.monotonic() + ENFORCEMENT_TIMEOUT_SEC
            if time.monotonic() > deadline:
                raise TrialError(
                    ErrorType.NETWORK_POLICY,
                    "the cluster does not enforce NetworkPolicy, or another policy widens ours: the pod reached a "
                    "port that its policy blocks, so no task code was run. Use a network plug-in that enforces it",
                )
            time.sleep(0.2)

    def _canary_answers(self) -> bool:
        """A kernel accepts a connection sooner than its program can answer a later one, so no timeout is needed.

        Both go to one replica. Through the Service, a replica that has just gone would pass for a blocked port.
        """
        replica = self._control.replica()
        with ExitStack() as stack:
            canaries = [stack.enter_context(stream_socket(replica)) for _ in range(_CANARIES)]
            for canary in canaries:
                canary.setblocking(False)
                canary.connect_ex((replica, self._order["canary_port"]))
            self._control.replica(replica)
            select.select([], canaries, [], _CANARY_MARGIN_SEC)
            return any(map(_connected, canaries))


def _connected(connection: socket.socket) -> bool:
    try:
        connection.getpeername()
    except OSError:
        return False
    return True
