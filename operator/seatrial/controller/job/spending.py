"""What a job has spent on models."""

from dataclasses import astuple, dataclass, field, replace

from seatrial.api.evaljob import Allowance
from seatrial.api.trial import TrialStatus
from seatrial.protocol.result import Usage


def own_usage(status: TrialStatus) -> Usage | None:
    """A trial that grades another's work shows that agent's usage, which the job has counted already."""
    return status.judge_usage if status.regrade_of else status.usage


@dataclass(slots=True)
class UsageTally:
    known: Usage = field(default_factory=lambda: Usage(cost_usd=0))  # with unknown costs as 0
    unpriced: int = 0

    def add(self, usage: Usage | None, sign: int = 1) -> None:
        if usage:
            self.known += usage.priced if sign > 0 else -usage.priced
            self.unpriced += sign * (usage.cost_usd is None)

    def at_least(self, recorded: Usage) -> None:
        """The job's own record also covers the Trials that edits have removed."""
        self.known = Usage(
            *(max(own, other or 0) for own, other in zip(astuple(self.known), astuple(recorded), strict=True))
        )
        self.unpriced += recorded.cost_usd is None

    def usage(self) -> Usage | None:
        if not self.known.tokens:
            return None
        return replace(self.known, cost_usd=None if self.unpriced else round(self.known.cost_usd or 0, 8))


@dataclass(slots=True)
class Spending(UsageTally):
    judge: UsageTally = field(default_factory=UsageTally)  # its part of the whole
    uncounted: UsageTally = field(default_factory=UsageTally)  # estimates, which only the budget is charged

    def count(self, status: TrialStatus, sign: int = 1) -> None:
        """Adds a trial's spending over all its runs, or takes it off again."""
        self.count_last_run(status, sign)
        for usage in status.uncounted_usage.values():
            self.uncounted.add(usage, sign)
        for record in status.retries:
            self.add(record.usage, sign)
            self.judge.add(record.usage if record.role == "verifier" else None, sign)

    def count_last_run(self, status: TrialStatus, sign: int) -> None:
        self.add(own_usage(status), sign)
        self.judge.add(status.judge_usage, sign)

    def exhausts(self, budget: Allowance) -> str | None:
        charged = self.known + self.uncounted.known
        tokens, dollars = charged.tokens, charged.cost_usd or 0
        if budget.tokens is not None and tokens >= budget.tokens:
            return f"The job has spent {tokens} tokens of its budget of {budget.tokens}."
        if budget.usd is not None and dollars >= budget.usd:
            return f"The job has spent ${dollars:.4f} of its budget of ${budget.usd:g}."
        return None
