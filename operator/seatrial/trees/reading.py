"""Reading a tree from disk. No link is followed and no FIFO blocks, even if the tree changes meanwhile."""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeVar

from seatrial.trees.entries import Entry, Kind, read_exactly

# What the kernel says when a path is gone, meets a link, or is no longer of the kind that it was.
ABSENT = {errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EINVAL, errno.ENXIO, errno.EAGAIN}
OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}
_T = TypeVar("_T")


class DiskItem(NamedTuple):
    name: str  # in the tree
    status: os.stat_result
    path: str  # relative to `parent`, which is open only until the next item is taken
    parent: int | None = None

    @property
    def kind(self) -> Kind:
        return _KINDS.get(stat.S_IFMT(self.status.st_mode), "other")

    def entry(self) -> Entry:
        """Without a file's content or a link's target."""
        kind, status = self.kind, self.status
        size = status.st_size if kind == "file" else 0
        return Entry(self.name, kind, size, status.st_mtime, stat.S_IMODE(status.st_mode))


def walk(
    path: str | os.PathLike[str],
    parent: int | None = None,
    *,
    prefix: str = "",
    include: Callable[[str], bool] = lambda name: True,
    recursive: bool = True,
    ordered: bool = False,
) -> Generator[DiskItem, None, None]:
    """What a directory holds, apart from what vanishes. Only `ordered` makes memory grow with a directory's size."""

    def children(fd: int, prefix: str) -> Generator[DiskItem, None, None]:
        try:
            with os.scandir(fd) as found:
                names = (child.name for child in found)
                for name in sorted(names) if ordered else names:
                    if include(prefix + name) and (status := _unless_absent(os.lstat, name, fd, prefix + name)):
                        yield DiskItem(prefix + name, status, name, fd)
        except FileNotFoundError:
            return
        finally:
            os.close(fd)

    levels = [children(_open_directory(path, dir_fd=parent), prefix)]
    try:
        while levels:
            if (item := next(levels[-1], None)) is None:
                levels.pop()
                continue
            yield item
            if recursive and item.kind == "directory":
                fd = _unless_absent(_open_directory, item.path, item.parent, item.name)
                levels += [] if fd is None else [children(fd, f"{item.name}/")]
    finally:
        for level in levels:
            level.close()


def read_items(items: Iterable[DiskItem], hard_links: bool = False) -> Generator[Entry, None, None]:
    """With their content. What has vanished, or become something else, is passed over."""
    first_names: dict[tuple[int, int], str] = {}
    for item in items:
        is_linked = hard_links and item.kind == "file" and item.status.st_nlink > 1
        first = first_names.setdefault((item.status.st_dev, item.status.st_ino), item.name) if is_linked else item.name
        if first != item.name:
            yield item.entry()._replace(kind="hardlink", size=0, link=first)
        elif item.kind == "link":
            if link := _unless_absent(os.readlink, item.path, item.parent, item.name):
                yield item.entry()._replace(link=link)
        elif item.kind != "file":
            yield item.entry()
        elif (fd := _unless_absent(_open, item.path, item.parent, item.name)) is not None:
            try:
                if stat.S_ISREG((now := os.fstat(fd)).st_mode):
                    content = read_exactly(partial(os.read, fd), now.st_size)
                    yield Entry(item.name, "file", now.st_size, now.st_mtime, stat.S_IMODE(now.st_mode), "", content)
            finally:
                os.close(fd)


def from_disk(
    path: str, parent: int | None = None, name: str = ".", *, hard_links: bool = False
) -> Generator[Entry, None, None]:
    """The file, link or directory at `path`, under `name`, and then what it holds. Nothing, if it is missing."""
    if not (status := _unless_absent(os.lstat, path, parent, path)):
        return
    yield from read_items([DiskItem(name, status, path, parent)])
    if stat.S_ISDIR(status.st_mode) and (fd := _unless_absent(_open_directory, path, parent, path)) is not None:
        try:
            with closing(walk(".", fd, prefix=f"{name}/")) as items:
                yield from read_items(items, hard_links)
        finally:
            os.close(fd)


_open = partial(os.open, flags=OPEN_FLAGS)
_open_directory = partial(os.open, flags=OPEN_FLAGS | os.O_DIRECTORY)


def _unless_absent(call: Callable[..., _T], path: str, parent: int | None, name: str) -> _T | None:
    try:
        return call(path, dir_fd=parent)
    except OSError as error:
        if error.errno in ABSENT:
            return None
        error.filename = name
        raise
