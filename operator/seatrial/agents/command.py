"""Any program as an agent."""

import json

from seatrial.agents.base import AgentAdapter, AgentContext
from seatrial.protocol.plan import Step


class CommandAgent(AgentAdapter):
    log_name = "command.txt"
    known_client = False

    def __init__(self, context: AgentContext) -> None:
        super().__init__(context)
        self.version = context.order["version"]
        self._task_env: dict[str, str] = {}

    def setup(self) -> None:
        """Tells the program what the task offers. Whether to use it is the program's choice."""
        if self.context.mcp_servers:
            self._task_env["SEATRIAL_MCP_SERVERS"] = json.dumps(self.context.mcp_servers)
        if skills := self.context.plan["skills_dir"]:
            self._task_env["SEATRIAL_SKILLS_DIR"] = skills
        if prior := self.prior_trajectory:
            self._task_env["SEATRIAL_PRIOR_TRAJECTORY"] = self.sandbox.share(prior, "prior-trajectory.json")

    def act(self, step: Step, instruction: str, timeout: float | None) -> None:
        order = self.context.order
        self.run_with_instruction(order["command"] + order["args"], self._task_env, instruction, timeout)
