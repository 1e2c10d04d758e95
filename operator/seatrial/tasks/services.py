"""The defaults of a container."""

from seatrial.protocol.names import MAIN_SERVICE
from seatrial.protocol.plan import Service


def new_service(name: str, image: str = "") -> Service:
    return {
        "name": name,
        "aliases": [],
        "image": image,
        "entrypoint": None,
        "command": ["sh", "-c", "sleep infinity"] if name == MAIN_SERVICE else None,
        "env": {},
        "user": None,
        "workdir": None,
        "ports": [],
        "mounts": [],
        "healthcheck": None,
        "depends_on": {},
    }
