"""The flags that shape a job, spelled as Harbor spells them."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from seatrial.cli.options import together

Flags = dict[str, Any]
_DIRECTORY = click.Path(file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


class _Number(click.ParamType):  # type: ignore[type-arg]
    """click's ranges print as `x>=1`, and let NaN through."""

    def __init__(self, kind: type[int] | type[float], least: float | None = None, hint: str = "") -> None:
        self.name, self._kind, self._least, self._hint = ("n" if kind is int else "x"), kind, least, hint

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = self._kind(value)
        except ValueError:
            self.fail(f"{value!r} is not a {'whole ' * (self._kind is int)}number.{self._hint}", param, ctx)
        if not math.isfinite(number) or (self._least is not None and number < self._least):
            self.fail(f"{value} is out of range. The least is {self._least:g}." if self._least else "out of range")
        return number


_COUNT, _WHOLE, _POSITIVE = _Number(int, 1), _Number(int, 0), _Number(float, 1e-6)
_CONCURRENCY = _Number(int, 1, " Here -n is concurrency, as in Harbor. For a namespace, use --namespace.")

# The flags that set one field of the spec each: the field, the flag's spellings, its type and its help.
_GRADING_FIELDS: list[tuple[str, str, Any, str]] = [
    ("parallelism", "-n --n-concurrent", _CONCURRENCY, "The most trials that run at once. The default is 4."),
    ("timeouts.multiplier", "--timeout-multiplier", _POSITIVE, "Multiply the tasks' timeouts."),
    ("timeouts.verifierMultiplier", "--verifier-timeout-multiplier", _POSITIVE, "The same for verification alone."),
    ("gate.minMean", "--min-mean", _Number(float), "Fail the gate if a row's mean is lower. Errors count as 0."),
    ("gate.maxErrorRate", "--max-error-rate", _Number(float, 0), "Fail the gate above this share of errors, 0 to 1."),
]
_RUNNING_FIELDS: list[tuple[str, str, Any, str]] = [
    ("attempts", "-k --n-attempts", _COUNT, "How many times each agent tries each task."),
    ("timeouts.agentMultiplier", "--agent-timeout-multiplier", _POSITIVE, "Multiply the agent's timeout."),
    ("timeouts.agentSetupMultiplier", "--agent-setup-timeout-multiplier", _POSITIVE, "The same for its set-up."),
    ("timeouts.environmentMultiplier", "--environment-build-timeout-multiplier", _POSITIVE, "The same for builds."),
    ("retry.maxRetries", "-r --max-retries", _WHOLE, "How often a trial is tried again after a passing error."),
    ("resources.cpus", "--override-cpus", _POSITIVE, "Replace the tasks' CPU request."),
    ("resources.memoryMb", "--override-memory-mb", _COUNT, "Replace the tasks' memory, in MiB."),
    ("resources.storageMb", "--override-storage-mb", _COUNT, "Replace the tasks' disk space, in MiB."),
    ("resources.gpus", "--override-gpus", _WHOLE, "Replace the tasks' number of GPUs."),
]
_RUNNING_LISTS = [
    ("artifacts", "--artifact", "PATH", "A path in the task container to keep."),
    ("retry.include", "--retry-include", "TYPE", "Retry only this type of error."),
    ("retry.exclude", "--retry-exclude", "TYPE", "Never retry this type of error."),
    ("extraHosts.environment", "--allow-environment-host", "HOST", "Allow a host throughout the trial."),
    ("extraHosts.agent", "--allow-agent-host", "HOST", "Allow a host during the agent's run."),
    ("extraHosts.verifier", "--allow-verifier-host", "HOST", "Allow a host during verification."),
]
# The name of each such flag's parameter, and its field.
FIELDS = {field.replace(".", "_"): field for field, *_ in (*_GRADING_FIELDS, *_RUNNING_FIELDS, *_RUNNING_LISTS)}


def _pairs(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        if option.name == "variables" and not equals:
            value = f"${{{name}}}"
        elif not equals or not name.strip():
            # What was typed may be a bare key, so it is not repeated.
            raise click.BadParameter("write it as NAME=VALUE", ctx, option)
        pairs[name.strip()] = value.strip()
    return pairs


def typed_value(text: str) -> Any:
    """As in Harbor: JSON, or Python's True, False or None, or else text."""
    try:
        return json.loads(text)
    except ValueError:
        return {"True": True, "False": False, "None": None}.get(text, text)


def _one(spellings: str, name: str, text: str, **more: Any) -> Callable[[Any], Any]:
    return click.option(*spellings.split(), name, help=text, **more)


def _many(spellings: str, name: str, metavar: str, text: str, **more: Any) -> Callable[[Any], Any]:
    return _one(spellings, name, f"{text} Repeatable.", metavar=metavar, multiple=True, **more)


def _fields(rows: list[tuple[str, str, Any, str]]) -> list[Callable[[Any], Any]]:
    return [_one(spellings, field.replace(".", "_"), text, type=kind) for field, spellings, kind, text in rows]


task_flags = together(
    _many("-p --path", "paths", "DIR", "A task, or a directory of tasks.", type=_DIRECTORY),
    _many("-d --dataset", "datasets", "NAME[@VERSION]", "A dataset from a registry.json, or hello-world."),
    _many("-i --include-task-name", "include", "GLOB", "Only the tasks whose directory name matches."),
    _many("-x --exclude-task-name", "exclude", "GLOB", "Leave out the tasks whose directory name matches."),
    _one("-l --n-tasks", "limit", "Only the first this many tasks.", type=_COUNT),
    _one("--registry-url", "registry", "The registry.json for --dataset.", metavar="URL"),
    _one("--task-git-url", "git_url", "A repository that --path is in.", metavar="URL"),
    _one("--task-git-commit", "git_ref", "Its commit, branch or tag.", metavar="REF"),
)
agent_flags = together(
    _one("-a --agent", "agent", "oracle (the default), nop, claude-code, codex, or one of Harbor's."),
    _many("-m --model", "models", "PROVIDER/MODEL", "The model. Its key comes from your environment."),
    _many("--ak --agent-kwarg", "agent_kwargs", "NAME=VALUE", "An option for the agent.", callback=_pairs),
    _many("--ae --agent-env", "agent_env", "NAME=VALUE", "A variable for the agent.", callback=_pairs),
    _one("--effort", "effort", "The agent's reasoning effort.", metavar="LEVEL"),
    _one("--base-url", "base_url", "The model API's address, as the cluster reaches it.", metavar="URL"),
    _one("--api-key-name", "key_name", "The variable that holds the model's key.", metavar="NAME"),
    _one("--api-format", "api_format", "The model API's protocol: anthropic or openai.", metavar="NAME"),
    _many("--extra-instruction", "instructions", "TEXT", "Text to append to each instruction."),
    _many("--extra-instruction-path", "instruction_files", "FILE", "The same, from a file.", type=_FILE),
    *_fields(_RUNNING_FIELDS),
    *(_many(flag, field.replace(".", "_"), metavar, text) for field, flag, metavar, text in _RUNNING_LISTS),
    _one("--force-build/--no-force-build", "force_build", "Build each Dockerfile afresh.", default=None),
    _one("--disable-verification/--enable-verification", "unverified", "Grade nothing.", default=None),
    _one("--separate-verifier", "separate", "Grade every step in a pod of its own.", is_flag=True),
    _one("--allow-secrets-in-shared", "shared_secrets", "Give secrets to a verifier in the agent's pod.", is_flag=True),
)
grading_flags = together(
    *_fields(_GRADING_FIELDS),
    _many("--ve --verifier-env", "verifier_env", "NAME=VALUE", "A variable for the verifier.", callback=_pairs),
    _one("--tests", "tests", "Files to lay over every task's tests/.", type=_DIRECTORY, metavar="DIR"),
    _many("--var", "variables", "NAME[=VALUE]", "What ${NAME} in a task reads.", callback=_pairs),
    _one("--env-file", "env_file", "A file of NAME=value lines to add to your environment.", type=_FILE),
)
launch_flags = together(
    _one("--job-name", "job_name", "The job's name. The default is made from the tasks' and the time.", metavar="NAME"),
    _one("--update", "update", "Edit the job of that name. Only trials whose inputs changed are run.", is_flag=True),
    _one("-o --jobs-dir", "jobs_dir", "Download the finished job to DIR/JOB.", type=_DIRECTORY, metavar="DIR"),
    _one("--dry-run --print-config", "dry_run", "Print the manifest, and touch no cluster.", is_flag=True),
    _one("--detach", "detach", "Return once the job has its tasks.", is_flag=True),
    _one("-y --yes", "yes", "Let tasks read your environment's variables without asking.", is_flag=True),
    _one("-q --quiet --silent", "quiet", "Show no progress.", is_flag=True),
    _one("--json", "as_json", "Print the result as JSON.", is_flag=True),
    _one("--debug", "debug", "Show each request to the cluster, and errors' tracebacks.", is_flag=True),
)
