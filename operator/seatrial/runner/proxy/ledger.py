"""Adds up a trial's tokens and cost, and says when a budget is spent."""

from seatrial.protocol.order import TrialLimits
from seatrial.protocol.result import Usage
from seatrial.runner.proxy.pricing import Bill


class Ledger:
    def __init__(self, limits: TrialLimits, spent: Usage | None) -> None:
        self._limits = limits
        self.usage = spent or Usage(cost_usd=0.0)
        self.job_limit: str | None = None
        # What counts against the budget, which includes estimates for calls that the server gave no count for.
        self._tokens = self.usage.tokens
        self._dollars = self.usage.cost_usd or 0.0

    def add(self, bill: Bill) -> None:
        self._tokens += bill.budget_tokens
        self._dollars += bill.budget_usd
        self.usage += Usage(bill.tokens.input, bill.tokens.cached, bill.tokens.output, bill.cost)

    def exhausted(self) -> str | None:
        """Why no further call may start."""
        tokens, dollars = self._limits["budget_tokens"], self._limits["budget_usd"]
        if tokens is not None and self._tokens >= tokens:
            return f"the trial's budget of {tokens} tokens is spent ({self._tokens} used)"
        if dollars is not None and self._dollars >= dollars:
            return f"the trial's budget of ${dollars:g} is spent (${self._dollars:.4f} used)"
        return self.job_limit
