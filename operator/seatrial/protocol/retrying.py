"""Whether an error earns another try. The operator and the runner, which repeats only grading, share the budgets."""

from dataclasses import dataclass

from seatrial.backoff import Backoff
from seatrial.protocol.errors import Blame, Error, Retrying
from seatrial.protocol.result import RetryRecord

_BACKOFF = Backoff(2, 60)


@dataclass(frozen=True)
class RetryBudget:
    infrastructure: int
    others: int
    include: list[str]
    exclude: list[str] | None  # None stands for those that another try would not mend
    infrastructure_spent: int = 0
    others_spent: int = 0

    def allows(self, error: Error) -> bool:
        if error.blame is Blame.AGENT:
            return False
        if error.kind.is_infrastructure:
            return self.infrastructure_spent < self.infrastructure
        excluded = error.kind.retrying is Retrying.ON_REQUEST if self.exclude is None else error.type in self.exclude
        return (not self.include or error.type in self.include) and not excluded and self.others_spent < self.others

    def after(self, retries: list[RetryRecord]) -> "RetryBudget":
        lost = sum(record.error.kind.is_infrastructure for record in retries)
        spent = self.infrastructure_spent + lost, self.others_spent + len(retries) - lost
        return RetryBudget(self.infrastructure, self.others, self.include, self.exclude, *spent)

    @property
    def pause_sec(self) -> float:
        """A provider that refused a moment ago needs time. A lost pod does not."""
        return _BACKOFF.pause(self.others_spent) if self.others_spent else 0
