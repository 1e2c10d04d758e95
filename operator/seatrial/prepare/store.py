"""The prepare pod's writes to the store. Jobs share it, so each file or directory appears whole or not at all."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from seatrial.images.names import is_digest
from seatrial.prepare.progress import PrepareError
from seatrial.protocol import wire
from seatrial.protocol.plan import ImageConfig
from seatrial.store import layout
from seatrial.trees.writing import publish, remove, write_atomically

# Longer than a prepare pod's deadline, so only what a killed pod left is this old.
_ABANDONED_SEC = 2 * 86400


class StoreWriter:
    def __init__(self, root: Path) -> None:
        self.root = root
        marker = self.read_json(layout.FORMAT_FILE)
        if marker is not None and marker["version"] > layout.FORMAT_VERSION:
            raise PrepareError(
                "StoreTooNew",
                f"the store has format {marker['version']}, and this release writes format {layout.FORMAT_VERSION}: "
                "upgrade seatrial",
            )
        self._scratch = root / layout.SCRATCH
        self._scratch.mkdir(exist_ok=True)
        if marker is None:
            self.write_json(layout.FORMAT_FILE, {"version": layout.FORMAT_VERSION})

    def read_json(self, path: str) -> Any:
        """None if there is no such file."""
        try:
            return json.loads((self.root / path).read_bytes())
        except FileNotFoundError:
            return None

    def write_json(self, path: str, value: Any) -> None:
        write_atomically(self.root / path, wire.encode(value).encode(), durable=True)

    def make(self, path: str, fill: Callable[[Path], object]) -> Path:
        """Has `fill` create the directory under another name, unless it is there already."""
        target = self.root / path
        if target.exists():
            return target
        draft = self._draft()
        try:
            fill(draft)
            publish(draft, target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return target

    def workspace(self) -> "tempfile.TemporaryDirectory[str]":
        """A directory from which files can be linked or moved into the store."""
        return tempfile.TemporaryDirectory(dir=self._scratch)

    def remove(self, path: str) -> None:
        draft = self._draft()
        if (self.root / path).exists():
            (self.root / path).rename(draft)
            shutil.rmtree(draft, ignore_errors=True)

    def remove_abandoned(self) -> None:
        for entry in self._scratch.iterdir():
            with suppress(FileNotFoundError):
                if entry.lstat().st_ctime < time.time() - _ABANDONED_SEC:
                    remove(entry)

    def image(self, digest: str) -> ImageConfig | None:
        if not is_digest(digest):
            return None
        config: ImageConfig | None = self.read_json(_image_file(digest))
        return config

    def keep_image(self, digest: str, config: ImageConfig) -> None:
        self.write_json(_image_file(digest), config)

    def _draft(self) -> Path:
        return self._scratch / os.urandom(12).hex()


def _image_file(digest: str) -> str:
    return f"{layout.IMAGES}/{digest.removeprefix('sha256:')}.json"
