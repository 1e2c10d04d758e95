"""Keeps Secrets' values out of the text that is stored or reported."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote

MARK = b"[REDACTED]"
# A shorter value, such as "true", is all over ordinary files.
SHORTEST = 6
_INNER_CREDENTIAL = re.compile(r"://[^/\s:]*:([^/\s]+)@|^(?:Bearer|Basic) (\S+)")

# Is told each secret that is taken out of a stream, and its offset there.
OnSecret = Callable[[int, bytes], None]


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        self.values = list(values)
        self.found: set[str] = set()  # the values that have been hidden somewhere
        self._value_of = {
            os.fsencode(form): value
            for value in self.values
            for part in _parts(value.strip())
            if len(part) >= SHORTEST
            for text in _quotings(part)
            for form in (text, json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
        }
        self.forms = forms = sorted(self._value_of, key=len, reverse=True)
        self.longest = len(self.forms[0]) if forms else 0
        self.pattern = re.compile(b"|".join(map(re.escape, self.forms))) if forms else None

    def hide(self, content: bytes) -> bytes:
        return self.pattern.sub(self.mark, content) if self.pattern else content

    def mark(self, match: re.Match[bytes]) -> bytes:
        self.found.add(self._value_of[match[0]])
        return MARK

    def hide_text(self, text: str) -> str:
        """The result is also valid Unicode, whatever bytes a file's name put into the text."""
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def hide_stream(self, chunks: Iterable[bytes], on_secret: OnSecret | None = None) -> Iterator[bytes]:
        stream = Redactor(self, on_secret)
        yield from map(stream.feed, chunks)
        yield stream.finish()


NO_SECRETS = Secrets([])


def _parts(value: str) -> list[str]:
    """Programs indent a value's lines, join them, and take the password out of a URL."""
    inner = [found[1] or found[2] for found in _INNER_CREDENTIAL.finditer(value)]
    return [value, re.sub(r"[ \t\n]+", " ", value), *map(str.strip, value.splitlines()), *inner, *map(unquote, inner)]


def _quotings(text: str) -> set[str]:
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")
    return {
        text,
        text.replace("'", "'\\''"),  # set -x
        text.replace("'", "'\"'\"'"),  # shlex.quote, and dash
        re.sub(r'["$`\\]', r"\\\g<0>", text),  # export -p
        re.sub(r"""[] !"$&'()*,;<>?[\\^`{|}]|^[#~]""", r"\\\g<0>", text),  # printf %q
        escaped.replace("'", "\\'"),  # $'...'
        escaped,  # Python's repr
        quote(os.fsencode(text), safe=""),
    }


class Redactor:
    """Holds back only as much of a stream as could be the start of a secret."""

    def __init__(self, secrets: Secrets, on_secret: OnSecret | None = None) -> None:
        self._secrets, self._on_secret = secrets, on_secret
        self._single_lines = not any(b"\n" in form for form in secrets.forms)
        self._held = b""
        self._offset = 0  # of what is held

    def feed(self, chunk: bytes) -> bytes:
        if self._secrets.pattern is None:
            return chunk
        text = self._held + chunk
        whole_lines = text.rfind(b"\n") + 1 if self._single_lines else 0
        return self._release(text, max(len(text) - self._secrets.longest + 1, whole_lines))

    def finish(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, text: bytes, safe_end: int) -> bytes:
        parts, done = [], 0
        if self._secrets.pattern and any(form in text for form in self._secrets.forms):
            for found in self._secrets.pattern.finditer(text):
                if found.start() >= safe_end:
                    break
                parts += [text[done : found.start()], self._secrets.mark(found)]
                done = found.end()
                if self._on_secret:
                    self._on_secret(self._offset + found.start(), found[0])
        self._held = text[max(done, safe_end) :]
        self._offset += max(done, safe_end)
        return b"".join([*parts, text[done:safe_end]])
