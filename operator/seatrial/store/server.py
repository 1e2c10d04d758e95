"""The store pod's server. It listens on loopback, where only a port-forward arrives, and leaves when idle.

A request is `/OPERATION?path=...`. An error's answer is its message, as text.
"""

import errno
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import parse_qsl, urlsplit

from seatrial.protocol import mounts, names
from seatrial.store import archive, uploads
from seatrial.store.expire import expire
from seatrial.store.files import CHUNK, LocalFiles, chunks

IDLE_SECONDS = 600


class StoreServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, root: Path, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.files = LocalFiles(root)
        self.busy: set[object] = set()
        self.last_used = time.monotonic()

    def serve_until_idle(self, idle_seconds: float) -> None:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        while (left := idle_seconds if self.busy else self.last_used + idle_seconds - time.monotonic()) > 0:
            time.sleep(left)
        self.shutdown()


class _Body:
    """A request's body, which ends before its connection does."""

    def __init__(self, connection: IO[bytes], length: int) -> None:
        self._connection, self._left = connection, length

    def read(self, size: int) -> bytes:
        data = self._connection.read(min(size, self._left))
        self._left -= len(data)
        return data

    def discard_rest(self) -> None:
        while self.read(CHUNK):
            pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = CHUNK
    timeout = 300
    server: StoreServer

    def do_GET(self) -> None:
        self.server.busy.add(self)
        self._answering = False
        body = _Body(cast(IO[bytes], self.rfile), int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        try:
            self._operate(url.path[1:], dict(parse_qsl(url.query, errors="surrogateescape")), body)
        except (OSError, ValueError) as error:
            if self._answering:
                raise  # the missing end of the answer tells the client
            body.discard_rest()
            self._send([str(error).encode(errors="replace")], _status(error))
        finally:
            self.server.last_used = time.monotonic()
            self.server.busy.discard(self)

    do_POST = do_GET

    def _operate(self, operation: str, query: dict[str, str], body: _Body) -> None:
        files, path = self.server.files, query.get("path", "")
        match operation:
            case "list":
                self._send_json(files.list(path, recursive="recursive" in query))
            case "stat":
                self._send_json(files.stat(path))
            case "link":
                self._send_json(files.link_target(path))
            case "read":
                with files.open(path) as file:
                    file.seek(int(query.get("offset", 0)))
                    self._send(chunks(file, int(query.get("length", os.fstat(file.fileno()).st_size))))
            case "files":
                self._send(archive.pack_files(files, json.loads(body.read(sys.maxsize))))
            case "archive":
                files.list(path)  # a missing directory has to be refused before the answer begins
                self._send(archive.pack_directory(files, path))
            case "upload":
                uploads.receive(files.root, path, cast(IO[bytes], body))
                body.discard_rest()
                self._send([])
            case "remove":
                expire(files.root, path)
                self._send([])
            case "query":
                self._send([_query(query.get("name", ""), files, path)])
            case _:
                raise ValueError(f"the store pod does not know {operation!r}: upgrade the operator")

    def _send_json(self, value: Any) -> None:
        self._send([json.dumps(value, separators=(",", ":")).encode()])

    def _send(self, pieces: Iterable[bytes], status: HTTPStatus = HTTPStatus.OK) -> None:
        self._answering = True
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            if piece:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_request(self, code: int | str = "", size: int | str = "") -> None:
        pass


def _query(name: str, files: LocalFiles, path: str) -> bytes:
    """Reads that are too many to make through a tunnel. An upload does not wait for their imports."""
    from seatrial.harbor.job_reader import QUERIES

    if name not in QUERIES:
        raise ValueError(f"the store pod does not know the query {name!r}: upgrade the operator")
    return QUERIES[name](files, path)


def _status(error: OSError | ValueError) -> HTTPStatus:
    if isinstance(error, FileNotFoundError):
        return HTTPStatus.NOT_FOUND
    if isinstance(error, ValueError):
        return HTTPStatus.BAD_REQUEST
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return HTTPStatus.INSUFFICIENT_STORAGE if full else HTTPStatus.INTERNAL_SERVER_ERROR


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # as process 1 it would ignore the signal
    uploads.discard_unfinished(Path(mounts.STORE))
    StoreServer(Path(mounts.STORE), names.STORE_PORT).serve_until_idle(IDLE_SECONDS)


if __name__ == "__main__":
    main()
