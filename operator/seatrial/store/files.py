"""Reading a tree of files that agents wrote. No link is followed and no path leaves the root."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Protocol

CHUNK = 256 * 1024
Kind = Literal["file", "directory", "link"]

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
# What the kernel says when a path meets a link, or is not what it was asked for.
_ABSENT = {errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.ENXIO}


class Entry(NamedTuple):
    name: str
    kind: Kind
    size: int
    mtime: float


class Files(Protocol):
    """Paths are relative, with slashes. One that is missing, or passes through a link, raises FileNotFoundError."""

    def list(self, path: str, recursive: bool = False) -> list[Entry]:
        """In order of name, which is relative to `path`. A directory comes before what it holds."""

    def stat(self, path: str) -> Entry: ...

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes: ...

    def stream(self, path: str) -> Iterator[bytes]: ...

    def read_many(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Leaves out what is missing."""

    def link_target(self, path: str) -> str: ...


def split_path(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") or ".." in parts or "\0" in path:
        raise FileNotFoundError(errno.ENOENT, "not a path within the store", path)
    return parts


def chunks(file: BinaryIO, length: int) -> Iterator[bytes]:
    while length > 0 and (chunk := file.read(min(CHUNK, length))):
        length -= len(chunk)
        yield chunk


class LocalFiles:
    def __init__(self, root: Path) -> None:
        self.root = root

    def list(self, path: str, recursive: bool = False) -> list[Entry]:
        return list(self.walk(path)) if recursive else self._children(path)

    def walk(self, path: str) -> Iterator[Entry]:
        waiting = self._children(path)[::-1]
        while waiting:
            entry = waiting.pop()
            yield entry
            if entry.kind == "directory":
                with suppress(FileNotFoundError):
                    children = self._children(f"{path or '.'}/{entry.name}")
                    waiting += [child._replace(name=f"{entry.name}/{child.name}") for child in reversed(children)]

    def stat(self, path: str) -> Entry:
        with self._parent(path) as (directory, name):
            return _entry(name, os.lstat(name, dir_fd=directory))

    def open(self, path: str) -> BinaryIO:
        with self._parent(path) as (directory, name):
            # Opening a FIFO would block without O_NONBLOCK.
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise FileNotFoundError(errno.ENOENT, "not a regular file", path)
        return open(descriptor, "rb")

    def read(self, path: str, offset: int = 0, length: int | None = None) -> bytes:
        with self.open(path) as file:
            file.seek(offset)
            return file.read(-1 if length is None else length)

    def stream(self, path: str) -> Iterator[bytes]:
        return _drain(self.open(path))

    def read_many(self, paths: Iterable[str]) -> dict[str, bytes]:
        found = {}
        for path in paths:
            with suppress(FileNotFoundError):
                found[path] = self.read(path)
        return found

    def link_target(self, path: str) -> str:
        with self._parent(path) as (directory, name):
            return os.readlink(name, dir_fd=directory)

    def _children(self, path: str) -> "Entries":
        entries = []
        with self._parent(f"{path or '.'}/_") as (directory, _), os.scandir(directory) as found:
            for child in found:
                with suppress(FileNotFoundError):
                    entries.append(_entry(child.name, child.stat(follow_symlinks=False)))
        return sorted(entries)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        """Opens one directory at a time, so that a link put in the way meanwhile is not followed either."""
        *parents, name = split_path(path) or ["."]
        directory = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for part in parents:
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
                os.close(directory)
                directory = inner
            yield directory, name
        except OSError as error:
            if error.errno in _ABSENT:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path.removesuffix("/_")) from None
            raise
        finally:
            os.close(directory)


Entries = list[Entry]


def _entry(name: str, found: os.stat_result) -> Entry:
    kind = _KINDS.get(stat.S_IFMT(found.st_mode))
    if kind is None:
        raise FileNotFoundError(errno.ENOENT, "not a file, directory or link", name)
    return Entry(name, kind, found.st_size if kind == "file" else 0, found.st_mtime)


def _drain(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(CHUNK):
            yield chunk
