"""Directories as tar streams, written and read in constant memory."""

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO

from seatrial.store.files import CHUNK, Kind, LocalFiles, chunks, split_path
from seatrial.store.listing import Item

END = bytes(2 * tarfile.BLOCKSIZE)
_TYPES = {"file": tarfile.REGTYPE, "directory": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}


class ArchiveError(ValueError):
    pass


def header(name: str, kind: Kind, mode: int = 0o755, size: int = 0, target: str = "", mtime: float = 0) -> bytes:
    member = tarfile.TarInfo(name)
    member.type, member.mode, member.size, member.linkname, member.mtime = _TYPES[kind], mode, size, target, int(mtime)
    return member.tobuf(encoding="utf-8")


def padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE


def content(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Exactly what the header promised, even if the file has grown or shrunk since."""
    left = padded(size)
    for chunk in chunks(file, size):
        left -= len(chunk)
        yield chunk
    while left:
        yield (zeros := bytes(min(left, CHUNK)))
        left -= len(zeros)


def pack_directory(files: LocalFiles, path: str) -> Iterator[bytes]:
    for entry in files.walk(path):
        source = f"{path or '.'}/{entry.name}"
        with suppress(FileNotFoundError):  # a running trial renames files
            if entry.kind == "file":
                yield from _pack_file(files, source, entry.name)
            else:
                target = files.link_target(source) if entry.kind == "link" else ""
                yield header(entry.name, entry.kind, target=target)
    yield END


def pack_files(files: LocalFiles, paths: Iterable[str]) -> Iterator[bytes]:
    for path in paths:
        with suppress(FileNotFoundError):
            yield from _pack_file(files, path, path)
    yield END


def _pack_file(files: LocalFiles, path: str, name: str) -> Iterator[bytes]:
    with files.open(path) as file:
        found = os.fstat(file.fileno())
        yield header(name, "file", found.st_mode & 0o777, found.st_size, mtime=found.st_mtime)
        yield from content(file, found.st_size)


def members(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    try:
        with tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as tar:
            while member := tar.next():
                yield member, tar.extractfile(member) if member.isreg() else None
                tar.members.clear()  # type: ignore[attr-defined]
    except tarfile.TarError as error:
        raise ArchiveError(f"the archive is damaged: {error}") from None


def unpack(stream: IO[bytes], destination: Path, *, any_link: bool) -> Iterator[Item]:
    """Fills an empty directory, and yields what it made. Nothing is written through a link.

    Without `any_link`, a link that could lead out of the directory becomes a file that holds its target.
    """
    directories = {""}
    for member, data in members(stream):
        try:
            name = "/".join(split_path(member.name))
        except FileNotFoundError:
            raise ArchiveError(f"{member.name!r} leads out of the archive") from None
        if not name or name.rpartition("/")[0] not in directories:
            raise ArchiveError(f"{member.name!r} is not in a directory of the archive")
        path = destination / name
        if member.isdir():
            path.mkdir()
            directories.add(name)
            yield Item(name, "directory", 0o755, "")
        elif member.issym():
            if any_link or _stays_inside(name, member.linkname):
                path.symlink_to(member.linkname)
            else:
                with path.open("xb") as file:
                    file.write(os.fsencode(member.linkname))
            yield Item(name, "link", 0o755, member.linkname)
        elif data:
            yield Item(name, "file", member.mode & 0o777, _write(data, path, member))
        else:
            raise ArchiveError(f"{member.name!r} is not a file, directory or symbolic link")


def _write(data: IO[bytes], path: Path, member: tarfile.TarInfo) -> str:
    digest = hashlib.sha256()
    with path.open("xb") as file:
        try:
            while chunk := data.read(CHUNK):
                digest.update(chunk)
                file.write(chunk)
        except tarfile.TarError:
            raise ArchiveError(f"the archive ends within {member.name!r}") from None
        os.fchmod(file.fileno(), member.mode & 0o777 | 0o400)
    if member.mtime:
        os.utime(path, (member.mtime, member.mtime))
    return digest.hexdigest()


def _stays_inside(name: str, target: str) -> bool:
    """A `..` after any other part could undo a link rather than a directory, so only leading ones are counted on."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return bool(target) and target[0] != "/" and parts[:ups] == [".."] * ups and ups <= name.count("/")
