"""Carries plain HTTP one request at a time, since each request on a connection can name another host."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

import h11

from seatrial.gateway.streams import Stream, relay
from seatrial.protocol.grant import Refused, normal_host

Connect = Callable[[str], Awaitable[Stream]]


class _Side:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.parser = h11.Connection(role, max_incomplete_event_size=128 * 1024)
        self.stream = stream

    async def receive(self) -> object:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(await self.stream.read())
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.write(self.parser.send(event) or b"")

    async def turn_away(self, status: int, reason: str) -> None:
        body = f"seatrial gateway: {reason}\n".encode()
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
        await self.send(h11.Response(status_code=status, headers=headers))
        with suppress(h11.LocalProtocolError):  # the answer to HEAD has no body
            await self.send(h11.Data(body))

    @property
    def between_requests(self) -> bool:
        return self.parser.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}


async def carry(client: Stream, received: bytes, connect: Connect) -> None:
    """`connect` replaces the connection that it made before."""
    near = _Side(h11.SERVER, client)
    near.parser.receive_data(received)
    far, far_host = None, ""
    while True:
        try:
            request = await near.receive()
            if not isinstance(request, h11.Request):
                return None
            host = _host(request)
            if far and host == far_host and far.between_requests and not far.stream.ended:
                far.parser.start_next_cycle()
            else:
                far, far_host = _Side(h11.CLIENT, await connect(host)), host
        except (h11.RemoteProtocolError, ValueError) as error:
            return await near.turn_away(400, f"only TLS and HTTP/1 with a host name are carried: {error}")
        except Refused as error:
            return await near.turn_away(403, str(error))
        except OSError as error:
            return await near.turn_away(502, str(error) or "the host did not answer")
        await _exchange(request, near, far)
        if far.parser.our_state is h11.SWITCHED_PROTOCOL:
            await far.stream.write(near.parser.trailing_data[0])
            await near.stream.write(far.parser.trailing_data[0])
            return await relay(near.stream, far.stream)
        if not near.between_requests:
            return None
        near.parser.start_next_cycle()


def _host(request: h11.Request) -> str:
    host = urlsplit("//" + dict(request.headers).get(b"host", b"").decode("ascii")).hostname
    # A server obeys a target that is a whole URL, or a CONNECT, whatever the Host header says.
    target = request.target.decode("ascii")
    if not host or request.method == b"CONNECT" or not (target[0] in "/*" or urlsplit(target).hostname == host):
        raise ValueError("the request has no Host header, or is meant for a proxy")
    if {b"content-length", b"transfer-encoding"} <= dict(request.headers).keys():
        raise ValueError("the request states its length in two ways")
    return normal_host(host)


async def _exchange(request: h11.Request, near: _Side, far: _Side) -> None:
    """A server may answer before it has read the whole request, so both directions run at once."""
    await far.send(h11.Request(method=request.method, target=request.target, headers=request.headers))
    async with asyncio.TaskGroup() as group:
        upload = group.create_task(_pass_body(near, far))
        while True:
            head = await far.receive()
            if not isinstance(head, h11.Response | h11.InformationalResponse):
                raise ConnectionError("the host closed the connection")
            if head.status_code == 101:
                await upload
            await near.send(type(head)(status_code=head.status_code, headers=head.headers, reason=head.reason))
            if head.status_code == 101:
                return
            if isinstance(head, h11.Response):
                break
        await _pass_body(far, near)
        upload.cancel()


async def _pass_body(source: _Side, target: _Side) -> None:
    while isinstance(event := await source.receive(), h11.Data | h11.EndOfMessage):
        await target.send(event)
        if isinstance(event, h11.EndOfMessage):
            return
