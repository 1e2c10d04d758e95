"""Answers GET /v1/models from the job's own list. Each answer has the fields of both protocols."""

from collections.abc import Collection

from seatrial.runner.proxy.untrusted_json import Json


def describe_model(name: str) -> Json:
    openai = {"object": "model", "created": 0, "owned_by": "seatrial"}
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name} | openai | anthropic


def list_models(names: Collection[str], main: str) -> Json:
    """Clients with no model set take the first."""
    data = [describe_model(name) for name in dict.fromkeys([main, *names])]
    return {"object": "list", "data": data, "has_more": False, "first_id": main, "last_id": data[-1]["id"]}
