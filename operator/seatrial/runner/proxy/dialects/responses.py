"""OpenAI's Responses API."""

from collections.abc import Iterator

from seatrial.runner.proxy.dialects.base import (
    OpenAiDialect,
    Reply,
    ReplyToolCall,
    RequestPart,
    message_parts,
    text_of,
)
from seatrial.runner.proxy.untrusted_json import Json, mapping, mappings, string


class Responses(OpenAiDialect):
    path = "responses"
    probes = [{"input": "Say OK.", "max_output_tokens": 16, "store": False}]
    usage_keys = "input_tokens", "output_tokens"

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._items: list[Json] = []

    def request_parts(self) -> Iterator[RequestPart]:
        for source, field in (("system", "instructions"), ("user", "input")):
            if text := string(self.request.get(field)):
                yield RequestPart(source, text)
        for item in mappings(self.request.get("input")):
            if string(item.get("type")).endswith("_output"):
                yield RequestPart("tool", text_of(item.get("output")), string(item.get("call_id")))
            yield from message_parts(item)

    def take_event(self, event: Json) -> bool:
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(mapping(event.get("item")))
            case "response.output_text.delta":
                self.has_content = True
            case "response.completed" | "response.incomplete" | "response.failed":
                self.take_whole(mapping(event.get("response")))
                self.complete = True
            case "error":
                self.error = event
        return True

    def take_whole(self, reply: Json) -> None:
        self._items = mappings(reply.get("output")) or self._items
        self.usage = mapping(reply.get("usage"))
        self.has_content = self.has_content or bool(self._items)
        self.service_tier = string(reply.get("service_tier"))
        self.stop_reason = string(mapping(reply.get("incomplete_details")).get("reason"))
        if reply.get("error") or reply.get("status") == "failed":
            self.error = {"error": reply.get("error")}

    def reply(self) -> Reply:
        text, reasoning, calls = [], [], []
        for item in self._items:
            kind = string(item.get("type"))
            if kind == "message":
                text.append(text_of(item.get("content")))
            elif kind == "reasoning":
                reasoning.append(text_of(item.get("summary") or item.get("content")))
            elif kind.endswith("_call"):
                arguments = item.get("arguments") or item.get("input") or item.get("action") or item.get("operation")
                call_id = string(item.get("call_id") or item.get("id"))
                calls.append(ReplyToolCall(call_id, string(item.get("name")) or kind, arguments))
        return Reply("\n".join(text), "\n".join(reasoning), calls)
