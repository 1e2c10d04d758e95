"""How two trials' artifacts differ."""

import difflib
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from seatrial.store.files import FileReader
from seatrial.trees.entries import Entry
from seatrial.viewer.trial_directory import ViewedTrial

MAX_TEXT_BYTES = 512 * 1024
MAX_LINES_SHOWN = 1000
# Files of equal size have to be read. Those that do not fit are named as not compared, and can be compared singly.
_BUDGET_BYTES = 32 * 1024**2
_BUDGET_FILES = 5000
# Matching lines takes more than linear time. A longer block is shown as replaced whole, which is still true.
_MAX_LINES_MATCHED = 2000
_CONTEXT = 3

State = Literal["added", "removed", "changed", "same", "not compared"]
Line = tuple[int, str] | None


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    state: State
    before: Entry | None
    after: Entry | None


@dataclass(frozen=True, slots=True)
class DiffRow:
    kind: Literal["same", "changed", "gap"]
    before: Line = None
    after: Line = None


class TrialPair:
    def __init__(self, files: FileReader, before: ViewedTrial, after: ViewedTrial) -> None:
        self._files = files
        self._trials = before, after

    def differences(self, only: str | None = None) -> list[Difference]:
        old, new = (trial.artifacts() for trial in self._trials)
        paths = [path for path in sorted(old.keys() | new.keys()) if only in (None, path)]
        states = {path: _by_listing(old.get(path), new.get(path)) for path in paths}
        unknown = [(path, old[path]) for path in paths if states[path] == "not compared"]
        if only and unknown and unknown[0][1].kind == "file":
            states[only] = _state([self._digest(trial.path(only)) for trial in self._trials])
        else:
            states |= self._by_content(unknown)
        return [Difference(path, states[path], old.get(path), new.get(path)) for path in paths]

    def rows(self, difference: Difference) -> list[DiffRow] | None:
        """None unless both sides are text of a size that can be shown."""
        sides = []
        for trial, entry in zip(self._trials, (difference.before, difference.after), strict=True):
            path = trial.path(difference.path)
            if entry and entry.kind == "link":
                sides.append([f"(a link to {self._files.link_target(path)})"])
                continue
            if entry and entry.size > MAX_TEXT_BYTES:
                return None
            content = self._files.read(path, 0, MAX_TEXT_BYTES) if entry else b""
            if b"\0" in content:
                return None
            sides.append(_lines(content))
        return list(itertools.islice(side_by_side(*sides), MAX_LINES_SHOWN + 1))

    def _by_content(self, unknown: Sequence[tuple[str, Entry]]) -> dict[str, State]:
        smallest = sorted(unknown, key=lambda found: found[1].size)[:_BUDGET_FILES]
        totals = itertools.accumulate(entry.size for _, entry in smallest)
        within_budget = [found for found, total in zip(smallest, totals, strict=True) if total <= _BUDGET_BYTES]
        wanted = [trial.path(path) for path, entry in within_budget if entry.kind == "file" for trial in self._trials]
        contents = self._files.read_many(wanted) if wanted else {}

        def content(path: str, entry: Entry) -> object:
            return contents.get(path) if entry.kind == "file" else self._files.link_target(path)

        return {
            path: _state([content(trial.path(path), entry) for trial in self._trials]) for path, entry in within_budget
        }

    def _digest(self, path: str) -> bytes:
        digest = hashlib.sha256()
        for chunk in self._files.stream(path):
            digest.update(chunk)
        return digest.digest()


def _by_listing(before: Entry | None, after: Entry | None) -> State:
    if before is None or after is None:
        return "added" if before is None else "removed"
    return "not compared" if (before.kind, before.size) == (after.kind, after.size) else "changed"


def _state(sides: Sequence[object]) -> State:
    return "not compared" if None in sides else "same" if sides[0] == sides[1] else "changed"


def _lines(content: bytes) -> list[str]:
    *lines, rest = content.decode(errors="backslashreplace").split("\n")
    return [*lines, f"{rest} (no line end)"] if rest else lines


def side_by_side(before: Sequence[str], after: Sequence[str]) -> Iterator[DiffRow]:
    def numbered(lines: Sequence[str], start: int, end: int) -> list[Line]:
        return [(index + 1, lines[index]) for index in range(start, end)]

    for same, old_start, old_end, new_start, new_end in _blocks(before, after):
        pairs = itertools.zip_longest(numbered(before, old_start, old_end), numbered(after, new_start, new_end))
        rows = [DiffRow("same" if same else "changed", old, new) for old, new in pairs]
        lead = _CONTEXT if old_start or new_start else 0
        trail = _CONTEXT if old_end < len(before) or new_end < len(after) else 0
        if same and len(rows) > lead + trail + 1:
            rows = [*rows[:lead], DiffRow("gap"), *rows[len(rows) - trail :]]
        yield from rows


def _blocks(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[bool, int, int, int, int]]:
    head = _shared(before, after)
    tail = _shared(before[head:][::-1], after[head:][::-1])
    old_end, new_end = len(before) - tail, len(after) - tail
    yield True, 0, head, 0, head
    if max(old_end, new_end) - head > _MAX_LINES_MATCHED:
        yield False, head, old_end, head, new_end
    else:
        for tag, i, j, k, m in difflib.SequenceMatcher(None, before[head:old_end], after[head:new_end]).get_opcodes():
            yield tag == "equal", head + i, head + j, head + k, head + m
    yield True, old_end, len(before), new_end, len(after)


def _shared(before: Sequence[str], after: Sequence[str]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False)))
