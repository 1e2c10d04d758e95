"""OpenAI's Embeddings API. Its calls are counted, and are no part of the conversation."""

from seatrial.runner.proxy.dialects.base import OpenAiDialect, Reply
from seatrial.runner.proxy.untrusted_json import Json, mapping, mappings


class Embeddings(OpenAiDialect):
    path = "embeddings"
    probes = [{"input": "OK"}]
    usage_keys = "prompt_tokens", "completion_tokens"
    is_conversation = False

    def take_event(self, event: Json) -> bool:
        return True

    def take_whole(self, reply: Json) -> None:
        self.usage = mapping(reply.get("usage"))
        self.has_content = bool(mappings(reply.get("data")))

    def reply(self) -> Reply:
        return Reply("", "", [])
