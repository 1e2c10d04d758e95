import json

import pytest

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.proxy import failures, route
from tests.support.model_server import MISSING_MODEL

EXITED = TrialError(ErrorType.named("NonZeroAgentExitCodeError"), "exit 1")
TIMED_OUT = TrialError(ErrorType.named("AgentTimeoutError"), "too slow")


def blamed(made, prompts, own=EXITED, known_client=False):
    with made.proxied.phase(public=True) as phase:
        for prompt in prompts:
            made.ask(prompt, stream=True)
    error = made.proxied.blame(phase, own, known_client)
    return error and error.kind


@pytest.mark.parametrize("path", ["messages", "chat/completions", "responses"])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("429", "ApiRateLimitError"),
        ("529", "ApiOverloadedError"),
        ("stream-error", "ApiOverloadedError"),
        ("broken", "ApiConnectionClosedError"),
        ("500*1", "ApiInternalServerError"),
    ],
)
def test_the_providers_failures_are_never_the_agents(bench, path, fault, kind):
    assert blamed(bench(path), ["Hello", f"FAULT: {fault}"]) == kind
    assert not ErrorType.named(kind).is_agent_failure


@pytest.mark.parametrize("own", [None, TIMED_OUT])
@pytest.mark.parametrize("known_client", [False, True])
def test_an_agent_that_swallows_a_rate_limit_is_not_scored(bench, own, known_client):
    assert blamed(bench(), ["Hello", "FAULT: 429"], own, known_client) == "ApiRateLimitError"


def test_a_broken_stream_looks_broken_to_the_client(bench):
    made = bench()
    with made.proxied.phase(public=True):
        assert made.ask("FAULT: broken", stream=True) == (200, None)


def test_a_failure_that_the_agent_got_past_does_not_count(bench):
    assert blamed(bench(), ["FAULT: 429", "Hello"], None) is None
    assert blamed(bench(), ["FAULT: 429", "Hello"]) == EXITED.kind


def test_a_timeout_that_went_on_rate_limits_is_the_providers(bench):
    assert blamed(bench(), ["FAULT: 429"] * 10 + ["Hello"], TIMED_OUT) == "ApiRateLimitError"


@pytest.mark.parametrize("fault", ["400", "404", "500"])
@pytest.mark.parametrize(("earlier", "known_client"), [([], False), (["Hello"], False), (["Hello"], True)])
def test_an_agent_cannot_provoke_an_error(bench, fault, earlier, known_client):
    assert blamed(bench(), [*earlier, f"FAULT: {fault}"], known_client=known_client) == EXITED.kind


def test_a_known_client_that_the_server_never_accepts_is_an_error(bench):
    assert blamed(bench(), ["FAULT: 400"], known_client=True) == "BadRequestError"


def test_a_known_client_that_fails_before_any_answer_is_not_scored(bench):
    assert blamed(bench(), [], known_client=True) == "AgentSetupError"
    assert blamed(bench(), ["FAULT: long"], known_client=True) == "BadRequestError"
    assert blamed(bench(), [], known_client=False) == EXITED.kind


@pytest.mark.parametrize("prompts", [[], ["FAULT: 400"]])
def test_an_agent_cannot_earn_an_error_by_spoiling_its_next_step(bench, prompts):
    made = bench()
    assert blamed(made, ["Hello"], None, known_client=True) is None
    assert blamed(made, prompts, known_client=True) == EXITED.kind


def test_a_prompt_that_is_too_long_is_the_agents_failure(bench):
    assert blamed(bench(), ["Hello", "FAULT: long"]) == "ContextWindowExceededError"


def test_a_forfeit_stays_a_forfeit(bench):
    assert (
        blamed(bench(), ["FAULT: 429"], TrialError(ErrorType.named("SandboxExitedError"), "")) == "SandboxExitedError"
    )


@pytest.mark.parametrize("known_client", [False, True])
def test_a_wrong_key_or_model_is_named(bench, known_client):
    assert blamed(bench(key="sk-wrong-key"), ["Hello"], known_client=known_client) == "AgentAuthenticationError"
    assert blamed(bench(model=MISSING_MODEL), ["Hello"], known_client=known_client) == "ModelNotFoundError"


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ConnectionRefusedError(), "ApiConnectionError"),
        (TrialError(ErrorType.named("GatewayUnreachableError"), ""), None),
    ],
)
def test_a_server_that_cannot_be_reached_is_an_error(bench, error, kind):
    def tunnel(host, port):
        raise error

    assert blamed(bench(tunnel=tunnel), ["Hello"]) == (kind or error.kind)


@pytest.mark.parametrize(("earlier", "kind"), [(0, "ApiResponseStalledError"), (1, "AgentTimeoutError")])
def test_a_timeout_in_the_middle_of_a_call(bench, monkeypatch, earlier, kind):
    monkeypatch.setattr(route, "_GRACE_SECONDS", 0.01)
    made = bench()
    with made.proxied.phase(public=True) as phase:
        for _ in range(earlier):
            made.ask()
        with made.sending(made.request("FAULT: hang")):
            while len(made.server.calls) == earlier:
                pass
    assert made.proxied.blame(phase, TIMED_OUT, known_client=True).kind == kind


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "insufficient_quota"}, "ApiUsageLimitError"),
        (400, {"message": "Your credit balance is too low"}, "ApiUsageLimitError"),
        (400, {"code": "context_length_exceeded"}, "ContextWindowExceededError"),
        (400, {"message": "This model's maximum context length is 4096 tokens"}, "ContextWindowExceededError"),
        (400, {"message": "Prompt length of 9 is longer than the maximum model length"}, "ContextWindowExceededError"),
        (400, {"message": "API key not valid"}, "AgentAuthenticationError"),
        (403, {}, "PermissionDeniedError"),
        (404, {"message": "Not Found"}, "ApiProviderResourceNotFoundError"),
        (302, {}, "UnknownApiError"),
    ],
)
def test_answers_are_classed(status, error, kind):
    assert failures.of_status(status, json.dumps({"error": error})).kind == kind


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "timeout_error"}, "ApiConnectionError"),
        ({"type": "billing_error"}, "ApiUsageLimitError"),
        ({"type": "authentication_error"}, "AgentAuthenticationError"),
        ({"code": "server_error"}, "ApiInternalServerError"),
        ({"code": "bio_policy"}, "ContentPolicyViolationError"),
        ({"code": "misalignment_policy_violation"}, "ContentPolicyViolationError"),
        ({"code": "image_too_large"}, "BadRequestError"),
    ],
)
def test_errors_inside_a_stream_are_classed(error, kind):
    assert failures.of_error_event({"error": error}).kind == kind


@pytest.mark.parametrize("reason", ["server_timeout", "abort", "error"])
def test_a_reply_that_the_server_gave_up_on_is_its_fault(reason):
    assert failures.of_stop_reason(reason).attribution is failures.Attribution.PROVIDER


@pytest.mark.parametrize("path", ["messages", "chat/completions", "responses"])
@pytest.mark.parametrize("fault", ["empty", "error-body"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_200_with_no_reply_is_the_providers(bench, path, fault, stream):
    made = bench(path)
    with made.proxied.phase(public=True) as phase:
        assert [made.ask(prompt, stream=stream)[0] for prompt in ("Hello", f"FAULT: {fault}")] == [200, 200]
    assert made.proxied.blame(phase, EXITED, known_client=False).error.blame == "provider"


@pytest.mark.parametrize(
    "error",
    [
        {"type": "exceed_context_size_error", "code": 400, "message": "try increasing it"},
        {"code": 400, "message": "the request exceeds the available context size"},
        {"code": 400, "message": "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."},
        {"code": 400, "message": "The input (9 tokens) is longer than the model's context length (8 tokens)."},
        {"code": 400, "message": "Input prompt (9 tokens) is too long and exceeds limit of 8"},
    ],
)
def test_a_local_servers_full_context_is_known_wherever_it_stands(error):
    found = [
        failures.of_status(400, json.dumps({"error": error})),
        failures.of_error_event({"error": error}),
        failures.of_error_body({"object": "error"} | error),
    ]
    assert {each.kind for each in found} == {"ContextWindowExceededError"}


@pytest.mark.parametrize("refused", ["max_tokens", "max_completion_tokens"])
def test_the_chat_probe_has_a_token_limit_that_the_server_takes(bench, refused):
    made = bench("chat/completions")
    made.server.fault_of = lambda request: "400" if refused in request else None
    assert blamed(made, ["Hello", "FAULT: 400"]) == EXITED.kind
    assert {"max_tokens", "max_completion_tokens"} - {refused} < set(made.server.calls[-1]["fields"])


def test_an_api_that_the_model_lacks_earns_no_error_and_an_embedding_hides_none(bench):
    made = bench("chat/completions")
    for prompt, embedded, kind in (("Hello", "FAULT: 404", EXITED.kind), ("FAULT: 429", "Hi", "ApiRateLimitError")):
        with made.proxied.phase(public=True) as phase:
            made.ask(prompt)
            made.post({"model": "m", "input": embedded}, path="embeddings")
        assert made.proxied.blame(phase, EXITED, known_client=False).kind == kind


def test_a_timeout_on_a_server_that_has_stopped_answering_is_the_providers(bench, monkeypatch):
    monkeypatch.setattr(route, "_GRACE_SECONDS", 0.01)
    monkeypatch.setattr(route, "_PROBE_SECONDS", 0.1)
    made = bench()
    with made.proxied.phase(public=True) as phase:
        made.ask()
        made.server.fault_of = lambda _: "hang"
        with made.sending(made.request()):
            while len(made.server.calls) == 1:
                pass
    assert made.proxied.blame(phase, TIMED_OUT, known_client=True).kind == "ApiResponseStalledError"


def test_a_spent_budget_is_the_agents_unless_broken_replies_spent_it(bench):
    for prompt, blame in (("Hello", "agent"), ("FAULT: broken", "provider")):
        made = bench(limits={"budget_tokens": 1000})
        with made.proxied.phase(public=True) as phase:
            assert [made.ask(prompt, stream=True)[0] for _ in range(2)] == [200, 402]
        assert made.proxied.blame(phase, EXITED, known_client=True).error.blame == blame


def test_a_spent_budget_hides_no_forfeit_in_a_later_step(bench):
    made = bench(limits={"budget_tokens": 1000})
    assert blamed(made, ["Hello"], None, known_client=True) is None
    forfeit = TrialError(ErrorType.SANDBOX_EXITED, "")
    assert blamed(made, ["Hello"], forfeit, known_client=True) == forfeit.kind


@pytest.mark.parametrize("nothing", [{"n": 0}, {"messages": []}])
def test_an_agent_earns_no_error_by_asking_for_nothing(bench, nothing):
    made = bench("chat/completions")
    made.server.fault_of = lambda request: "empty" if nothing.items() <= request.items() else None
    with made.proxied.phase(public=True) as phase:
        assert "choices" not in made.ask(**nothing)[1]
    assert made.proxied.blame(phase, EXITED, known_client=False) is EXITED
