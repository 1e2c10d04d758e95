"""The store's HTTP operations. A request is `/OPERATION?path=...`. An error's answer is its message, as text."""

import asyncio
import errno
import io
import json
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from aiohttp import web

from seatrial.protocol import wire
from seatrial.store.files import LocalFiles
from seatrial.store_service import uploads
from seatrial.store_service.expire import expire
from seatrial.trees.entries import CHUNK_BYTES
from seatrial.trees.tar import to_tar

_STALLED_CLIENT_SEC = 300
# An upload holds a thread for as long as it lasts, so there are many more than cores.
_THREADS = 256


class StoreServer:
    def __init__(self, root: Path) -> None:
        self._files = LocalFiles(root)
        self._requests = 0
        self._last_used = time.monotonic()

    async def serve_until_idle(self, listener: socket.socket, idle_sec: float) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        application = web.Application()
        application.router.add_route("*", "/{operation:.*}", self._handle)
        runner = web.AppRunner(application, access_log=None, max_line_size=65536)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            while (left := idle_sec if self._requests else self._last_used + idle_sec - time.monotonic()) > 0:
                await asyncio.sleep(left)
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        # aiohttp's own parsing would spoil a file name that is not UTF-8.
        query = dict(parse_qsl(request.rel_url.raw_query_string, errors="surrogateescape"))
        body = io.BufferedReader(_BlockingBody(request), CHUNK_BYTES)
        chunks = self._operate(request.match_info["operation"], query, body.read)
        response = web.StreamResponse()
        self._requests += 1
        try:
            chunk = await asyncio.to_thread(next, chunks, b"")
            await response.prepare(request)
            while chunk:
                await asyncio.wait_for(response.write(chunk), _STALLED_CLIENT_SEC)
                chunk = await asyncio.to_thread(next, chunks, b"")
            return response
        except (OSError, ValueError) as error:
            if response.prepared:
                raise  # the missing end of the answer tells the client
            await request.release()  # a client reads nothing until it has sent everything
            return web.Response(body=str(error).encode(errors="replace"), status=_status(error))
        finally:
            self._requests -= 1
            self._last_used = time.monotonic()

    def _operate(self, operation: str, query: dict[str, str], read: Callable[[int], bytes]) -> Iterator[bytes]:
        """Runs in threads. It can refuse the request until it has given its first chunk."""
        files, path = self._files, query.get("path", "")
        match operation:
            case "list":
                yield wire.encode([entry[:4] for entry in files.list(path, recursive="recursive" in query)]).encode()
            case "stat":
                yield wire.encode(files.stat(path)[:4]).encode()
            case "link":
                yield wire.encode(files.link_target(path)).encode()
            case "read":
                length = int(query["length"]) if "length" in query else None
                yield from files.stream(path, int(query.get("offset", 0)), length)
            case "files":
                yield from to_tar(files.file_entries(json.loads(read(-1))))
            case "archive":
                yield from to_tar(files.tree_entries(path))
            case "upload":
                uploads.receive(files.root, path, read)
            case "remove":
                expire(files.root, path)
            case "query":
                yield _query(query.get("name", ""), files, path)
            case _:
                raise ValueError(f"the store pod does not know {operation!r}: upgrade the operator")


class _BlockingBody(io.RawIOBase):
    """A request's body, for a thread to read."""

    def __init__(self, request: web.Request) -> None:
        self._content, self._loop = request.content, asyncio.get_running_loop()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        reading = asyncio.wait_for(self._content.read(len(buffer)), _STALLED_CLIENT_SEC)
        data = asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        buffer[: len(data)] = data
        return len(data)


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
