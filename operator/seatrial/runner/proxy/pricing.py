"""What one call cost."""

from collections.abc import Mapping
from typing import NamedTuple

from seatrial.protocol.order import TokenPrices
from seatrial.providers.prices import listed_prices, listed_surcharge, undated

_HOUR_CACHE_FACTOR = 2


class Tokens(NamedTuple):
    input: int = 0  # those read from and written to the cache included
    cached: int = 0
    written: int = 0
    written_for_an_hour: int = 0  # a part of `written`
    output: int = 0


class Charge(NamedTuple):
    model: str
    tokens: Tokens
    list_price_factor: float = 1
    factor_is_a_guess: bool = False  # good enough for a budget, but not to report


class Bill(NamedTuple):
    """The server's counts and their cost, and what a budget is charged, which includes estimates."""

    tokens: Tokens = Tokens()
    cost: float | None = None
    budget_tokens: int = 0
    budget_usd: float = 0.0


def bill(counted: list[Charge], estimated: list[Charge], prices: Mapping[str, TokenPrices | None]) -> Bill:
    costs = [_cost(charge, prices, may_guess=False) for charge in counted]
    every = counted + estimated
    return Bill(
        tokens=Tokens(*map(sum, zip(*(charge.tokens for charge in counted), strict=True))),
        cost=None if None in costs else sum(filter(None, costs)),
        budget_tokens=sum(charge.tokens.input + charge.tokens.output for charge in every),
        budget_usd=sum(_cost(charge, prices, may_guess=True) or 0.0 for charge in every),
    )


def _cost(charge: Charge, by_model: Mapping[str, TokenPrices | None], may_guess: bool) -> float | None:
    """TokenPrices that the job states are taken as they are. Surcharges and tiers go with the list's."""
    model, tokens = charge.model, charge.tokens
    prices = by_model.get(model) or by_model.get(undated(model)) or listed_prices(model)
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
    if listed and charge.factor_is_a_guess and not may_guess:
        return None
    return (reading + writing) * (charge.list_price_factor if listed else 1) / 1e6
