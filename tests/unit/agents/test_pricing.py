"""Replies in the shapes that the providers' own client libraries declare."""

import pytest

from seatrial.providers.prices import listed_prices
from seatrial.runner.proxy.dialects import ChatCompletions, Messages, Responses
from seatrial.runner.proxy.metering import price_call

SONNET, OPUS = "claude-sonnet-4-6", "claude-opus-5"
USED = {"input_tokens": 1000, "output_tokens": 100}


def priced(dialect, model, reply, prices=None):
    call = dialect({"model": model})
    call.take_whole(reply)
    return price_call(call.counted_usage(), [], {model: prices or listed_prices(model)})


def test_compaction_and_an_advisor_are_counted_at_their_own_prices():
    parts = [{"type": "compaction"}, {"type": "advisor_message", "model": OPUS}, {"type": "message"}]
    spent = priced(Messages, SONNET, {"usage": USED | {"iterations": [part | USED for part in parts]}})
    assert (spent.reported.input_tokens, spent.reported.output_tokens, spent.budgeted.tokens) == (3000, 300, 3300)
    assert spent.reported.cost_usd == pytest.approx(2 * 0.0045 + 0.0075)


@pytest.mark.parametrize(("mode", "factor"), [({}, 1), ({"speed": "fast"}, 2), ({"inference_geo": "us"}, 1.1)])
def test_anthropics_dearer_modes(mode, factor):
    assert priced(Messages, OPUS, {"usage": USED | mode}).reported.cost_usd == pytest.approx(0.0075 * factor)


def test_a_tier_with_no_listed_price_has_no_cost_and_still_meets_the_budget():
    standard, priority = ({"usage": USED, "service_tier": tier} for tier in ("default", "priority"))
    assert priced(Responses, "gpt-5.4", standard).reported.cost_usd == pytest.approx(0.004)
    reported, budgeted = priced(Responses, "gpt-5.4", priority)
    assert (reported.cost_usd, budgeted.tokens, budgeted.cost_usd) == (None, 1100, pytest.approx(0.01))
    stated = {"input": 10, "cached": None, "cache_write": None, "output": 10}
    assert priced(Responses, "gpt-5.4", priority, stated).reported.cost_usd == pytest.approx(0.011)


def test_reasoning_that_shows_only_in_the_total_is_output():
    usage = {"prompt_tokens": 20, "completion_tokens": 400, "total_tokens": 1000}
    assert priced(ChatCompletions, "m", {"usage": usage}).reported.output_tokens == 980
