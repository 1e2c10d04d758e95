"""task.toml, checked and with its defaults, before any inheritance or job setting."""

import math
import re
import tomllib
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from seatrial.protocol.plan import Network, Resources
from seatrial.tasks import fields
from seatrial.tasks.declarations import ArtifactTable, HealthcheckTable, HookTable, McpServerTable
from seatrial.tasks.fields import FieldError, place, wrong
from seatrial.tasks.network import NetworkTable
from seatrial.tasks.problems import invalid, pasting_hint, suggestion, unsupported
from seatrial.tasks.scan import TASK_FILE
from seatrial.tasks.tables import NonEmpty, Number, Text, TomlTable, User, Whole

MAX_STEPS = 256

_MOVE_UP = "; move it above the first [table]"
_TASK_NAME = re.compile(r"(?!.*\.\.)[a-zA-Z0-9][\w.-]*/[a-zA-Z0-9][\w.-]*", re.ASCII)
_BAD_STEP_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]|[. ]$|^\s*$|^(con|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)')


def _variable_names(variables: dict[str, str]) -> dict[str, str]:
    for name in variables:
        if not name or "=" in name or "\0" in name:
            raise FieldError(f"{name!r} cannot be a variable's name")
    return variables


_Env = Annotated[dict[str, Text], AfterValidator(_variable_names)]
_Mebibytes = Annotated[int, BeforeValidator(lambda value: fields.size(value, bare_unit=1 << 20) >> 20)]


def _reward(value: Any) -> float:
    return fields.number(value, least=-math.inf)


class EnvironmentTable(NetworkTable):
    os: Text = ""
    tpu: Any = None
    docker_image: Annotated[str | None, BeforeValidator(fields.image_name)] = None
    build_timeout_sec: Number = 600.0
    cpus: Number | None = None
    memory_mb: Whole | None = None
    memory: _Mebibytes | None = None
    storage_mb: Whole | None = None
    storage: _Mebibytes | None = None
    gpus: Whole = 0
    gpu_types: list[str] = []
    allow_internet: Annotated[bool, BeforeValidator(fields.flag)] = True
    env: _Env = {}
    workdir: Text = ""
    healthcheck: HealthcheckTable | None = None
    mcp_servers: list[McpServerTable] = []
    skills_dir: Text = ""

    @property
    def baseline(self) -> Network:
        closed = not self.allow_internet and self.allowed_hosts is None
        return self.network or {"mode": "no-network" if closed else "public", "hosts": []}

    @property
    def resources(self) -> Resources:
        return {
            "cpus": self.cpus or None,
            "memory_mb": self.memory_mb or self.memory or None,
            "storage_mb": self.storage_mb or self.storage or None,
            "gpus": self.gpus,
            "gpu_types": self.gpu_types,
        }

    def _needs_allowlist(self) -> bool:
        return bool(self.allowed_hosts)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.os.lower() not in ("", "linux", "windows"):
            raise wrong(self.os, "linux or windows", "os")
        for key, kind, asked in (("os", "Windows", self.os.lower() == "windows"), ("tpu", "TPU", self.tpu is not None)):
            if asked:
                raise FieldError(f"{kind} tasks cannot run here; leave the task out with `exclude`", key, unsupported)
        for key, size, stated in (("memory", self.memory, self.memory_mb), ("storage", self.storage, self.storage_mb)):
            if size is not None and stated not in (None, size):
                raise FieldError(f"it means {size} MiB, but {key}_mb is {stated}; keep one of the two", key)
        return self


class AgentTable(NetworkTable):
    timeout_sec: Number | None = None
    user: User = None


class VerifierTable(NetworkTable):
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    timeout_sec: Number = 600.0
    user: User = None
    env: _Env = {}
    collect: list[HookTable] = []

    @property
    def mode(self) -> str | None:
        """None leaves it to the task, and then to the default."""
        return "separate" if self.environment else self.environment_mode


class SolutionTable(TomlTable):
    env: _Env = {}


class StepTable(TomlTable):
    name: NonEmpty
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    min_reward: Annotated[
        dict[str, Annotated[float, BeforeValidator(_reward)]],
        BeforeValidator(lambda value: value if isinstance(value, dict) else {"reward": _reward(value)}),
    ] = {}
    healthcheck: HealthcheckTable | None = None
    artifacts: list[ArtifactTable] = []


class PackageTable(TomlTable):
    name: NonEmpty
    version: Any = None
    description: Any = None
    authors: Any = None
    keywords: Any = None

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not _TASK_NAME.fullmatch(name):
            raise wrong(name, 'of the form "org/name", in letters, digits, dots, hyphens and underscores')
        return name


class TaskConfig(TomlTable):
    schema_version: Any = None
    version: Any = None
    source: Any = None
    metadata: Any = None
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    task: PackageTable | None = None
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable)
    agent: AgentTable = Field(default_factory=AgentTable)
    verifier: VerifierTable = Field(default_factory=VerifierTable)
    solution: SolutionTable = Field(default_factory=SolutionTable)
    artifacts: list[ArtifactTable] = []
    steps: list[StepTable] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.steps) > MAX_STEPS:
            raise FieldError(f"there are more than {MAX_STEPS}; split the task", "steps")
        names: dict[str, str] = {}
        for index, step in enumerate(self.steps):
            key, folded = f"steps[{index}].name", unicodedata.normalize("NFC", step.name).casefold()
            if _BAD_STEP_NAME.search(folded) or len(step.name.encode()) > 255:
                raise wrong(
                    step.name, "a name that a directory can have on every system; use letters, digits and -", key
                )
            if folded in names:
                raise FieldError(f"an earlier step is called {names[folded]!r}; rename one of the two", key)
            names[folded] = step.name
        for path, table in self.tables():
            if isinstance(table, VerifierTable) and table.environment and table.environment_mode == "shared":
                problem = f'"shared" contradicts [{path}.environment]; remove one of the two'
                raise FieldError(problem, f"{path}.environment_mode")
        return self

    @property
    def warnings(self) -> list[str]:
        metadata = self.metadata if isinstance(self.metadata, dict) else {}
        strays = [key for key in ("artifacts", "multi_step_reward_strategy") if key in metadata]
        found = [f"{TASK_FILE}: metadata.{key}: it has no effect here{_MOVE_UP}" for key in strays]
        return found + [
            f"{place(TASK_FILE, path, key)}: this key is unknown and has no effect{self._hint(key, table)}"
            for path, table in self.tables()
            for key in table.model_extra or ()
        ]

    def _hint(self, key: str, table: TomlTable) -> str:
        if key in vars(self):
            return _MOVE_UP
        homes = [name for name, other in vars(self).items() if isinstance(other, TomlTable) and key in vars(other)]
        return suggestion(key, list(vars(table))) or (f"; move it to [{homes[0]}]" if homes else "")


def parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise invalid(TASK_FILE, f"this is not valid TOML: {error}{pasting_hint(text)}") from None


def read_config(text: str) -> TaskConfig:
    return TaskConfig.read(TASK_FILE, parse(text))
