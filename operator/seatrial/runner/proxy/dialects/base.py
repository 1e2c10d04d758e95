"""What the proxy reads out of a call. Neither side's JSON is trusted to have the documented shape."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from seatrial.runner.proxy.pricing import Charge, Tokens

Json = dict[str, Any]

# The most that any listed model costs in OpenAI's other service tiers, as a multiple of its standard price.
_TIER_CEILINGS = {"flex": 1, "priority": 2.5, "ultrafast": 6}


class Heard(NamedTuple):
    """A part of a request that the model did not write."""

    source: str  # system, user or tool
    text: str
    call_id: str = ""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Any  # an object, or the text of one


class Said(NamedTuple):
    text: str
    reasoning: str
    calls: list[ToolCall]


class Dialect:
    """One call: its request, and its reply as that arrives."""

    path: ClassVar[str]

    def __init__(self, request: Json) -> None:
        self.request = request
        self.complete = False
        self.error: Json | None = None
        self.stop_reason = ""
        self.service_tier = ""
        self.usage: Json = {}

    @staticmethod
    def greeting(model: str) -> Json:
        """The smallest request that any working server answers."""
        raise NotImplementedError

    def heard(self) -> Iterator[Heard]:
        raise NotImplementedError

    def take_event(self, event: Json) -> bool:
        """Returns whether the client should get this event."""
        raise NotImplementedError

    def take_end_mark(self) -> None:
        """The stream said [DONE]."""

    def take_whole(self, reply: Json) -> None:
        raise NotImplementedError

    def said(self) -> Said:
        raise NotImplementedError

    def charges(self) -> list[Charge]:
        """What the server counted. Ask only if it gave any `usage`."""
        raise NotImplementedError

    def _openai_charges(self, read: str, wrote: str) -> list[Charge]:
        details, prompt = mapping(self.usage.get(f"{read}_details")), count(self.usage.get(read))
        tokens = Tokens(
            input=prompt,
            cached=count(details.get("cached_tokens")),
            written=count(details.get("cache_write_tokens")),
            # Some compatible servers count reasoning only in the total.
            output=max(count(self.usage.get(wrote)), count(self.usage.get("total_tokens")) - prompt),
        )
        kept_long = count(mapping(details.get("cache_write_tokens_details")).get("ttl_12h_tokens"))
        standard = self.service_tier in ("", "auto", "default") and not kept_long
        factor = 1 if standard else _TIER_CEILINGS.get(self.service_tier, _TIER_CEILINGS["priority"])
        return [Charge(self.request["model"], tokens, factor, factor_is_a_guess=not standard)]


def parse_object(text: str | bytes) -> Json | None:
    try:
        value = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def mappings(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def count(value: Any) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def texts(content: Any) -> list[str]:
    """A message's parts. One that is not text, such as an image, is named."""
    if isinstance(content, str):
        return [content]
    return [string(part.get("text", part.get("refusal", f"[{part.get('type')}]"))) for part in mappings(content)]


def text_of(content: Any) -> str:
    return "\n".join(texts(content))


def heard_in(message: Json) -> Iterator[Heard]:
    source = {"system": "system", "developer": "system", "user": "user"}.get(string(message.get("role")))
    if source:
        yield from (Heard(source, text) for text in texts(message.get("content")))
