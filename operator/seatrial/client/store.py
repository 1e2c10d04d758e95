"""A namespace's store, through its store pod. The pod is asked for whenever it is needed and missing."""

import http.client
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from seatrial.backoff import Backoff
from seatrial.client.errors import ClusterError
from seatrial.client.kube import Kube, Object
from seatrial.client.tunnel import Tunnel
from seatrial.protocol import names
from seatrial.trees.entries import CHUNK_BYTES, Entry, stays_within
from seatrial.trees.tar import from_tar
from seatrial.trees.writing import extract

_START_SECONDS = 180
_BROKEN = (OSError, http.client.HTTPException)


class RemoteStore:
    """`store.files.FileReader`, with uploads and downloads. Threads may share it."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._idle: list[http.client.HTTPConnection] = []

    def list(self, path: str, recursive: bool = False) -> list[Entry]:
        return [Entry(*entry) for entry in self._json("list", path, **({"recursive": 1} if recursive else {}))]

    def stat(self, path: str) -> Entry:
        return Entry(*self._json("stat", path))

    def link_target(self, path: str) -> str:
        return str(self._json("link", path))

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        with self._answer("read", path, offset=offset, **({} if length is None else {"length": length})) as response:
            return response.read()

    def stream(self, path: str) -> Iterator[bytes]:
        self.read(path, length=0)  # so that a missing file raises now, and not at the first chunk
        return self._stream(path)

    def read_many(self, paths: Iterable[str]) -> dict[str, bytes]:
        wanted = json.dumps([*paths]).encode()
        with self._answer("files", "", (len(wanted), [wanted])) as response:
            return {entry.name: b"".join(entry.content) for entry in from_tar(response.read)}

    def query(self, name: str, path: str) -> bytes:
        """Runs one of `results.stored.QUERIES` beside the files."""
        with self._answer("query", path, name=name) as response:
            return response.read()

    def upload(self, digest: str, size: int, tar: Iterable[bytes]) -> None:
        with self._answer("upload", digest, (size, tar)):
            pass

    def download(self, path: str, destination: Path, on_entry: Callable[[], object] = lambda: None) -> None:
        """Into an empty directory. It raises unless everything arrived."""
        with self._answer("archive", path) as response:
            extract(_confined(from_tar(response.read), on_entry), destination)

    def remove_job(self, path: str) -> None:
        with self._answer("remove", path, (0, [])):
            pass

    def _stream(self, path: str) -> Iterator[bytes]:
        with self._answer("read", path) as response:
            while chunk := response.read(CHUNK_BYTES):
                yield chunk

    def _json(self, operation: str, path: str, **query: Any) -> Any:
        with self._answer(operation, path, None, **query) as response:
            return json.loads(response.read())

    @contextmanager
    def _answer(
        self, operation: str, path: str, body: tuple[int, Iterable[bytes]] | None = None, /, **query: Any
    ) -> Iterator[http.client.HTTPResponse]:
        target = f"/{operation}?{urlencode({'path': path, **query}, errors='surrogateescape')}"
        # A body can be sent only once, so a request that costs nothing finds a live connection for it.
        connection, response = self._get("/stat" if body else target)
        try:
            if body:
                response.read()
                connection.request("POST", target, body[1], {"Content-Length": str(body[0])})
                response = connection.getresponse()
            refusal = None if response.status == 200 else _refusal(response, path)
            if not refusal:
                yield response
                response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, ConnectionError | http.client.HTTPException):
                raise ClusterError(f"The connection to the store pod broke: {error!r}. Try again.") from None
            raise
        self._idle.append(connection)
        if refusal:
            raise refusal

    def _get(self, target: str) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        deadline, pauses = time.monotonic() + _START_SECONDS, Backoff(0.05, 1, factor=1.2).pauses()
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = self._connect(), False
            try:
                connection.request("GET", target)
                return connection, connection.getresponse()
            except _BROKEN as error:
                connection.close()
                if reused:
                    continue
                waiting_for = self._ask_for_pod() or str(error)
            if time.monotonic() > deadline:
                raise ClusterError(f"The pod {names.STORE_NAME} does not answer: {waiting_for}. Try `seatrial doctor`.")
            time.sleep(next(pauses))

    def _connect(self) -> http.client.HTTPConnection:
        return Tunnel(self._kube, names.STORE_NAME, names.STORE_PORT)

    def _ask_for_pod(self) -> str | None:
        """Returns what the pod is waiting for."""
        pod = self._kube.get("pods", names.STORE_NAME)
        if pod and pod["status"]["phase"] in ("Pending", "Running"):
            return _obstacle(pod)
        labels = {names.MANAGED_LABEL: names.MANAGED_VALUE, names.ROLE_LABEL: "store"}
        try:
            self._kube.create("configmaps", {"metadata": {"name": names.STORE_NAME, "labels": labels}})
        except ClusterError as error:
            if error.status != 409:
                raise
        return "the operator has not made it"


def _obstacle(pod: Object) -> str | None:
    with suppress(LookupError):
        waiting = pod["status"]["containerStatuses"][0]["state"]["waiting"]
        return str(waiting.get("message") or waiting["reason"])
    return next((each["message"] for each in pod["status"].get("conditions", []) if each.get("message")), None)


def _refusal(response: http.client.HTTPResponse, path: str) -> Exception:
    message = response.read().decode(errors="replace")
    if response.status == 404:
        return FileNotFoundError(f"the store has no {path}")
    if response.status == 507:
        message = f"it is full. Enlarge the claim {names.STORE_NAME}, or set retention on finished jobs"
    return ClusterError(f"The store refused: {message}", response.status)


def _confined(entries: Iterable[Entry], on_entry: Callable[[], object]) -> Iterator[Entry]:
    """A link that could lead out of the download becomes a file that holds its target."""
    for entry in entries:
        if entry.kind == "link" and not stays_within(entry.link, entry.name.count("/")):
            entry = Entry(entry.name, "file", mtime=entry.mtime, content=[os.fsencode(entry.link)])
        yield entry
        on_entry()
