"""The small tables of task.toml: artifacts, hooks, health checks and MCP servers."""

import re
from pathlib import PurePosixPath
from typing import Literal

from seatrial.protocol.names import MAIN_SERVICE
from seatrial.protocol.plan import Artifact, Healthcheck, Hook, McpServer
from seatrial.protocol.templates import EMBEDDED
from seatrial.tasks.fields import Table

SERVICE_NAME = re.compile(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*")

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CREDENTIAL_HEADER = re.compile(r"key|secret|token(?!s)|password|credential|auth|cookie", re.IGNORECASE)
_NO_CREDENTIAL = re.compile(r"\s*(?:\w+\s+)?(?:\$\{\w+(?::-)?\})+\s*|\s*")
_TRANSPORTS: dict[str, Literal["stdio", "sse", "streamable-http"]] = {
    "stdio": "stdio",
    "sse": "sse",
    "streamable-http": "streamable-http",
    "http": "streamable-http",
}


def seconds(table: Table, key: str, default: float) -> float:
    stated = table.number(key)
    return float(default) if stated is None else stated


def read_artifacts(parent: Table) -> list[Artifact]:
    return [_artifact(table) for table in parent.tables("artifacts", short_for="source")]


def _artifact(table: Table) -> Artifact:
    source, service = table.required("source"), _service(table)
    if ".." in source.split("/"):
        raise table.wrong("source", "a path without `..`; write it out in full")
    if service != MAIN_SERVICE and not source.startswith("/"):
        raise table.wrong("source", "an absolute path, which a sidecar's artifact needs")
    stated = table.text("destination")
    destination = PurePosixPath(stated or source.lstrip("/"))
    if stated and (destination.is_absolute() or "\\" in stated or ".." in destination.parts or not destination.parts):
        raise table.wrong("destination", "a relative path under artifacts/, with forward slashes and no `..`")
    if stated and str(destination) == "manifest.json":
        raise table.invalid("destination", "manifest.json lists the artifacts; choose another name")
    return {
        "source": str(PurePosixPath(source)),
        "destination": str(destination),
        "exclude": table.texts("exclude"),
        "service": service,
    }


def read_hooks(verifier: Table) -> list[Hook]:
    return [
        {
            "command": table.required("command"),
            "service": _service(table),
            "timeout_sec": seconds(table, "timeout_sec", 60),
            "user": table.user("user"),
        }
        for table in verifier.tables("collect")
    ]


def _service(table: Table) -> str:
    name = table.text("service")
    if name is not None and not SERVICE_NAME.fullmatch(name.strip()):
        raise table.wrong("service", "the name of a compose service")
    return MAIN_SERVICE if name is None else name.strip()


def read_healthcheck(parent: Table) -> Healthcheck | None:
    table = parent.table("healthcheck")
    if "healthcheck" not in parent.values:
        return None
    retries = table.whole("retries")
    return {
        "command": ["bash", "-c", table.required("command")],
        "interval_sec": seconds(table, "interval_sec", 5),
        "timeout_sec": seconds(table, "timeout_sec", 30),
        "start_period_sec": seconds(table, "start_period_sec", 0),
        "start_interval_sec": seconds(table, "start_interval_sec", 5),
        "retries": 3 if retries is None else retries,
    }


def read_mcp_servers(environment: Table) -> list[McpServer]:
    servers = map(_mcp_server, environment.tables("mcp_servers"))
    return list({server["name"]: server for server in servers}.values())


def _mcp_server(table: Table) -> McpServer:
    transport = _TRANSPORTS[table.choice("transport", list(_TRANSPORTS)) or "sse"]
    server: McpServer = {
        "name": table.required("name"),
        "transport": transport,
        "url": table.text("url"),
        "command": table.text("command"),
        "args": table.texts("args"),
        "headers": table.text_map("headers"),
    }
    table.required("command" if transport == "stdio" else "url")
    if transport == "stdio" and server["headers"]:
        raise table.invalid("headers", "a stdio server takes none; remove them")
    for name, value in server["headers"].items():
        key = f"headers.{name}"
        if not _HEADER_NAME.fullmatch(name) or "\n" in value or "\r" in value:
            raise table.invalid(key, "this is not an HTTP header; use a plain name and a value of one line")
        if "${" in EMBEDDED.sub("", value):
            raise table.invalid(key, "a template is malformed; write ${NAME} or ${NAME:-default}")
        if _CREDENTIAL_HEADER.search(name) and not _NO_CREDENTIAL.fullmatch(value):
            raise table.invalid(key, "a credential must not stand in the task; write ${NAME}, with no default")
    return server
