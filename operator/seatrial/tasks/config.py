"""task.toml, checked and with its defaults, before any inheritance or job setting."""

import math
import re
import tomllib
import unicodedata
from typing import Literal, NamedTuple

from seatrial.protocol.names import BUILT_IMAGE_PREFIX
from seatrial.protocol.plan import Artifact, Env, Healthcheck, Hook, McpServer, Network, Resources
from seatrial.tasks.declarations import read_artifacts, read_healthcheck, read_hooks, read_mcp_servers, seconds
from seatrial.tasks.fields import Table
from seatrial.tasks.network import baseline_policy, phase_policy
from seatrial.tasks.problems import invalid, pasting_hint, suggestion
from seatrial.tasks.scan import TASK_FILE

MAX_STEPS = 256

_TASK_NAME = re.compile(r"(?!.*\.\.)[a-zA-Z0-9][\w.-]*/[a-zA-Z0-9][\w.-]*", re.ASCII)
_BAD_STEP_NAME = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f]|[. ]$|^\s*$|^(con|prn|aux|nul|(com|lpt)[1-9¹²³]) *(\.|$)')


class EnvironmentConfig(NamedTuple):
    where: str
    image: str | None
    build_timeout_sec: float
    resources: Resources
    network: Network
    env: Env
    workdir: str | None
    healthcheck: Healthcheck | None
    mcp_servers: list[McpServer]
    skills_dir: str | None


class AgentConfig(NamedTuple):
    timeout_sec: float | None
    user: str | None
    network: Network | None


class VerifierConfig(NamedTuple):
    timeout_sec: float
    user: str | None
    network: Network | None
    env: Env
    separate: bool | None  # None leaves it to the task, and then to the default
    environment: EnvironmentConfig | None
    hooks: list[Hook]


class StepConfig(NamedTuple):
    name: str
    agent: AgentConfig
    verifier: VerifierConfig
    min_reward: dict[str, float]
    healthcheck: Healthcheck | None
    artifacts: list[Artifact]


class TaskConfig(NamedTuple):
    name: str | None
    environment: EnvironmentConfig
    agent: AgentConfig
    verifier: VerifierConfig
    solution_env: Env
    artifacts: list[Artifact]
    steps: list[StepConfig]
    reward_strategy: Literal["mean", "final"]
    warnings: list[str]


def parse(text: str) -> Table:
    try:
        return Table(TASK_FILE, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise invalid(TASK_FILE, f"this is not valid TOML: {error}{pasting_hint(text)}") from None


def read_config(text: str) -> TaskConfig:
    root = parse(text)
    root.known += ["schema_version", "version", "source", "metadata"]
    final = root.choice("multi_step_reward_strategy", ("mean", "final")) == "final"
    config = TaskConfig(
        name=read_name(root),
        environment=_environment(root.table("environment")),
        agent=_agent(root.table("agent")),
        verifier=_verifier(root.table("verifier")),
        solution_env=root.table("solution").env("env"),
        artifacts=read_artifacts(root),
        steps=_steps(root),
        reward_strategy="final" if final else "mean",
        warnings=[],
    )
    return config._replace(warnings=_unknown_keys(root))


def read_name(root: Table) -> str | None:
    table = root.table("task")
    if "task" not in root.values:
        return None
    table.known += ["version", "description", "authors", "keywords"]
    if not _TASK_NAME.fullmatch(name := table.required("name")):
        raise table.wrong("name", 'of the form "org/name", in letters, digits, dots, hyphens and underscores')
    return name


def _unknown_keys(root: Table) -> list[str]:
    metadata = root.values.get("metadata")
    strays = [
        key for key in ("artifacts", "multi_step_reward_strategy") if isinstance(metadata, dict) and key in metadata
    ]
    warnings = [
        f"{TASK_FILE}: metadata.{key}: it has no effect here; move it above the first [table]" for key in strays
    ]
    for table, key in root.unknown():
        homes = [other.path for other in (root, *root.children) if key in other.known and "[" not in other.path]
        hint = suggestion(key, table.known)
        if homes and (not hint or not homes[0]):
            hint = f"; move it to [{homes[0]}]" if homes[0] else "; move it above the first [table]"
        warnings.append(f"{table.where(key)}: this key is unknown and has no effect{hint}")
    return warnings


def _environment(table: Table) -> EnvironmentConfig:
    system = (table.text("os") or "linux").lower()
    if system == "windows":
        raise table.unsupported("os", "Windows tasks cannot run here; leave the task out with `exclude`")
    if system != "linux":
        raise table.wrong("os", "linux or windows")
    if table.get("tpu") is not None:
        raise table.unsupported("tpu", "TPU tasks cannot run here; leave the task out with `exclude`")
    return EnvironmentConfig(
        where=table.where(),
        image=image_name(table, "docker_image"),
        build_timeout_sec=seconds(table, "build_timeout_sec", 600),
        resources={
            "cpus": table.number("cpus") or None,
            "memory_mb": _mebibytes(table, "memory"),
            "storage_mb": _mebibytes(table, "storage"),
            "gpus": table.whole("gpus") or 0,
            "gpu_types": table.texts("gpu_types"),
        },
        network=baseline_policy(table),
        env=table.env("env"),
        workdir=table.text("workdir") or None,
        healthcheck=read_healthcheck(table),
        mcp_servers=read_mcp_servers(table),
        skills_dir=table.text("skills_dir") or None,
    )


def image_name(table: Table, key: str) -> str | None:
    name = (table.text(key) or "").strip()
    if name and not re.fullmatch(r"[A-Za-z0-9\[][\w.:/@\[\]+-]{0,511}", name, re.ASCII):
        raise table.wrong(key, "an image's name, such as ubuntu:24.04")
    # A plan writes `build:KEY` for the images that we build.
    return f"docker.io/library/{name}" if name.startswith(BUILT_IMAGE_PREFIX) and "/" not in name else name or None


def _mebibytes(table: Table, legacy_key: str) -> int | None:
    key = f"{legacy_key}_mb"
    stated, size = table.whole(key), table.size(legacy_key, bare_unit=1 << 20)
    if size is not None and stated is not None and size >> 20 != stated:
        raise table.invalid(legacy_key, f"it means {size >> 20} MiB, but {key} is {stated}; keep one of the two")
    return (stated if size is None else size >> 20) or None


def _agent(table: Table) -> AgentConfig:
    return AgentConfig(table.number("timeout_sec"), table.user("user"), phase_policy(table))


def _verifier(table: Table) -> VerifierConfig:
    mode = table.choice("environment_mode", ("shared", "separate"))
    own = table.table("environment")
    environment = _environment(own) if "environment" in table.values else None
    if environment and mode == "shared":
        raise table.invalid("environment_mode", f'"shared" contradicts [{own.path}]; remove one of the two')
    return VerifierConfig(
        timeout_sec=seconds(table, "timeout_sec", 600),
        user=table.user("user"),
        network=phase_policy(table),
        env=table.env("env"),
        separate=True if environment else None if mode is None else mode == "separate",
        environment=environment,
        hooks=read_hooks(table),
    )


def _steps(root: Table) -> list[StepConfig]:
    if len(root.items("steps")) > MAX_STEPS:
        raise root.invalid("steps", f"there are more than {MAX_STEPS}; split the task")
    steps: dict[str, StepConfig] = {}
    for table in root.tables("steps"):
        name = table.required("name")
        folded = unicodedata.normalize("NFC", name).casefold()
        if _BAD_STEP_NAME.search(folded) or len(name.encode()) > 255:
            raise table.wrong("name", "a name that a directory can have on every system; use letters, digits and -")
        if folded in steps:
            raise table.invalid("name", f"an earlier step is called {steps[folded].name!r}; rename one of the two")
        steps[folded] = StepConfig(
            name=name,
            agent=_agent(table.table("agent")),
            verifier=_verifier(table.table("verifier")),
            min_reward=_min_reward(table),
            healthcheck=read_healthcheck(table),
            artifacts=read_artifacts(table),
        )
    return list(steps.values())


def _min_reward(step: Table) -> dict[str, float]:
    if isinstance(step.values.get("min_reward"), dict):
        table = step.table("min_reward")
        return {key: table.number(key, least=-math.inf) or 0.0 for key in table.values}
    least = step.number("min_reward", least=-math.inf)
    return {} if least is None else {"reward": least}
