"""Reads the server name from a TLS client's first message. OpenSSL parses it; nothing is decrypted or answered."""

import ssl
from contextlib import suppress
from typing import Any

from seatrial.gateway.streams import CHUNK, Stream

HANDSHAKE = b"\x16"
ACCESS_DENIED = bytes([21, 3, 3, 0, 2, 2, ssl.ALERT_DESCRIPTION_ACCESS_DENIED])


def _note_name(session: Any, name: str | None, _: object) -> int:
    session.requested_name = name
    return ssl.ALERT_DESCRIPTION_USER_CANCELLED


_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
_CONTEXT.sni_callback = _note_name
# Which versions are good enough is for the real server to say.
_CONTEXT.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
_CONTEXT.set_ciphers("ALL:@SECLEVEL=0")


async def server_name(client: Stream, received: bytes) -> tuple[str | None, bytes]:
    """The name, if the client gave one, and all the bytes that were read to find it."""
    incoming = ssl.MemoryBIO()
    session = _CONTEXT.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    seen = bytearray()
    with suppress(ssl.SSLError):
        while received and len(seen) < CHUNK:
            seen += received
            incoming.write(received)
            with suppress(ssl.SSLWantReadError):
                session.do_handshake()
            received = await client.read()
    return getattr(session, "requested_name", None), bytes(seen)
