"""The build pod's runner: `python -m seatrial.build`."""

import json
import logging
import os
import signal
import socket
from pathlib import Path

from seatrial.build.report import encode
from seatrial.images.configs import read_config
from seatrial.images.credentials import Credentials
from seatrial.images.names import NO_REGISTRY, Image, ImageError, built_image
from seatrial.images.registry import DeniedError, NotFoundError, Registries, Repository
from seatrial.images.web import UnreachableError, patiently
from seatrial.protocol import mounts
from seatrial.protocol.build_order import SOCKET, TASK, BuildOrder
from seatrial.protocol.errors import Error, ErrorType, TrialError
from seatrial.protocol.plan import ImageConfig
from seatrial.protocol.prepare_order import MOUNTS, SECRETS
from seatrial.protocol.report import BuildReport

_PATIENCE_SEC = 120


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
    if not order["registry"]:
        raise TrialError(ErrorType.SANDBOX_BUILD_FAILED, NO_REGISTRY)
    image = built_image(order["registry"], order["namespace"], order["key"])
    own = _registries(order, [order["push_secret"], *order["pull_secrets"]]).own(image)
    if built := patiently(lambda: already_built(image, own), _PATIENCE_SEC):
        return built
    _build(order, image, own, builder)
    return patiently(lambda: read_config(image, [own]), _PATIENCE_SEC)


def already_built(image: Image, own: Repository) -> ImageConfig | None:
    try:
        return read_config(image, [own])
    except NotFoundError:
        return None
    except DeniedError:
        # Some registries deny reading a repository until a first push has made it. A wrong password fails here too.
        own.require("POST", "blobs/uploads/", body=b"").close()
        return None


def _build(order: BuildOrder, image: Image, own: Repository, builder: socket.socket) -> None:
    import asyncio

    from seatrial.build.broker import put_manifest
    from seatrial.build.conduct import run_build
    from seatrial.build.dockerfile import named_images
    from seatrial.build.recipe import read_dockerfile

    # Not the push Secret: with it, a FROM line could read another namespace's images.
    pulling = _registries(order, order["pull_secrets"])
    named = named_images(read_dockerfile(Path(TASK), order["build"]), order["build"]["args"])
    bases = {base: pulling.sources(base) for base in named}
    media_type, manifest = asyncio.new_event_loop().run_until_complete(
        run_build(order, Path(TASK), bases, own, builder)
    )
    patiently(lambda: put_manifest(own, image.version, media_type, manifest), _PATIENCE_SEC)


def _registries(order: BuildOrder, secrets: list[str]) -> Registries:
    return Registries(order["registries"], Credentials(MOUNTS / SECRETS / name for name in secrets if name))


if __name__ == "__main__":
    main()
