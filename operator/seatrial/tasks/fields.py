"""Typed access to a table of task.toml or a compose file, with errors that name the file and the key."""

import math
import re
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from seatrial.protocol.errors import TrialError
from seatrial.tasks.problems import invalid, suggestion, unsupported

Choice = TypeVar("Choice", bound=str)

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?b?|(b))?", re.IGNORECASE)
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Table:
    """Remembers which keys were asked for, so that the others can be reported."""

    def __init__(self, file: str, values: dict[str, Any], path: str = "") -> None:
        self.file = file
        self.values = values
        self.path = path
        self.known: list[str] = []
        self.children: list[Self] = []

    def where(self, key: str = "") -> str:
        name = self._name(key)
        return f"{self.file}: {name}" if name else self.file

    def invalid(self, key: str, problem: str) -> TrialError:
        return invalid(self.where(key), problem)

    def unsupported(self, key: str, problem: str) -> TrialError:
        return unsupported(self.where(key), problem)

    def wrong(self, key: str, wanted: str) -> TrialError:
        return self.invalid(key, f"{_shown(self.values.get(key))} is not {wanted}")

    def get(self, key: str) -> Any:
        self.known.append(key)
        return self.values.get(key)

    def unknown(self) -> list[tuple[Self, str]]:
        """In this table and every one that was opened from it."""
        own = [(self, key) for key in self.values if key not in self.known]
        return own + [found for child in self.children for found in child.unknown()]

    def text(self, key: str) -> str | None:
        value = self.get(key)
        if value is not None and not isinstance(value, str):
            raise self.wrong(key, "a string; put it in quotes")
        if value and "\0" in value:
            raise self.invalid(key, "it holds a NUL character; remove that")
        return value

    def required(self, key: str) -> str:
        value = self.text(key)
        if not value:
            spelt = suggestion(key, [each for each in self.values if each not in self.known])
            raise self.invalid(key, f"it is required{spelt.replace('did you mean', 'is it misspelt as')}")
        return value

    def choice(self, key: str, choices: Sequence[Choice]) -> Choice | None:
        value = self.text(key)
        if value is not None and value not in choices:
            raise self.wrong(key, f"one of {', '.join(choices)}{suggestion(value, list(choices))}")
        return next((choice for choice in choices if choice == value), None)

    def flag(self, key: str) -> bool | None:
        value = self.get(key)
        if value is not None and str(value).lower() not in _BOOLEANS:
            raise self.wrong(key, "true or false")
        return None if value is None else _BOOLEANS[str(value).lower()]

    def number(self, key: str, least: float = 0) -> float | None:
        value = self.get(key)
        if value is None:
            return None
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            raise self.wrong(key, "a number; write digits only, with no unit") from None
        if not math.isfinite(number) or number < least:
            raise self.wrong(key, "a finite number" + (f" of {least:g} or more" if math.isfinite(least) else ""))
        return number

    def whole(self, key: str) -> int | None:
        number = self.number(key)
        if number is not None and not number.is_integer():
            raise self.wrong(key, "a whole number")
        return None if number is None else int(number)

    def size(self, key: str, bare_unit: int) -> int | None:
        """In bytes. G, GB and GiB all mean 2**30, as they do to Docker."""
        value = self.get(key)
        if value is None:
            return None
        parsed = _SIZE.fullmatch(str(value).strip()[:40])
        if parsed is None:
            raise self.wrong(key, 'a size such as "512M" or "2G"')
        unit = 1024 ** ("kmgt".index(parsed[2].lower()) + 1) if parsed[2] else 1 if parsed[3] else bare_unit
        return int(float(parsed[1]) * unit)

    def user(self, key: str) -> str | None:
        value = self.values.get(key)
        return (str(self.get(key)) if type(value) is int else self.text(key)) or None

    def items(self, key: str) -> list[Any]:
        value = self.get(key)
        if value is not None and not isinstance(value, list):
            mend = f"write its header as [[{self._name(key)}]]" if isinstance(value, dict) else "put it in [brackets]"
            raise self.wrong(key, f"a list; {mend}")
        return value or []

    def texts(self, key: str) -> list[str]:
        values = self.items(key)
        if not all(isinstance(value, str) for value in values):
            raise self.wrong(key, "a list of strings; put each item in quotes")
        return values

    def table(self, key: str) -> Self:
        """An empty one, if the key is absent."""
        return self.child(key, self.get(key))

    def tables(self, key: str, short_for: str | None = None) -> list[Self]:
        """A string in the list is short for a table that sets only `short_for`."""
        return [
            self.child(f"{key}[{index}]", {short_for: item} if short_for and isinstance(item, str) else item)
            for index, item in enumerate(self.items(key))
        ]

    def child(self, key: str, values: Any) -> Self:
        if values is not None and not isinstance(values, dict):
            raise self.invalid(key, f"{_shown(values)} is not a table of keys and values")
        self.children.append(type(self)(self.file, values or {}, self._name(key)))
        return self.children[-1]

    def text_map(self, key: str) -> dict[str, str]:
        table = self.table(key)
        return {name: table.text(name) or "" for name in table.values}

    def env(self, key: str) -> dict[str, str]:
        variables = self.text_map(key)
        for name in variables:
            if not name or "=" in name or "\0" in name:
                raise self.invalid(key, f"{name!r} cannot be a variable's name")
        return variables

    def _name(self, key: str) -> str:
        return ".".join(filter(None, (self.path, key)))


def _shown(value: Any) -> str:
    return "a table" if isinstance(value, dict) else repr(value)[:80]
