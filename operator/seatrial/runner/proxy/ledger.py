"""Adds up a trial's tokens and cost, and says when a budget is spent."""

from seatrial.protocol.order import Limits
from seatrial.protocol.report import Usage
from seatrial.runner.proxy.pricing import Bill


class Ledger:
    def __init__(self, limits: Limits, spent: Usage | None) -> None:
        self._limits = limits
        self.usage: Usage = spent or {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 0, "cost_usd": 0.0}
        self.job_limit: str | None = None
        # What counts against the budget, which includes estimates for calls that the server gave no count for.
        self._tokens = self.usage["input_tokens"] + self.usage["output_tokens"]
        self._dollars = self.usage["cost_usd"] or 0.0

    def add(self, bill: Bill) -> None:
        self._tokens += bill.budget_tokens
        self._dollars += bill.budget_usd
        before, tokens, cost = self.usage, bill.tokens, bill.cost
        # Replaced whole, since another thread reads it.
        self.usage = {
            "input_tokens": before["input_tokens"] + tokens.input,
            "cached_tokens": before["cached_tokens"] + tokens.cached,
            "output_tokens": before["output_tokens"] + tokens.output,
            "cost_usd": None if cost is None or before["cost_usd"] is None else round(before["cost_usd"] + cost, 10),
        }

    def exhausted(self) -> str | None:
        """Why no further call may start."""
        tokens, dollars = self._limits["budget_tokens"], self._limits["budget_usd"]
        if tokens is not None and self._tokens >= tokens:
            return f"the trial's budget of {tokens} tokens is spent ({self._tokens} used)"
        if dollars is not None and self._dollars >= dollars:
            return f"the trial's budget of ${dollars:g} is spent (${self._dollars:.4f} used)"
        return self.job_limit
