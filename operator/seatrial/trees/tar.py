"""Entries to and from GNU tar streams, in constant memory.

tarfile reads and writes the headers. Its own stream reader is not used, as it keeps every member in memory and
believes any length that a header claims for a name.
"""

import os
import tarfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from seatrial.trees.entries import CHUNK_BYTES, DamagedError, Entry, Kind, read_exactly

_MAX_NAME_BYTES = 8192
_END = bytes(2 * tarfile.BLOCKSIZE)
_TAR_TYPES: dict[Kind, bytes] = {
    "directory": tarfile.DIRTYPE,
    "file": tarfile.REGTYPE,
    "link": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
}
_KINDS = {code: kind for kind, code in _TAR_TYPES.items()}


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
            raise DamagedError(f"the archive is damaged: {error}") from None
        if header.type == tarfile.XHDTYPE:  # passing over it would cut the next name short
            raise DamagedError("the archive is in pax format: use the same release of the client and the operator")
        is_name = header.type in (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
        if header.size < 0 or (is_name and header.size > _MAX_NAME_BYTES):
            raise DamagedError("a header has an impossible size")
        content = read_exactly(read, header.size)
        if is_name:
            long_names[header.type] = os.fsdecode(b"".join(content).partition(b"\0")[0])
        else:
            name = long_names.pop(tarfile.GNUTYPE_LONGNAME, header.name)
            link = long_names.pop(tarfile.GNUTYPE_LONGLINK, header.linkname)
            kind = _KINDS.get(header.type, "other")
            yield Entry(name.rstrip("/"), kind, header.size, header.mtime, header.mode, link, content)
        for _ in content:
            pass
        read(-header.size % tarfile.BLOCKSIZE)
        block = read(tarfile.BLOCKSIZE)


def to_tar(entries: Iterable[Entry], uid: int = 0, gid: int = 0) -> Iterator[bytes]:
    """Small files are gathered into large chunks, since each chunk costs a system call."""
    pending = bytearray()
    for entry in entries:
        for chunk in chain([_header(entry, uid, gid)], entry.content, [bytes(-entry.size % tarfile.BLOCKSIZE)]):
            pending += chunk
            if len(pending) >= CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending) + _END


def tar_size(entries: Iterable[Entry]) -> int:
    return sum(len(_header(entry)) + entry.size + -entry.size % tarfile.BLOCKSIZE for entry in entries) + len(_END)


def _header(entry: Entry, uid: int = 0, gid: int = 0) -> bytes:
    header = tarfile.TarInfo(entry.name)
    header.type, header.linkname, header.size = _TAR_TYPES[entry.kind], entry.link, entry.size
    header.mode, header.mtime = entry.mode, max(int(entry.mtime), 0)
    header.uid, header.gid = uid, gid
    return header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
