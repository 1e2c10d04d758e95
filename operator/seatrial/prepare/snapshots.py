"""Copies of what can change under a job: volumes and ConfigMaps."""

import os
import shutil
import stat
from pathlib import Path

from seatrial.api.sources import ConfigMapSource
from seatrial.prepare.context import Context
from seatrial.prepare.progress import PrepareError
from seatrial.protocol import prepare_order
from seatrial.store import layout
from seatrial.tasks.problems import invalid
from seatrial.tasks.scan import MAX_BYTES, MAX_ENTRIES


def new_snapshot(context: Context) -> str:
    """A job's snapshots are kept together, and expire with its other files."""
    return f"{layout.SOURCES}/{layout.job_directory(context.name, context.uid)}/{os.urandom(8).hex()}"


def copy_directory(source: Path, target: Path) -> None:
    """Links stay links, and are judged when the copy is read."""
    entries = _listing(source)
    target.mkdir()
    for path, mode in entries:
        origin, copy = f"{source}/{path}", f"{target}/{path}"
        if stat.S_ISLNK(mode):
            os.symlink(os.readlink(origin), copy)
        elif stat.S_ISDIR(mode):
            os.mkdir(copy)
            os.chmod(copy, mode & 0o777 | 0o700)
        elif stat.S_ISREG(mode):
            _copy_file(origin, copy, mode & 0o777)
        else:
            os.mkfifo(copy)  # stands for any special file


def _copy_file(origin: str, copy: str, mode: int) -> None:
    reader = os.open(origin, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    with open(reader, "rb", buffering=0) as source, open(copy, "xb") as target:
        shutil.copyfileobj(source, target)
        os.fchmod(target.fileno(), mode)


def _listing(root: Path) -> list[tuple[str, int]]:
    """Parents come before their children. Limits are checked before anything is copied."""
    entries: list[tuple[str, int]] = []
    pending, size = [""], 0
    while pending:
        folder = pending.pop()
        for name in os.listdir(f"{root}/{folder}"):
            if folder or name not in (".git", "lost+found"):
                status = os.lstat(f"{root}/{folder}{name}")
                entries.append((folder + name, status.st_mode))
                size += status.st_size
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{folder}{name}/")
        if len(entries) > MAX_ENTRIES or size > MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} files or {MAX_BYTES >> 30} GiB"
            raise invalid(root.name, f"it holds over {limits}; put large data in an image")
    return entries


def config_map_files(context: Context, source: ConfigMapSource) -> dict[str, bytes]:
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
