"""The small tables of task.toml: artifacts, hooks, health checks and MCP servers. Each has the plan's own fields."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from seatrial.protocol.names import MAIN_SERVICE
from seatrial.protocol.templates import EMBEDDED
from seatrial.tasks.fields import SERVICE_NAME, FieldError, missing, wrong
from seatrial.tasks.tables import NonEmpty, Number, Text, TomlTable, User, Whole

_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CREDENTIAL_HEADER = re.compile(r"key|secret|token(?!s)|password|credential|auth|cookie", re.IGNORECASE)
_NO_CREDENTIAL = re.compile(r"\s*(?:\w+\s+)?(?:\$\{\w+(?::-)?\})+\s*|\s*")


def _service_name(name: str) -> str:
    if not SERVICE_NAME.fullmatch(name.strip()):
        raise wrong(name, "the name of a compose service")
    return name.strip()


class ArtifactTable(TomlTable):
    source: NonEmpty
    destination: Text = ""
    exclude: list[str] = []
    service: Annotated[Text, AfterValidator(_service_name)] = MAIN_SERVICE

    @model_validator(mode="before")
    @classmethod
    def _from_source_alone(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _normalise(self) -> Self:
        source, stated = self.source, self.destination
        if ".." in source.split("/"):
            raise wrong(source, "a path without `..`; write it out in full", "source")
        if self.service != MAIN_SERVICE and not source.startswith("/"):
            raise wrong(source, "an absolute path, which a sidecar's artifact needs", "source")
        path = PurePosixPath(stated or source.lstrip("/"))
        if stated and (path.is_absolute() or "\\" in stated or ".." in path.parts or not path.parts):
            raise wrong(stated, "a relative path under artifacts/, with forward slashes and no `..`", "destination")
        if stated and str(path) == "manifest.json":
            raise FieldError("manifest.json lists the artifacts; choose another name", "destination")
        self.source, self.destination = str(PurePosixPath(source)), str(path)
        return self


class HookTable(TomlTable):
    command: NonEmpty
    service: Annotated[Text, AfterValidator(_service_name)] = MAIN_SERVICE
    timeout_sec: Number = 60.0
    user: User = None


class HealthcheckTable(TomlTable):
    command: NonEmpty
    interval_sec: Number = 5.0
    timeout_sec: Number = 30.0
    start_period_sec: Number = 0.0
    start_interval_sec: Number = 5.0
    retries: Whole = 3

    def for_plan(self) -> Any:
        return vars(self) | {"command": ["bash", "-c", self.command]}


class McpServerTable(TomlTable):
    name: NonEmpty
    transport: Annotated[
        Literal["stdio", "sse", "streamable-http"],
        BeforeValidator(lambda name: "streamable-http" if name == "http" else name),
    ] = "sse"
    url: Text | None = None
    command: Text | None = None
    args: list[str] = []
    headers: dict[str, Text] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not getattr(self, needed := "command" if self.transport == "stdio" else "url"):
            raise missing(needed, self.model_extra or ())
        if self.transport == "stdio" and self.headers:
            raise FieldError("a stdio server takes none; remove them", "headers")
        for name, value in self.headers.items():
            key = f"headers.{name}"
            if not _HEADER_NAME.fullmatch(name) or "\n" in value or "\r" in value:
                raise FieldError("this is not an HTTP header; use a plain name and a value of one line", key)
            if "${" in EMBEDDED.sub("", value):
                raise FieldError("a template is malformed; write ${NAME} or ${NAME:-default}", key)
            if _CREDENTIAL_HEADER.search(name) and not _NO_CREDENTIAL.fullmatch(value):
                raise FieldError("a credential must not stand in the task; write ${NAME}, with no default", key)
        return self
