"""Anthropic's Messages API."""

from collections import defaultdict
from collections.abc import Iterator

from seatrial.runner.proxy.dialects.base import (
    Dialect,
    Heard,
    Json,
    Said,
    ToolCall,
    count,
    heard_in,
    mapping,
    mappings,
    string,
    text_of,
    texts,
)
from seatrial.runner.proxy.pricing import Charge, Tokens

_FAST_FACTOR = 2
_US_ONLY_FACTOR = 1.1


class Messages(Dialect):
    path = "messages"

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[int, list[str]] = defaultdict(list)

    @staticmethod
    def greeting(model: str) -> Json:
        return {"model": model, "max_tokens": 16, "messages": [{"role": "user", "content": "Say OK."}]}

    def heard(self) -> Iterator[Heard]:
        yield from (Heard("system", text) for text in texts(self.request.get("system")))
        for message in mappings(self.request.get("messages")):
            blocks = mappings(message.get("content"))
            for block in blocks:
                if block.get("type") == "tool_result":
                    yield Heard("tool", text_of(block.get("content")), string(block.get("tool_use_id")))
            rest = [block for block in blocks if block.get("type") != "tool_result"]
            yield from heard_in(message | {"content": rest} if blocks else message)

    def take_event(self, event: Json) -> bool:
        index, delta = count(event.get("index")), mapping(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self.usage = mapping(mapping(event.get("message")).get("usage"))
            case "content_block_start":
                self._blocks[index] = mapping(event.get("content_block"))
            case "content_block_delta":
                self._pieces[index] += [string(delta.get(key)) for key in ("text", "thinking", "partial_json")]
            case "message_delta":
                # These counts are totals, not increments.
                self.usage |= {key: value for key, value in mapping(event.get("usage")).items() if value}
                self.stop_reason = string(delta.get("stop_reason"))
            case "message_stop":
                self.complete = True
            case "error":
                self.error = event
        return True

    def take_whole(self, reply: Json) -> None:
        self._blocks = dict(enumerate(mappings(reply.get("content"))))
        self.usage = mapping(reply.get("usage"))
        self.stop_reason = string(reply.get("stop_reason"))

    def said(self) -> Said:
        words: dict[str, list[str]] = {"text": [], "thinking": []}
        calls = []
        for index, block in self._blocks.items():
            kind, streamed = string(block.get("type")), "".join(self._pieces[index])
            if kind in words:
                words[kind].append(string(block.get(kind)) + streamed)
            elif kind.endswith("tool_use"):
                arguments = streamed or block.get("input")
                calls.append(ToolCall(string(block.get("id")), string(block.get("name")), arguments))
        return Said("\n".join(words["text"]), "\n".join(words["thinking"]), calls)

    def charges(self) -> list[Charge]:
        """The top-level counts leave out compaction, and turns that another model took. `iterations` has them all."""
        speed = _FAST_FACTOR if self.usage.get("speed") == "fast" else 1
        place = _US_ONLY_FACTOR if self.usage.get("inference_geo") == "us" else 1
        return [
            Charge(string(usage.get("model")) or self.request["model"], _tokens(usage), speed * place)
            for usage in mappings(self.usage.get("iterations")) or [self.usage]
        ]


def _tokens(usage: Json) -> Tokens:
    cached = count(usage.get("cache_read_input_tokens"))
    written = count(usage.get("cache_creation_input_tokens"))
    for_an_hour = count(mapping(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Tokens(
        input=count(usage.get("input_tokens")) + cached + written,
        cached=cached,
        written=written,
        written_for_an_hour=min(written, for_an_hour),
        output=count(usage.get("output_tokens")),
    )
