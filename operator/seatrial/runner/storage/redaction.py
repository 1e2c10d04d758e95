"""Keeps Secrets' values out of the text that is stored or reported."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator

MARK = b"[REDACTED]"
# A shorter value, such as "true", is all over ordinary files, which a separate verifier still has to grade.
SHORTEST = 6
_SNIFFED_BYTES = 8192


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        forms = {
            os.fsencode(form)
            for value in map(str.strip, values)
            if len(value) >= SHORTEST
            for form in (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
        }
        self.forms = sorted(forms, key=len, reverse=True)
        self.longest = len(self.forms[0]) if forms else 0
        self.pattern = re.compile(b"|".join(map(re.escape, self.forms))) if forms else None

    def hide(self, content: bytes) -> bytes:
        return self.pattern.sub(MARK, content) if self.pattern else content

    def hide_text(self, text: str) -> str:
        """The result is also valid Unicode, whatever bytes a file's name put into the text."""
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def hide_stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        stream = Redactor(self)
        yield from map(stream.feed, chunks)
        yield stream.finish()

    def hide_if_text(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """A file with a NUL near its start is data, which a verifier may have to grade, and passes unaltered."""
        rest = iter(chunks)
        first = next(rest, b"")
        whole = itertools.chain([first], rest)
        return whole if b"\0" in first[:_SNIFFED_BYTES] else self.hide_stream(whole)


class Redactor:
    """Holds back only as much of a stream as could be the start of a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._single_lines = not any(b"\n" in form for form in secrets.forms)
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        if self._secrets.pattern is None:
            return chunk
        text = self._held + chunk
        safe_end = max(len(text) - self._secrets.longest + 1, text.rfind(b"\n") + 1 if self._single_lines else 0)
        parts, done = [], 0
        if any(form in text for form in self._secrets.forms):
            for found in self._secrets.pattern.finditer(text):
                if found.start() >= safe_end:
                    break
                parts += [text[done : found.start()], MARK]
                done = found.end()
        self._held = text[max(done, safe_end) :]
        return b"".join([*parts, text[done:safe_end]])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._secrets.hide(held)
