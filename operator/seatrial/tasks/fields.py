"""The kinds of value that task.toml and compose files share. Each function returns the value or raises FieldError."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from seatrial.protocol.errors import TrialError
from seatrial.protocol.names import BUILT_IMAGE_PREFIX
from seatrial.tasks.problems import ODD_SPACE, invalid, suggestion

SERVICE_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*")

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?b?|(b))?", re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class FieldError(ValueError):
    """Whoever catches it knows the file and the place. A check of a whole table adds the `key` within that."""

    def __init__(self, problem: str, key: str = "", refusal: Callable[[str, str], TrialError] = invalid) -> None:
        self.problem, self.key, self.refusal = problem, key, refusal

    def at(self, file: str, *keys: str) -> TrialError:
        return self.refusal(place(file, *keys, self.key), self.problem)


def dotted(*keys: str) -> str:
    return ".".join(filter(None, keys))


def place(file: str, *keys: str) -> str:
    return f"{file}: {dotted(*keys)}" if any(keys) else file


def wrong(value: Any, wanted: str, key: str = "") -> FieldError:
    pasted = f"; it has {ODD_SPACE[1]}" if isinstance(value, str) and re.search(ODD_SPACE[0], value) else ""
    return FieldError(f"{'a table' if isinstance(value, dict) else repr(value)[:80]} is not {wanted}{pasted}", key)


def not_one_of(value: Any, choices: Sequence[str]) -> FieldError:
    return wrong(value, f"one of {', '.join(choices)}{suggestion(str(value), list(choices))}")


def missing(key: str, others: Iterable[str]) -> FieldError:
    return FieldError(
        f"it is required{suggestion(key, list(others)).replace('did you mean', 'is it misspelt as')}", key
    )


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise wrong(value, "a string; put it in quotes")
    if "\0" in value:
        raise FieldError("it holds a NUL character; remove that")
    return value


def flag(value: Any) -> bool:
    if str(value).lower() not in _BOOLEANS:
        raise wrong(value, "true or false")
    return _BOOLEANS[str(value).lower()]


def number(value: Any, *, least: float = 0) -> float:
    try:
        parsed = float(value)
    except (TypeError, ValueError, OverflowError):
        raise wrong(value, "a number; write digits only, with no unit") from None
    if not math.isfinite(parsed) or parsed < least:
        raise wrong(value, "a finite number" + (f" of {least:g} or more" if math.isfinite(least) else ""))
    return parsed


def whole(value: Any) -> int:
    if not (parsed := number(value)).is_integer():
        raise wrong(value, "a whole number")
    return int(parsed)


def size(value: Any, *, bare_unit: int = 1) -> int:
    """In bytes. G, GB and GiB all mean 2**30, as they do to Docker."""
    parsed = _SIZE.fullmatch(str(value).strip()[:40])
    if parsed is None:
        raise wrong(value, 'a size such as "512M" or "2G"')
    unit = 1024 ** ("kmgt".index(parsed[2].lower()) + 1) if parsed[2] else 1 if parsed[3] else bare_unit
    return int(float(parsed[1]) * unit)


def user(value: Any) -> str | None:
    return str(value) if type(value) is int else text(value) or None


def image_name(value: Any) -> str | None:
    name = text(value).strip()
    if name and not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]+-]{0,511}", name, re.ASCII):
        raise wrong(value, "an image's name, such as ubuntu:24.04")
    # A plan writes `build:KEY` for the images that we build.
    return f"docker.io/library/{name}" if name.startswith(BUILT_IMAGE_PREFIX) and "/" not in name else name or None
