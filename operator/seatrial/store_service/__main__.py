"""`python -m seatrial.store_service`. It listens on loopback, where only a port-forward arrives."""

import asyncio
import os
import signal
import socket
from pathlib import Path

from seatrial.protocol import mounts, names
from seatrial.store_service.server import StoreServer
from seatrial.store_service.uploads import discard_unfinished

_IDLE_SEC = 600

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # as process 1 it would ignore the signal
    listener = socket.create_server(("127.0.0.1", names.STORE_PORT))
    discard_unfinished(Path(mounts.STORE))
    asyncio.run(StoreServer(Path(mounts.STORE)).serve_until_idle(listener, _IDLE_SEC))
