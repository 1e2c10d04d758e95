"""Copies of what can change under a job: volumes and ConfigMaps."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from seatrial.api.sources import ConfigMapSource
from seatrial.prepare.context import PrepareContext
from seatrial.prepare.progress import PrepareError
from seatrial.protocol import prepare_order
from seatrial.store import layout
from seatrial.tasks.problems import invalid
from seatrial.tasks.scan import walk_within_limits
from seatrial.trees.entries import DamagedError
from seatrial.trees.reading import DiskItem, read_items
from seatrial.trees.writing import create


def new_snapshot(context: PrepareContext) -> str:
    """A job's snapshots are kept together, and expire with its other files."""
    return f"{layout.SOURCES}/{context.job_directory}/{os.urandom(8).hex()}"


def copy_directory(source: Path, target: Path) -> None:
    """Links stay links, and are judged when the copy is read."""

    def items() -> Iterator[DiskItem]:
        return walk_within_limits(
            os.path.realpath(source),
            lambda name: name not in (".git", "lost+found"),
            lambda limits: invalid(source.name, f"it holds over {limits}; put large data in an image"),
        )

    for _ in items():  # the limits are checked before anything is copied
        pass
    target.mkdir()
    for entry in read_items(items()):
        try:
            create(entry._replace(mtime=time.time()), f"{target}/{entry.name}")
        except DamagedError:
            raise invalid(entry.name, "it changed while it was copied; change spec.refresh to read it again") from None
        if entry.kind == "directory":
            os.chmod(target / entry.name, entry.mode & 0o777 | 0o700)  # whatever the umask


def config_map_files(context: PrepareContext, source: ConfigMapSource) -> dict[str, bytes]:
    """Waits for the ConfigMap, which may be applied a moment after the job."""
    mount = context.mounts / prepare_order.CONFIG_MAPS / source.name
    # The kubelet swaps this link, so reading through its target gives one version of all the keys.
    while not (keys := _keys(version := (mount / "..data").resolve())):
        context.progress.waiting("ConfigMapNotFound", f"the ConfigMap {source.name} is missing or empty")
        context.progress.sleep(0.5)
    paths = [(item.key, item.path) for item in source.items] or [(key, _path_of(key)) for key in keys]
    if missing := [key for key, _ in paths if key not in keys]:
        raise PrepareError("InvalidSource", f"the ConfigMap {source.name} has no key {', '.join(missing)}")
    return {path: (version / key).read_bytes() for key, path in paths}


def _keys(directory: Path) -> list[str]:
    return sorted(os.listdir(directory)) if directory.is_dir() else []


def _path_of(key: str) -> str:
    """`__` stands for a slash, but not in Python's special names: tests____init__.py is tests/__init__.py."""
    for special in ("__init__.py", "__main__.py"):
        if key == special or key.endswith(f"__{special}"):
            return key.removesuffix(special).replace("__", "/") + special
    return key.replace("__", "/")
