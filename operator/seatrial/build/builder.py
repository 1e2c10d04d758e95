"""The build container: `python -m seatrial.build.builder`. It holds nothing that a RUN step may not have."""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from seatrial.protocol.build_order import CONTEXT, FILTERED_CONTEXT, SOCKET, STORAGE, Recipe


def main() -> None:
    with _connect() as runner:
        recipe: Recipe | None = json.loads(runner.makefile("rb").readline() or "null")
        if recipe:
            _follow(recipe, runner)
        runner.shutdown(socket.SHUT_RDWR)  # a process that a step left behind may hold the socket too


def _connect() -> socket.socket:
    runner = socket.socket(socket.AF_UNIX)
    while runner.connect_ex(SOCKET):
        time.sleep(0.02)
    return runner


def _follow(recipe: Recipe, log: socket.socket) -> None:
    home = Path(STORAGE, "recipe")
    home.mkdir()
    # With no aliases every short name means Docker Hub, as it does to Docker.
    shutil.rmtree("/etc/containers/registries.conf.d", ignore_errors=True)
    for name, text in recipe["files"].items():
        (home / name).write_text(text)
    if recipe["filters_context"]:
        from seatrial.build.context import copy_filtered

        copy_filtered(Path(CONTEXT), Path(FILTERED_CONTEXT), recipe["files"]["dockerignore"])
    env = os.environ | {"TMPDIR": str(home), "CONTAINERS_REGISTRIES_CONF": str(home / "registries.conf")}
    deadline = time.monotonic() + recipe["timeout_sec"] + 1  # the runner's comes first, and is the one reported
    for command in recipe["commands"]:
        left = deadline - time.monotonic()
        if subprocess.call(command, cwd=home, env=env, stdout=log.fileno(), stderr=subprocess.STDOUT, timeout=left):
            return


if __name__ == "__main__":
    main()
