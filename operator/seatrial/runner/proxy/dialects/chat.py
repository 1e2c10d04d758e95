"""OpenAI's Chat Completions API."""

from collections import defaultdict
from collections.abc import Iterator

from seatrial.runner.proxy.dialects.base import (
    OpenAiDialect,
    Reply,
    ReplyToolCall,
    RequestPart,
    is_error,
    message_parts,
    text_of,
)
from seatrial.runner.proxy.untrusted_json import Json, count, mapping, mappings, string


class ChatCompletions(OpenAiDialect):
    path = "chat/completions"
    # Older servers know only the first limit, and OpenAI's reasoning models refuse it.
    probes = [
        {"messages": [{"role": "user", "content": "Say OK."}], limit: 16}
        for limit in ("max_tokens", "max_completion_tokens")
    ]
    usage_keys = "prompt_tokens", "completion_tokens"

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._options = mapping(request.get("stream_options"))
        self._client_wants_usage = self._options.get("include_usage") is True
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: defaultdict[int, list[Json]] = defaultdict(list)

    def asking_for_usage(self) -> Json | None:
        if self._client_wants_usage or not self.request.get("stream"):
            return None
        return self.request | {"stream_options": self._options | {"include_usage": True}}

    def request_parts(self) -> Iterator[RequestPart]:
        for message in mappings(self.request.get("messages")):
            if message.get("role") == "tool":
                yield RequestPart("tool", text_of(message.get("content")), string(message.get("tool_call_id")))
            yield from message_parts(message)

    def take_event(self, event: Json) -> bool:
        if is_error(event):
            self.error = event
        self._take(event, "delta")
        self.complete = self.complete or bool(self.stop_reason)
        return self._client_wants_usage or bool(event.get("choices")) or not event.get("usage")

    def take_end_mark(self) -> None:
        self.complete = True

    def take_whole(self, reply: Json) -> None:
        self._take(reply, "message")

    def _take(self, reply: Json, field: str) -> None:
        self.usage = mapping(reply.get("usage")) or self.usage
        self.service_tier = string(reply.get("service_tier")) or self.service_tier
        for choice in mappings(reply.get("choices")):
            if count(choice.get("index")) > 0:
                continue
            self.stop_reason = string(choice.get("finish_reason")) or self.stop_reason
            if (message := self._message(choice, field)) is None:
                continue
            self.has_content = True
            self._text.append(text_of(message.get("content")))
            self._reasoning.append(string(message.get("reasoning_content") or message.get("reasoning")))
            for position, piece in enumerate(mappings(message.get("tool_calls"))):
                self._calls[count(piece.get("index", position))].append(piece)

    def _message(self, choice: Json, field: str) -> Json | None:
        return mapping(choice.get(field)) or None

    def reply(self) -> Reply:
        calls = []
        for pieces in self._calls.values():
            functions = [mapping(piece.get("function")) for piece in pieces]
            arguments = "".join(string(function.get("arguments")) for function in functions)
            calls.append(ReplyToolCall(string(pieces[0].get("id")), string(functions[0].get("name")), arguments))
        return Reply("".join(self._text), "".join(self._reasoning), calls)
