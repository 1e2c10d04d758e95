"""The shape of a Harbor job file: the keys that are carried over, those that change no score, and those refused."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from seatrial.client.drafting.advice import advice
from seatrial.tasks.problems import suggestion


def _exact_text(value: Any) -> Any:
    if isinstance(value, bool | float):
        raise ValueError(f"this is read as {value!r}; put the value in quotes")
    return value


Text = Annotated[str, BeforeValidator(_exact_text)]
Env = dict[str, Text]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _JobFileSection(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    # Keys that cannot change a score here.
    ignored: ClassVar[str] = ""
    # Keys that would, with the flag whose advice applies or with advice of their own.
    refused: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, value in given.items():
            if key in cls.refused:
                if value and value != "auto":
                    raise ValueError(f"{key} has no meaning here. {advice(cls.refused[key]) or cls.refused[key]}")
            elif key not in cls.model_fields and key not in cls.ignored.split():
                raise ValueError(f"unknown key {key!r}{suggestion(str(key), list(cls.model_fields))}")
        return {key: value for key, value in given.items() if key in cls.model_fields and value is not None}


_NO_CAP = "Use override_timeout_sec, or a multiplier."


class TaskSection(_JobFileSection):
    ignored = "overwrite download_dir source"
    refused = {"name": "--task", "ref": "--task"}

    path: Path
    git_url: str | None = None
    git_commit_id: Text | None = None


class RegistrySection(_JobFileSection):
    ignored = "name"
    refused = {"path": "--registry-path"}

    url: str | None = None


class DatasetSection(_JobFileSection):
    ignored = "overwrite download_dir"
    refused = {"registry_path": "--registry-path", "repo": "List each task under tasks, with git_url and path."}

    path: Path | None = None
    name: Name | None = None
    version: Text | None = None
    ref: str | None = None
    registry_url: str | None = None
    registry: RegistrySection = RegistrySection()
    task_names: list[Name] = []
    exclude_task_names: list[Name] = []
    n_tasks: Count | None = None

    @model_validator(mode="after")
    def _one_source(self) -> "DatasetSection":
        if (self.path is None) == (self.name is None):
            raise ValueError("set either path or name")
        return self


class AgentSection(_JobFileSection):
    ignored = "n_concurrent concurrency_group include_logs exclude_logs skip_model_parsing"
    refused = {
        "skills": "--skill",
        "mcp_servers": "--mcp-config",
        "resume_trajectory": "--resume-trajectory",
        "load_trajectory": "--load-trajectory",
        "max_timeout_sec": _NO_CAP,
        "override_setup_timeout_sec": "Use agent_setup_timeout_multiplier.",
    }

    name: Name | None = None
    import_path: str | None = None
    model_name: Name | None = None
    base_url: str | None = None
    model_api_key_name: str | None = None
    model_api_format: str | None = None
    override_timeout_sec: Positive | None = None
    extra_allowed_hosts: list[str] = []
    kwargs: dict[str, Any] = {}
    env: Env = {}


class EnvironmentSection(_JobFileSection):
    ignored = "delete stream suppress_override_warnings"
    refused = {
        "cpu_enforcement_policy": "--cpus",
        "memory_enforcement_policy": "--memory",
        "override_tpu": "--override-tpu",
        "mounts": "--mounts",
        "mounts_json": "--mounts",
        "extra_docker_compose": "--extra-docker-compose",
        "env": "Set the variables under an agent's env or verifier.env, or in task.toml.",
    }

    type: str | None = None
    import_path: str | None = None
    kwargs: dict[str, Any] = {}
    force_build: bool | None = None
    override_cpus: Positive | None = None
    override_memory_mb: Count | None = None
    override_storage_mb: Count | None = None
    override_gpus: Annotated[int, Field(ge=0)] | None = None
    extra_allowed_hosts: list[str] = []


class VerifierSection(_JobFileSection):
    ignored = "include_logs exclude_logs"
    refused = {"import_path": "--verifier", "kwargs": "--verifier", "max_timeout_sec": _NO_CAP}

    override_timeout_sec: Positive | None = None
    env: Env = {}
    disable: bool = False
    extra_allowed_hosts: list[str] = []


class RetrySection(_JobFileSection):
    ignored = "wait_multiplier min_wait_sec max_wait_sec"

    max_retries: Annotated[int, Field(ge=0)] | None = None
    include_exceptions: list[str] | None = None
    exclude_exceptions: list[str] | None = None


class ArtifactSection(_JobFileSection):
    refused = dict.fromkeys(("destination", "exclude", "service"), "Declare such an artifact in task.toml.")

    source: str


class MetricSection(_JobFileSection):
    ignored = "kwargs"

    type: str = "mean"


class OrchestratorSection(_JobFileSection):
    """Where older files keep these."""

    ignored = "type quiet kwargs"

    n_concurrent_trials: Count | None = None
    retry: RetrySection | None = None


def _artifact(value: Any) -> Any:
    return {"source": value} if isinstance(value, str) else value


class JobFile(_JobFileSection):
    ignored = "debug quiet skip_credential_checks"
    refused = {
        "install_only": "--install-only",
        "user_agent": "--user-agent",
        "source_jobs": "--diff",
        "override_error_policy": "Use retry.include_exceptions and retry.exclude_exceptions.",
    }

    schema_version: Literal[1] = 1
    job_name: str | None = None
    jobs_dir: Path | None = None
    n_attempts: Count | None = None
    n_concurrent_trials: Count | None = None
    timeout_multiplier: Positive | None = None
    agent_timeout_multiplier: Positive | None = None
    verifier_timeout_multiplier: Positive | None = None
    agent_setup_timeout_multiplier: Positive | None = None
    environment_build_timeout_multiplier: Positive | None = None
    retry: RetrySection | None = None
    orchestrator: OrchestratorSection = OrchestratorSection()
    environment: EnvironmentSection = EnvironmentSection()
    verifier: VerifierSection = VerifierSection()
    metrics: list[MetricSection] = []
    agents: list[AgentSection] = []
    datasets: list[DatasetSection] = []
    tasks: list[TaskSection] = []
    artifacts: list[Annotated[ArtifactSection, BeforeValidator(_artifact)]] = []
    extra_instruction_paths: list[Path] = []
    extra_instructions: list[str] = []
