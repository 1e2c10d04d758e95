"""Making and checking tasks, with no cluster."""

from os.path import abspath
from pathlib import Path
from typing import Any, NamedTuple

from seatrial.api.settings import RunSettings
from seatrial.client.errors import BadInput
from seatrial.protocol.errors import Error, TrialError
from seatrial.protocol.names import BUILT_IMAGE_PREFIX
from seatrial.protocol.plan import Environment, Step, TaskPlan
from seatrial.tasks.discovery import HELLO_WORLD, discover
from seatrial.tasks.resolve import resolve, task_name


class LintedTask(NamedTuple):
    name: str
    error: Error | None
    warnings: list[str]
    steps: list[dict[str, Any]]  # where each one's agent and verifier run


def init(directory: Path) -> list[Path]:
    """Returns the files that it wrote."""
    files = {directory / path.relative_to(HELLO_WORLD): path for path in HELLO_WORLD.rglob("*") if path.is_file()}
    if taken := [file for file in files if file.exists()]:
        raise BadInput(f"{min(taken)} exists. Choose another directory.")
    for file, original in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(original.read_bytes())
        if file.suffix == ".sh":
            file.chmod(0o755)
    return sorted(files)


def lint(path: Path) -> list[LintedTask]:
    root = Path(abspath(path.parent if path.name == "task.toml" else path))
    try:
        return [_lint_task(task) for task in discover(root, confined=False)]
    except TrialError as error:
        raise BadInput(error.message) from None


def _lint_task(directory: Path) -> LintedTask:
    try:
        task = resolve(directory, RunSettings())
    except TrialError as error:
        return LintedTask(task_name(directory), error.error, [], [])
    return LintedTask(task.name, None, task.warnings, [_step(task.plan, step) for step in task.plan["steps"]])


def _step(plan: TaskPlan, step: Step) -> dict[str, Any]:
    agent = {"image": _image(plan, plan["environment"]), "network": step["agent"]["network"]}
    verifier = step["verifier"]
    graded = verifier and {
        "mode": "separate" if verifier["environment"] else "shared",
        "image": _image(plan, verifier["environment"] or plan["environment"]),
        "network": verifier["network"],
    }
    return {"name": step["name"], "agent": agent, "verifier": graded}


def _image(plan: TaskPlan, environment: Environment) -> str:
    image = environment["services"][0]["image"]
    build = plan["builds"].get(image.removeprefix(BUILT_IMAGE_PREFIX))
    return f"built from {build['dockerfile']}" if build else image
