"""A tree of files as a stream of entries, to and from tar and from a directory, in constant memory.

tarfile reads and writes the headers. Its own stream reader is not used, as it keeps every member in memory and
believes any length that a header claims for a name.
"""

import errno
import os
import stat
import tarfile
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

CHUNK_BYTES = 256 * 1024
_MAX_NAME_BYTES = 8192
_CHANGED_MEANWHILE = (errno.ENOENT, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EAGAIN)

Kind = Literal["directory", "file", "link", "hardlink", "other"]
_TAR_TYPES: dict[Kind, bytes] = {
    "directory": tarfile.DIRTYPE,
    "file": tarfile.REGTYPE,
    "link": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
}
_KINDS = {code: kind for kind, code in _TAR_TYPES.items()}


class Entry(NamedTuple):
    """The first entry of a stream is its root, and a directory comes before what it holds."""

    name: str
    kind: Kind
    mode: int = 0o644
    mtime: float = 0
    size: int = 0
    link: str = ""
    content: Iterable[bytes] = ()  # good only until the next entry is taken


class DamagedError(Exception):
    """The stream is not a whole tar archive, or a file shrank while it was read."""


def from_tar(read: Callable[[int], bytes]) -> Iterator[Entry]:
    """`read` returns fewer bytes than it is asked for only at the end. An empty stream has no entries."""
    long_names: dict[bytes, str] = {}
    block = read(tarfile.BLOCKSIZE)
    if not block:
        return
    while block != bytes(tarfile.BLOCKSIZE):
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        except tarfile.HeaderError as error:
            raise DamagedError(str(error)) from None
        is_name = header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
        if header.size < 0 or (is_name and header.size > _MAX_NAME_BYTES):
            raise DamagedError("a header has an impossible size")
        content = _exactly(read, header.size)
        if is_name:
            long_names[header.type] = os.fsdecode(b"".join(content).partition(b"\0")[0])
        else:
            name = long_names.pop(tarfile.GNUTYPE_LONGNAME, header.name)
            link = long_names.pop(tarfile.GNUTYPE_LONGLINK, header.linkname)
            kind = _KINDS.get(header.type, "other")
            yield Entry(name.rstrip("/"), kind, header.mode, header.mtime, header.size, link, content)
        for _ in content:
            pass
        read(-header.size % tarfile.BLOCKSIZE)
        block = read(tarfile.BLOCKSIZE)


def to_tar(entries: Iterable[Entry]) -> Iterator[bytes]:
    """Small files are gathered into large chunks, since each chunk costs a system call."""
    pending = bytearray()
    for entry in entries:
        header = tarfile.TarInfo(entry.name)
        header.type, header.linkname, header.size = _TAR_TYPES[entry.kind], entry.link, entry.size
        header.mode, header.mtime = entry.mode, max(int(entry.mtime), 0)
        pending += header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
        for chunk in entry.content:
            pending += chunk
            if len(pending) >= CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
        pending += bytes(-entry.size % tarfile.BLOCKSIZE)
        if len(pending) >= CHUNK_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def from_disk(path: str, parent: int | None = None, name: str = ".") -> Generator[Entry, None, None]:
    """Follows no link and blocks on no FIFO, even if the tree changes meanwhile. What vanishes is passed over."""
    try:
        about = os.stat(path, dir_fd=parent, follow_symlinks=False)
        if stat.S_ISLNK(about.st_mode):
            yield Entry(name, "link", 0o777, about.st_mtime, link=os.readlink(path, dir_fd=parent))
            return
        if not (stat.S_ISDIR(about.st_mode) or stat.S_ISREG(about.st_mode)):
            yield Entry(name, "other")
            return
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    except OSError as error:
        if error.errno not in _CHANGED_MEANWHILE:
            raise
        return
    try:
        yield from _opened(fd, name)
    finally:
        os.close(fd)


def _opened(fd: int, name: str) -> Iterator[Entry]:
    about = os.fstat(fd)
    mode = stat.S_IMODE(about.st_mode)
    if stat.S_ISREG(about.st_mode):
        content = _exactly(lambda size: os.read(fd, size), about.st_size)
        yield Entry(name, "file", mode, about.st_mtime, about.st_size, content=content)
    elif stat.S_ISDIR(about.st_mode):
        yield Entry(name, "directory", mode, about.st_mtime)
        with suppress(FileNotFoundError), os.scandir(fd) as children:
            for child in children:
                yield from from_disk(child.name, fd, f"{name}/{child.name}")


def _exactly(read: Callable[[int], bytes], size: int) -> Iterator[bytes]:
    while size:
        chunk = read(min(size, CHUNK_BYTES))
        if not chunk:
            raise DamagedError("a file ended early")
        size -= len(chunk)
        yield chunk
