"""The agents. Every trial imports this package, so it loads only the one module that the trial needs."""

from importlib import import_module

from seatrial.agents.base import Agent, AgentContext

__all__ = ["Agent", "AgentContext", "agent_class", "load"]

BUILT_IN = {
    "oracle": "oracle:Oracle",
    "nop": "nop:Nop",
    "command": "command:Command",
    "claude-code": "claude_code:ClaudeCode",
    "codex": "codex:Codex",
}
_EVERY_OTHER = "harbor.agent:HarborAgent"


def agent_class(kind: str) -> type[Agent]:
    module, _, name = BUILT_IN.get(kind, _EVERY_OTHER).partition(":")
    found: type[Agent] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def load(context: AgentContext) -> Agent:
    """Raises TrialError if the agent cannot take this task. It runs nothing in the sandbox."""
    return agent_class(context.order["type"])(context)
