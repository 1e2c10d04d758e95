"""When a namespace's quota can be trusted to count a new pod."""

from dataclasses import dataclass

# Kubernetes counts a quota afresh after each pod's end, and can miss a pod that is made at that very moment.
RECOUNT_SEC = 1.0
# In a busy namespace the counting never stops.
LONGEST_WAIT_SEC = 5.0


@dataclass(slots=True)
class QuotaRecount:
    has_refused: bool = False  # the operator cannot read quotas, so a refusal is the only sign of one
    _began: float = 0
    _ends: float = 0

    def pod_left(self, now: float) -> None:
        if now >= self._ends:
            self._began = now
        self._ends = now + RECOUNT_SEC

    def seconds_left(self, now: float) -> float:
        return max(0, min(self._ends, self._began + LONGEST_WAIT_SEC) - now) if self.has_refused else 0
