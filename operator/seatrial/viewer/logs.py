"""A file as pages of text. Reading one page costs the same however large the file is."""

import math
import re
from dataclasses import dataclass

from seatrial.results.text import terminal_output
from seatrial.store.files import FileReader

PAGE_BYTES = 64 * 1024
# How far a page may run on to finish its last line.
_OVERRUN = 4096
_WITHIN_A_CHARACTER = re.compile(rb"[\x80-\xbf]{0,3}")


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    binary: bool
    cut: bool = False


def page_count(size: int) -> int:
    return max(1, math.ceil((size - _OVERRUN) / PAGE_BYTES))


def read_page(files: FileReader, path: str, number: int, size: int) -> Excerpt:
    """Pages meet at the end of a line where one is near, and never within a character or a CRLF."""
    content = files.read(path, (number - 1) * PAGE_BYTES, PAGE_BYTES + _OVERRUN)
    start = _boundary(content, 0) if number > 1 else 0
    end = _boundary(content, PAGE_BYTES) if number < page_count(size) else len(content)
    return _excerpt(content[start:end])


def read_tail(files: FileReader, path: str, size: int, length: int) -> Excerpt:
    content = files.read(path, max(0, size - length), length)
    return _excerpt(content[_boundary(content, 0) :], cut=True) if size > length else _excerpt(content)


def _boundary(content: bytes, near: int) -> int:
    if (line_end := content.find(b"\n", near, near + _OVERRUN)) >= 0:
        return line_end + 1
    rest = _WITHIN_A_CHARACTER.match(content, near)
    return rest.end() if rest else near


def _excerpt(content: bytes, cut: bool = False) -> Excerpt:
    return Excerpt(terminal_output(content.decode("utf-8-sig", errors="replace")), b"\0" in content, cut)
