"""`${NAME}` and `${NAME:-default}` in a task's variables."""

import re
from collections.abc import Mapping
from typing import Any

from seatrial.protocol.errors import ErrorType, TrialError

WHOLE = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>.*))?\}")
EMBEDDED = re.compile(r"\$\{(?P<name>[^}:]+)(?::-(?P<default>[^}]*))?\}")


def fill(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Only a value that is a template from end to end is one."""
    return {key: _value(found, variables) if (found := WHOLE.fullmatch(text)) else text for key, text in env.items()}


def fill_embedded(text: str, variables: Mapping[str, str]) -> str:
    return EMBEDDED.sub(lambda found: _value(found, variables), text)


def substitute(part: Any, values: Mapping[str, str]) -> Any:
    """Throughout a JSON value. A name that has no value stays as it is written."""
    if isinstance(part, dict):
        return {key: substitute(value, values) for key, value in part.items()}
    if isinstance(part, list):
        return [substitute(each, values) for each in part]
    return re.sub(r"\$\{(\w+)\}", lambda found: values.get(found[1], found[0]), part) if isinstance(part, str) else part


def _value(found: re.Match[str], variables: Mapping[str, str]) -> str:
    value: str | None = variables.get(found["name"], found["default"])
    if value is None:
        raise TrialError(ErrorType.INVALID_TASK, f"the task reads ${{{found['name']}}}: offer it in spec.variables")
    return value
