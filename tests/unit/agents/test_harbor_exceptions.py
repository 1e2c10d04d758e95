import pytest

from seatrial.agents.harbor.exceptions import error_of


def raised(name, module="harbor.agents", base=Exception):
    return type(name, (base,), {"__module__": module})("failed")


def outcome(exception, has_route=False, was_answered=False):
    error = error_of(exception, has_route=has_route, was_answered=was_answered).error
    return error.type, error.blame


@pytest.mark.parametrize("exception", [RuntimeError(), KeyError("x"), raised("PlannerError")])
@pytest.mark.parametrize("route", [(False, False), (True, False), (True, True)])
def test_an_exception_of_the_agents_own_code_is_its_failure(exception, route):
    assert outcome(exception, *route) == (type(exception).__name__, "agent")


@pytest.mark.parametrize("exception", [raised("RateLimitError"), raised("OverloadedError", "anthropic._exceptions")])
def test_a_providers_exception_counts_unless_the_route_knows_better(exception):
    wrapped = raised("RetryError", "tenacity")
    wrapped.__cause__ = exception
    for each in (exception, wrapped):
        assert outcome(each) == (type(exception).__name__, "provider")
        assert outcome(each, has_route=True, was_answered=True) == ("NonZeroAgentExitCodeError", "agent")


def test_a_missing_key_is_the_users():
    assert outcome(raised("MissingModelCredentialError", base=ValueError)) == ("AgentAuthenticationError", "user")
