"""What a job has spent on models."""

from dataclasses import dataclass

from seatrial.api.evaljob import Allowance
from seatrial.api.trial import TrialStatus
from seatrial.protocol.result import Usage


@dataclass(slots=True)
class Spending:
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    known_usd: float = 0
    unpriced: int = 0

    def count(self, status: TrialStatus, sign: int = 1) -> None:
        """Adds a trial's spending over all its tries, or takes it off again."""
        for usage in (status.usage, *(record.usage for record in status.retries)):
            if usage:
                self.input_tokens += sign * usage.input_tokens
                self.cached_tokens += sign * usage.cached_tokens
                self.output_tokens += sign * usage.output_tokens
                self.known_usd += sign * (usage.cost_usd or 0)
                self.unpriced += sign * (usage.cost_usd is None)

    def at_least(self, recorded: Usage) -> None:
        """The job's own record also covers the Trials that edits have removed."""
        self.input_tokens = max(self.input_tokens, recorded.input_tokens)
        self.cached_tokens = max(self.cached_tokens, recorded.cached_tokens)
        self.output_tokens = max(self.output_tokens, recorded.output_tokens)
        self.known_usd = max(self.known_usd, recorded.cost_usd or 0)
        self.unpriced += recorded.cost_usd is None

    def usage(self) -> Usage | None:
        if not (self.input_tokens or self.output_tokens):
            return None
        return Usage(
            input_tokens=self.input_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            cost_usd=None if self.unpriced else round(self.known_usd, 8),
        )

    def exhausts(self, budget: Allowance) -> str | None:
        tokens = self.input_tokens + self.output_tokens
        if budget.tokens is not None and tokens >= budget.tokens:
            return f"The job has spent {tokens} tokens of its budget of {budget.tokens}."
        if budget.usd is not None and self.known_usd >= budget.usd:
            return f"The job has spent ${self.known_usd:.4f} of its budget of ${budget.usd:g}."
        return None
