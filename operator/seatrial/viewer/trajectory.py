"""An agent's trajectory (ATIF), reduced to what a page shows. The agent may have written any of it.

`harbor.atif` says whether a file keeps the format's rules. These types ask less, so one that breaks them is shown.
"""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from seatrial.results.text import terminal_output

MAX_BYTES = 64 * 1024**2
_MAX_TEXT = 20_000
_MAX_ITEMS = 50


class _ShownCall(msgspec.Struct):
    tool_call_id: str = ""
    function_name: str = ""
    arguments: Any = None


class _ShownResult(msgspec.Struct):
    source_call_id: str | None = None
    content: Any = None


class _ShownObservation(msgspec.Struct):
    results: list[_ShownResult] = []


class _ShownMetrics(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call with its result, or a result that answers no call."""

    name: str | None
    arguments: list[tuple[str, str]]
    result: str


class ShownStep(msgspec.Struct):
    step_id: int
    source: str
    message: Any = ""
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_ShownCall] | None = None
    observation: _ShownObservation | None = None
    metrics: _ShownMetrics | None = None

    @property
    def text(self) -> str:
        return _content(self.message)

    @property
    def reasoning(self) -> str:
        return _content(self.reasoning_content)

    @property
    def actions(self) -> list[Action]:
        results: dict[str | None, list[Any]] = {}
        for result in self.observation.results if self.observation else ():
            results.setdefault(result.source_call_id, []).append(result.content)
        calls = [(call, results.pop(call.tool_call_id, [])) for call in self.tool_calls or ()]
        actions = [
            Action(call.function_name, _arguments(call), _content(answer)) for call, answer in calls[:_MAX_ITEMS]
        ]
        if len(calls) > _MAX_ITEMS:
            actions.append(Action(None, [], f"[{len(calls) - _MAX_ITEMS:,} more calls are in trajectory.json]"))
        return [*actions, Action(None, [], _content(list(results.values())))] if results else actions


class _ShownTrajectory(msgspec.Struct):
    steps: list[ShownStep]


def parse(content: bytes) -> list[ShownStep]:
    """Raises ValueError, with the cause."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1024**2} MiB")
    try:
        # Unlike msgspec, json accepts the half of a surrogate pair that a program leaves when it cuts its output short.
        return msgspec.convert(json.loads(content), _ShownTrajectory).steps
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _arguments(call: _ShownCall) -> list[tuple[str, str]]:
    if isinstance(call.arguments, dict) and len(call.arguments) <= _MAX_ITEMS:
        return [(name[:200], _clipped(_literal(value))) for name, value in call.arguments.items()]
    return [("arguments", _clipped(_literal(call.arguments)))] if call.arguments else []


def _content(value: Any) -> str:
    """A string, or lists of strings and content parts."""
    texts, waiting = [], [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += reversed(part)
        elif part is not None:
            texts.append(_literal(part.get("text", part) if isinstance(part, dict) else part))
    return _clipped("\n".join(texts))


def _literal(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "[nested too deeply to show]"


def _clipped(text: str) -> str:
    more = len(text) - _MAX_TEXT
    return terminal_output(text[:_MAX_TEXT]) + (f"\n[{more:,} more characters are in trajectory.json]" * (more > 0))
