"""OpenAI's Codex CLI."""

import json
from typing import Any

from seatrial.agents.base import AgentContext
from seatrial.agents.packaged import SESSIONS, PackagedAgent
from seatrial.protocol.plan import McpServer


class Codex(PackagedAgent):
    package = "@openai/codex"
    builds = {"static": "@openai/codex-linux-{processor}"}
    program = "vendor/*/[bc]*/codex"  # in bin/, or codex/ in older versions
    unused = ("voice",)
    options = {"reasoning_effort": ["--config=model_reasoning_effort={}"]}
    log_name = "codex.txt"

    def __init__(self, context: AgentContext) -> None:
        super().__init__(context)
        if any(server["transport"] == "sse" for server in context.mcp_servers):
            raise self.unsupported("an MCP server with the sse transport")

    def command(self, home: str, web_tools: bool) -> tuple[list[str], dict[str, str]]:
        provider = {"name": "seatrial", "base_url": self.model.base_url, "env_key": "OPENAI_API_KEY"}
        settings = {
            "model": self.model.model,
            "model_provider": "seatrial",
            "model_providers": {"seatrial": provider | {"wire_api": "responses"}},
            "mcp_servers": {server["name"]: _mcp_settings(server) for server in self.context.mcp_servers},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            # These fetch catalogues at start, or need a ChatGPT account.
            "features": {"plugins": False, "apps": False},
            **({} if web_tools else {"web_search": "disabled"}),
        }
        lines = [f"{key} = {_toml(value)}\n" for key, value in settings.items()]
        self.sandbox.write_file(f"{home}/config.toml", "".join(lines).encode())
        self.sandbox.run(["sh", "-c", 'mkdir -p "$1" && ln -s "$1" "$2/sessions"', "sh", SESSIONS, home])
        arguments = ["exec", "--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        return arguments, {"CODEX_HOME": home}


def _mcp_settings(server: McpServer) -> dict[str, Any]:
    if server["transport"] == "stdio":
        return {"command": server["command"], "args": server["args"]}
    return {"url": server["url"], "http_headers": server["headers"]}


def _toml(value: Any) -> str:
    """JSON's strings, booleans and arrays are TOML's too."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
