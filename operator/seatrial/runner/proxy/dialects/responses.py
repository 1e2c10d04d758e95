"""OpenAI's Responses API."""

from collections.abc import Iterator

from seatrial.runner.proxy.dialects.base import (
    Dialect,
    Heard,
    Json,
    Said,
    ToolCall,
    heard_in,
    mapping,
    mappings,
    string,
    text_of,
)
from seatrial.runner.proxy.pricing import Charge


class Responses(Dialect):
    path = "responses"

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._items: list[Json] = []

    @staticmethod
    def greeting(model: str) -> Json:
        return {"model": model, "input": "Say OK.", "max_output_tokens": 16, "store": False}

    def heard(self) -> Iterator[Heard]:
        for source, field in (("system", "instructions"), ("user", "input")):
            if text := string(self.request.get(field)):
                yield Heard(source, text)
        for item in mappings(self.request.get("input")):
            if string(item.get("type")).endswith("_output"):
                yield Heard("tool", text_of(item.get("output")), string(item.get("call_id")))
            yield from heard_in(item)

    def take_event(self, event: Json) -> bool:
        match event.get("type"):
            case "response.output_item.done":
                self._items.append(mapping(event.get("item")))
            case "response.completed" | "response.incomplete" | "response.failed":
                self.take_whole(mapping(event.get("response")))
                self.complete = True
            case "error":
                self.error = event
        return True

    def take_whole(self, reply: Json) -> None:
        self._items = mappings(reply.get("output")) or self._items
        self.usage = mapping(reply.get("usage"))
        self.service_tier = string(reply.get("service_tier"))
        self.stop_reason = string(mapping(reply.get("incomplete_details")).get("reason"))
        if reply.get("error") or reply.get("status") == "failed":
            self.error = {"error": reply.get("error")}

    def said(self) -> Said:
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
                calls.append(ToolCall(call_id, string(item.get("name")) or kind, arguments))
        return Said("\n".join(text), "\n".join(reasoning), calls)

    def charges(self) -> list[Charge]:
        return self._openai_charges("input_tokens", "output_tokens")
