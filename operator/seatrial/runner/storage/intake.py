"""The one way by which files from a task container reach the store. Every entry is taken to be hostile."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from seatrial.protocol.errors import ErrorType, TrialError, storing
from seatrial.runner.storage.redaction import Secrets
from seatrial.trees.entries import DamagedError, Entry, Kind, stays_within
from seatrial.trees.writing import create, remove

MAX_DEPTH = 128
MAX_PATH_BYTES = 3072
_MAX_NAME_BYTES = 255
_MAX_NOTED = 10
_RETRIES = 4

OpenTree = Callable[[], AbstractContextManager[Iterable[Entry]]]


class Intake:
    """One allowance of bytes and entries, shared by all the trees that it receives."""

    def __init__(self, secrets: Secrets, most_bytes: int, most_entries: int, setting: str) -> None:
        """`setting` is how the job's two limits begin: artifact or log."""
        self._secrets = secrets
        self._most_bytes, self._most_entries, self._setting = most_bytes, most_entries, setting
        self._redacted = secrets.hide_stream if setting == "log" else secrets.hide_if_text
        self._bytes = self._entries = 0
        self.dropped: list[str] = []

    def receive(self, entries: Iterable[Entry], source: str, target: Path, exclude: Sequence[str] = ()) -> Kind | None:
        """Writes the stream's root at `target`, and returns its kind. Raises DamagedError if the stream breaks off."""
        stream = iter(entries)
        root = next(stream, None)
        if root is None or root.kind not in ("file", "directory"):
            return None
        with storing():
            target.parent.mkdir(parents=True, exist_ok=True)
            self._write(root, source, str(target))
            if root.kind == "directory":
                self._fill(stream, source, str(target), exclude)
        return root.kind

    def take(self, opened: OpenTree, source: str, target: Path, exclude: Sequence[str] = ()) -> Kind | None:
        """As `receive`, for a tree in use. A file that shrinks meanwhile breaks the stream off, but seldom twice."""
        charged = self._bytes, self._entries
        for _ in range(_RETRIES):
            with suppress(DamagedError), opened() as entries:
                return self.receive(entries, source, target, exclude)
            self._bytes, self._entries = charged
            with storing():
                remove(target)
        with opened() as entries:
            return self.receive(entries, source, target, exclude)

    def _fill(self, entries: Iterable[Entry], source: str, target: str, exclude: Sequence[str]) -> None:
        # As tar's --exclude: a pattern may start after any slash, and its wildcards match slashes.
        patterns = [re.compile("(?s:.*/)?" + fnmatch.translate(pattern.rstrip("/"))) for pattern in exclude]
        # The directories that lead to the last entry. We made each, so nothing is ever written through a link.
        parents = ["."]
        for entry in entries:
            name = self._redacted_name(entry.name)
            parent, _, last = name.rpartition("/")
            if parent not in parents or last in ("", ".", "..") or any(each.match(entry.name) for each in patterns):
                continue
            del parents[parents.index(parent) + 1 :]
            origin = source.rstrip("/") + name[1:]
            if len(parents) > MAX_DEPTH or _too_long(name, MAX_PATH_BYTES) or _too_long(last, _MAX_NAME_BYTES):
                limits = f"{MAX_DEPTH} directories, {MAX_PATH_BYTES} bytes"
                raise TrialError(ErrorType.OUTPUT_LIMIT_EXCEEDED, f"{origin[:300]} is too deep or too long ({limits})")
            if safe := self._made_safe(entry, len(parents) - 1, target):
                self._write(safe, origin, target + name[1:])
                if entry.kind == "directory":
                    parents.append(name)
            else:
                self._charge(origin, 0)
                if len(self.dropped) < _MAX_NOTED:
                    self.dropped.append(origin)

    def _made_safe(self, entry: Entry, depth: int, target: str) -> Entry | None:
        if entry.kind == "link":
            link = self._redacted_name(entry.link)
            safe = stays_within(link, depth) and not _too_long(link, MAX_PATH_BYTES)
            return entry._replace(link=link) if safe else None
        if entry.kind == "hardlink":
            first = _stored_file(target, self._redacted_name(entry.link))
            # It is charged as a copy, which is what a separate verifier gets.
            return entry._replace(link=first, size=os.path.getsize(first)) if first else None
        return None if entry.kind == "other" else entry

    def _write(self, entry: Entry, origin: str, path: str) -> None:
        self._charge(origin, entry.size)
        if entry.kind == "hardlink" and entry.link == path:
            return
        mode = 0o755 if entry.kind == "directory" or entry.mode & 0o100 else 0o644  # whoever grades it can read it
        entry = entry._replace(mode=mode, content=self._redacted(entry.content))
        try:
            create(entry, path)
        except FileExistsError:
            is_directory = os.path.isdir(path) and not os.path.islink(path)
            if is_directory and entry.kind == "directory":
                return
            if is_directory:
                # Links already written may lead through it, and were judged by where it lies.
                raise DamagedError(f"{origin} is both a directory and something else") from None
            os.unlink(path)
            create(entry, path)

    def _charge(self, origin: str, size: int) -> None:
        self._bytes += size
        self._entries += 1
        if self._bytes > self._most_bytes:
            cap = f"{self._most_bytes >> 20} MiB (spec.limits.{self._setting}Mb)"
        elif self._entries > self._most_entries:
            cap = f"{self._most_entries} entries (spec.limits.{self._setting}Entries)"
        else:
            return
        raise TrialError(ErrorType.OUTPUT_LIMIT_EXCEEDED, f"{origin} passed the cap of {cap}")

    def _redacted_name(self, name: str) -> str:
        return os.fsdecode(self._secrets.hide(os.fsencode(name))) if self._secrets.pattern else name


def _too_long(name: str, most: int) -> bool:
    return len(os.fsencode(name)) > most


def _stored_file(target: str, name: str) -> str | None:
    if not name.startswith("./"):
        return None
    path = os.path.realpath(target) + name[1:]
    return target + name[1:] if os.path.isfile(path) and os.path.realpath(path) == path else None
