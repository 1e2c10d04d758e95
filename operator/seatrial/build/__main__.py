"""The build pod's runner: `python -m seatrial.build`."""

import json
import logging
import os
import signal
import socket
from pathlib import Path

from seatrial.build.builder import SOCKET
from seatrial.build.report import encode
from seatrial.images.configs import read_config
from seatrial.images.faults import UnreachableError, retry_unreachable
from seatrial.images.names import NO_REGISTRY, ImageError, ImageName, built_image
from seatrial.images.registry import DeniedError, NotFoundError, RegistryClients, Repository
from seatrial.protocol import mounts, wire
from seatrial.protocol.build_order import TASK, BuildOrder
from seatrial.protocol.errors import Error, ErrorType, TrialError
from seatrial.protocol.plan import ImageConfig
from seatrial.protocol.prepare_order import MOUNTS
from seatrial.protocol.report import BuildReport

_RETRY_SEC = 120


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    order: BuildOrder = json.loads(os.environ[mounts.ORDER_VARIABLE])
    with socket.create_server(SOCKET, family=socket.AF_UNIX) as listener:
        builder, _ = listener.accept()
    Path("/dev/termination-log").write_bytes(encode(_outcome(order, builder)))
    os._exit(0)  # after a timeout, a transfer may still be running


def _outcome(order: BuildOrder, builder: socket.socket) -> BuildReport:
    try:
        return {"image": _find_or_build(order, builder)}
    except TrialError as error:
        return {"error": error.error}
    except (ImageError, UnreachableError) as error:
        message = f"cannot keep the built image: {error}. See the chart's builds.registry and builds.pushSecret"
        return {"error": Error(ErrorType.SANDBOX_BUILD_FAILED, message)}


def _find_or_build(order: BuildOrder, builder: socket.socket) -> ImageConfig:
    if order.get("version") != wire.VERSION:
        raise TrialError(ErrorType.SANDBOX_BUILD_FAILED, "the build pod's image is not from the operator's release")
    if not order["registry"]:
        raise TrialError(ErrorType.SANDBOX_BUILD_FAILED, NO_REGISTRY)
    image = built_image(order["registry"], order["namespace"], order["key"])
    own = RegistryClients(order["registries"], MOUNTS, [order["push_secret"], *order["pull_secrets"]]).own(image)
    if built := retry_unreachable(lambda: already_built(image, own), _RETRY_SEC):
        return built
    _build(order, image, own, builder)
    return retry_unreachable(lambda: read_config(image, [own]), _RETRY_SEC)


def already_built(image: ImageName, own: Repository) -> ImageConfig | None:
    try:
        return read_config(image, [own])
    except NotFoundError:
        return None
    except DeniedError:
        # Some registries deny reading a repository until a first push has made it. A wrong password fails here too.
        own.require("POST", "blobs/uploads/", body=b"").close()
        return None


def _build(order: BuildOrder, image: ImageName, own: Repository, builder: socket.socket) -> None:
    import asyncio

    from seatrial.build.buildah import read_dockerfile
    from seatrial.build.dockerfile import named_images
    from seatrial.build.registry_proxy import put_manifest
    from seatrial.build.run import run_build

    # Not the push Secret: with it, a FROM line could read another namespace's images.
    pulling = RegistryClients(order["registries"], MOUNTS, order["pull_secrets"])
    named = named_images(read_dockerfile(Path(TASK), order["build"]), order["build"]["args"])
    bases = {base: pulling.sources(base) for base in named}
    media_type, manifest = asyncio.new_event_loop().run_until_complete(
        run_build(order, Path(TASK), bases, own, builder)
    )
    retry_unreachable(lambda: put_manifest(own, image.version, media_type, manifest), _RETRY_SEC)


if __name__ == "__main__":
    main()
