"""Counts tokens and their cost, and says when a budget is spent."""

from typing import NamedTuple

from seatrial.agents.prices import listed_prices, listed_surcharge
from seatrial.protocol.order import Limits, Prices
from seatrial.protocol.report import Usage

_HOUR_CACHE_FACTOR = 2


class Tokens(NamedTuple):
    input: int = 0  # those read from and written to the cache included
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0  # a part of `written`
    output: int = 0


def cost_of(tokens: Tokens, model: str, prices: Prices | None) -> float | None:
    if prices is None:
        return None
    plain = prices["input"]
    cached = plain if prices["cached"] is None else prices["cached"]
    written = plain if prices["cache_write"] is None else prices["cache_write"]
    listed = prices == listed_prices(model)
    reading = (
        max(0, tokens.input - tokens.cached - tokens.written) * plain
        + tokens.cached * cached
        + (tokens.written - tokens.written_for_an_hour) * written
        + tokens.written_for_an_hour * (plain * _HOUR_CACHE_FACTOR if listed else written)
    )
    writing = tokens.output * prices["output"]
    if listed and (surcharge := listed_surcharge(model)) and tokens.input > surcharge.above_tokens:
        reading, writing = reading * surcharge.input_factor, writing * surcharge.output_factor
    return (reading + writing) / 1e6


class Ledger:
    def __init__(self, limits: Limits, spent: Usage | None) -> None:
        self._limits = limits
        self.usage: Usage = spent or {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}
        self.job_limit: str | None = None
        # What counts against the budget, which includes estimates for calls that the server gave no count for.
        self._tokens = self.usage["input_tokens"] + self.usage["output_tokens"]
        self._dollars = self.usage["cost_usd"] or 0.0

    def add(self, tokens: Tokens, cost: float | None) -> None:
        self.add_estimate(tokens, cost)
        before = self.usage
        # Replaced whole, since another thread reads it.
        self.usage = {
            "input_tokens": before["input_tokens"] + tokens.input,
            "cached_tokens": before["cached_tokens"] + tokens.cached,
            "output_tokens": before["output_tokens"] + tokens.output,
            "cost_usd": None if cost is None or before["cost_usd"] is None else round(before["cost_usd"] + cost, 10),
        }

    def add_estimate(self, tokens: Tokens, cost: float | None) -> None:
        self._tokens += tokens.input + tokens.output
        self._dollars += cost or 0.0

    def lose_cost(self) -> None:
        self.add(Tokens(), None)

    def exhausted(self) -> str | None:
        """Why no further call may start."""
        tokens, dollars = self._limits["budget_tokens"], self._limits["budget_usd"]
        if tokens is not None and self._tokens >= tokens:
            return f"the trial's budget of {tokens} tokens is spent ({self._tokens} used)"
        if dollars is not None and self._dollars >= dollars:
            return f"the trial's budget of ${dollars:g} is spent (${self._dollars:.4f} used)"
        return self.job_limit
