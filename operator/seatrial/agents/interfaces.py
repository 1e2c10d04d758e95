"""What the runner provides to an agent."""

from pathlib import Path
from typing import NamedTuple, Protocol


class CommandResult(NamedTuple):
    code: int
    stdout: bytes  # with `log`, the end of what was written there
    stderr: bytes
    timed_out: bool = False
    started: bool = True  # if not, `stderr` says why

    @property
    def failed(self) -> bool:
        return self.timed_out or self.code != 0

    @property
    def output(self) -> str:
        return (self.stdout + self.stderr).decode(errors="replace").strip()

    def describe(self) -> str:
        """How it ended and what it printed, to follow the command's name in a message."""
        ending = "timed out" if self.timed_out else f"ended with code {self.code}"
        return f"{ending}: {self.output}" if self.output else ending


class Sandbox(Protocol):
    """The task's main container."""

    def run(
        self,
        argv: list[str],
        *,
        user: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        stdin: bytes | None = None,
        log: str | None = None,
        timeout: float | None = None,
    ) -> CommandResult: ...
    def variables(self) -> dict[str, str]: ...
    def stop_commands(self) -> None: ...
    def script(self, path: str) -> list[str]: ...
    def write_file(self, target: str, content: bytes) -> None: ...
    def upload(self, source: Path, target: str, *, executable: str | None = None) -> None: ...
    def download(self, source: str, target: Path) -> None: ...
    def share(self, source: Path, name: str) -> str: ...


class ModelEndpoint(Protocol):
    """Where the agent calls its model. It answers only while the agent acts."""

    protocol: str
    model: str  # the server's name for it
    base_url: str
    env: dict[str, str]  # what the providers' own client libraries read
