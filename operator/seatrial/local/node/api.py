"""The little of the Kubernetes API that the node's own controllers use."""

import asyncio
import json
import logging
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from seatrial.local.node import pki

Object = dict[str, Any]


def connect() -> aiohttp.ClientSession:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    context = ssl.create_default_context(cafile=pki.CA)
    context.load_cert_chain(pki.ADMIN_CERT, pki.ADMIN_KEY)
    return aiohttp.ClientSession(
        pki.API_SERVER,
        connector=aiohttp.TCPConnector(ssl=context),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=120),
        read_bufsize=2**22,  # a watch sends each object as one line
    )


async def mirror(session: aiohttp.ClientSession, path: str) -> AsyncIterator[dict[str, Object]]:
    """Yield all the objects at `path`, by UID, at the start and whenever one changes."""
    while True:
        try:
            async with session.get(path, raise_for_status=True) as response:
                listing = await response.json()
            objects = {item["metadata"]["uid"]: item for item in listing["items"]}
            yield objects
            query = {"watch": "1", "resourceVersion": listing["metadata"]["resourceVersion"], "timeoutSeconds": "100"}
            async with session.get(path, params=query, raise_for_status=True) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        break
                    uid = event["object"]["metadata"]["uid"]
                    objects[uid] = event["object"]
                    if event["type"] == "DELETED":
                        del objects[uid]
                    yield objects
        except (aiohttp.ClientError, TimeoutError) as error:
            logging.warning("Watching %s again after: %s", path, error)
            await asyncio.sleep(0.5)
