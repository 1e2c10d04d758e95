"""The agent that does nothing. A task that rewards it is broken."""

from seatrial.agents.base import AgentAdapter
from seatrial.protocol.plan import Step


class Nop(AgentAdapter):
    version = "1.0.0"

    def act(self, step: Step, instruction: str, timeout: float | None) -> None:
        pass
