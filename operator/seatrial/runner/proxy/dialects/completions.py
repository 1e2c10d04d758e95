"""OpenAI's older Completions API, which streams and counts as Chat Completions does."""

from collections.abc import Iterator

from seatrial.runner.proxy.dialects.base import RequestPart
from seatrial.runner.proxy.dialects.chat import ChatCompletions
from seatrial.runner.proxy.untrusted_json import Json


class Completions(ChatCompletions):
    path = "completions"
    probes = [{"prompt": "Say OK.", "max_tokens": 16}]

    def request_parts(self) -> Iterator[RequestPart]:
        prompt = self.request.get("prompt")
        prompts = prompt if isinstance(prompt, list) else [prompt]
        return (RequestPart("user", each) for each in prompts if isinstance(each, str))

    def _message(self, choice: Json, field: str) -> Json | None:
        return {"content": choice["text"]} if isinstance(choice.get("text"), str) else None
