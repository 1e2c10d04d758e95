"""HTTP to a port on a pod's loopback address, through the API server's port-forward."""

import http.client
import io
from typing import Any

import websocket
from kubernetes.stream.ws_client import create_websocket

from seatrial.client.errors import ClusterError
from seatrial.client.kube import Kube
from seatrial.trees.entries import CHUNK_BYTES

_DATA, _ERROR = 0, 1
_QUIET_SECONDS = 300


class Tunnel(http.client.HTTPConnection):
    def __init__(self, kube: Kube, pod: str, port: int) -> None:
        super().__init__(pod, port)
        self._kube = kube

    def connect(self) -> None:
        url = self._kube.url("pods", self.host, "portforward", ports=self.port).replace("http", "ws", 1)
        headers = {"sec-websocket-protocol": "v4.channel.k8s.io", **self._kube.credentials()}
        try:
            connection = create_websocket(self._kube.configuration, url, headers)
        except websocket.WebSocketException as error:
            if getattr(error, "status_code", None) in (401, 403):
                needed = f"get and create on pods/portforward in {self._kube.namespace}"
                raise ClusterError(f"You may not reach the pod {self.host}: that takes {needed}.", 403) from None
            raise ConnectionError(str(error)) from None
        connection.settimeout(_QUIET_SECONDS)
        self.sock = _Socket(connection)


class _Socket:
    """What http.client needs of a socket. The library's own port-forward buffers a whole download in memory."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._unread = memoryview(b"")
        self._announced: set[int] = set()

    def sendall(self, data: bytes) -> None:
        try:
            self._connection.send_binary(bytes([_DATA]) + data)
        except websocket.WebSocketException as error:
            raise ConnectionError(str(error)) from None

    def recv_into(self, buffer: Any) -> int:
        while not self._unread:
            try:
                opcode, frame = self._connection.recv_data()
            except websocket.WebSocketException as error:
                raise ConnectionError(str(error)) from None
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                return 0
            if frame and frame[0] not in self._announced:
                self._announced.add(frame[0])  # each channel's first frame holds only the port's number
            elif frame and frame[0] == _ERROR:
                raise ConnectionError(frame[1:].decode(errors="replace"))
            else:
                self._unread = memoryview(frame)[1:]
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self), CHUNK_BYTES)

    def close(self) -> None:
        self._connection.shutdown()


class _Reader(io.RawIOBase):
    def __init__(self, socket: _Socket) -> None:
        self._socket = socket

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._socket.recv_into(buffer)
