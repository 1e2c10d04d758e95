"""Names what went wrong in a call, from the provider's own answer."""

import enum
import json
import re
from typing import NamedTuple

from seatrial.runner.proxy.dialects.base import Json, mapping, parse_object, string


class Fault(enum.Enum):
    """Whose fault a failure is, or how to find that out."""

    PROVIDER = enum.auto()
    AGENT = enum.auto()
    # The provider's if a plain request of our own fails too.
    ASK = enum.auto()
    # As ASK, and also the provider's if the same request then succeeds, since the failure was a passing one.
    REPEAT = enum.auto()


class Failure(NamedTuple):
    kind: str
    message: str
    fault: Fault


_MESSAGE_CHARACTERS = 400
_TOO_LONG = r"prompt is too long|context.(length|window|limit)|maximum (model length|number of tokens)"
_AGAINST_POLICY = r"content.(policy|filter)|usage polic|invalid_prompt|_policy_violation|(bio|cyber)_policy"
_OUT_OF_CREDIT = r"insufficient_quota|credit balance|usage limit|billing"

# The first row whose statuses and pattern both match.
_CLASSES: list[tuple[range | tuple[int, ...], str, str, Fault]] = [
    ((429,), r"insufficient_quota|usage limit", "ApiUsageLimitError", Fault.PROVIDER),
    ((429,), "", "ApiRateLimitError", Fault.PROVIDER),
    ((503, 529), "", "ApiOverloadedError", Fault.PROVIDER),
    ((408, 502, 504), "", "ApiConnectionError", Fault.PROVIDER),
    (range(500, 600), "", "ApiInternalServerError", Fault.REPEAT),
    ((401,), "", "AgentAuthenticationError", Fault.ASK),
    ((402,), "", "ApiUsageLimitError", Fault.ASK),
    ((400, 403), _OUT_OF_CREDIT, "ApiUsageLimitError", Fault.ASK),
    ((403,), "", "PermissionDeniedError", Fault.ASK),
    ((404,), "model", "ModelNotFoundError", Fault.ASK),
    ((404,), "", "ApiProviderResourceNotFoundError", Fault.ASK),
    ((413,), "", "ContextWindowExceededError", Fault.AGENT),
    ((400, 422), _TOO_LONG, "ContextWindowExceededError", Fault.AGENT),
    ((400,), _AGAINST_POLICY, "ContentPolicyViolationError", Fault.AGENT),
    ((400,), r"model_not_found|(invalid|not a valid) model", "ModelNotFoundError", Fault.ASK),
    ((400,), r"api.key", "AgentAuthenticationError", Fault.ASK),
    (range(400, 500), "", "BadRequestError", Fault.ASK),
]

# An error inside a stream has no status, only a type or a code.
_STREAM_STATUSES = {
    r"rate.?limit|quota|\b429\b": 429,
    r"overload|slow_down|unavailable|\b(503|529)\b": 529,
    r"timeout|\b(408|502|504)\b": 504,
    r"authentication|invalid_api_key|\b401\b": 401,
    r"billing|\b402\b": 402,
    r"permission|\b403\b": 403,
    r"invalid|context_length|content_|_policy|image_|badrequest|\b400\b": 400,
}

_STOPS = {
    "refusal": "AgentSafetyRefusalError",
    "content_filter": "ContentPolicyViolationError",
    "max_tokens": "OutputTokenExceededError",
    "max_output_tokens": "OutputTokenExceededError",
    "length": "OutputTokenExceededError",
    "model_context_window_exceeded": "ContextWindowExceededError",
}
# Anthropic's, vLLM's, and vLLM's and OpenRouter's.
_PROVIDERS_STOPS = ("server_timeout", "abort", "error")


def of_status(status: int, body: str) -> Failure:
    return _classified(status, body, f"the model's server answered {status}")


def of_error_event(event: Json) -> Failure:
    error = mapping(event.get("error")) or event
    label = f"{error.get('type')} {error.get('code')}".lower()
    status = next((status for pattern, status in _STREAM_STATUSES.items() if re.search(pattern, label)), 500)
    return _classified(status, json.dumps(event), "the model's server ended its reply with an error")


def of_stop_reason(reason: str) -> Failure | None:
    """A reply that arrived whole can still be why the agent gives up."""
    if reason in _PROVIDERS_STOPS:
        return Failure("ApiConnectionClosedError", f"the model's server cut its reply short: {reason}", Fault.PROVIDER)
    kind = _STOPS.get(reason)
    return Failure(kind, f"the model stopped with the reason {reason}", Fault.AGENT) if kind else None


def _classified(status: int, body: str, what: str) -> Failure:
    document = parse_object(body) or {}
    detail = string(mapping(document.get("error")).get("message") or document.get("message")) or body
    message = f"{what}: {' '.join(detail[:_MESSAGE_CHARACTERS].split())}"
    for statuses, pattern, kind, fault in _CLASSES:
        if status in statuses and re.search(pattern, body, re.IGNORECASE):
            return Failure(kind, message, fault)
    return Failure("UnknownApiError", message, Fault.ASK)
