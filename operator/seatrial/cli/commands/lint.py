"""`seatrial lint`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from seatrial.cli.options import json_option
from seatrial.cli.output import BadInput, Exit, counted, say, say_json, wrapped
from seatrial.protocol.errors import Error, TrialError
from seatrial.protocol.names import BUILT_IMAGE_PREFIX

if TYPE_CHECKING:
    from seatrial.protocol.plan import Environment, Step, TaskPlan


class Linted(NamedTuple):
    name: str
    plan: "TaskPlan | None"
    error: Error | None
    warnings: list[str]


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option("-q", "--quiet", is_flag=True, help="Print only problems.")
@json_option
@click.pass_context
def lint(ctx: click.Context, paths: tuple[Path, ...], strict: bool, quiet: bool, as_json: bool) -> None:
    """Check tasks, with no cluster.

    Each path is a task or a directory of tasks, and the default is the current directory. For each step it prints
    where the verifier runs, from which image and with which network. The exit status is 1 if a task is invalid.
    """
    found = [each for path in paths or [Path()] for each in _lint(path)]
    invalid, warned = sum(each.error is not None for each in found), sum(bool(each.warnings) for each in found)
    if as_json:
        say_json([_document(each) for each in found])
    else:
        for each in found:
            if not quiet or each.error or each.warnings:
                _print_task(each, quiet)
        say(f"{counted(len(found), 'task')}: {len(found) - invalid} valid, {invalid} invalid, {warned} with warnings.")
    ctx.exit(Exit.FAILED if invalid or (strict and warned) else Exit.SUCCESS)


def _lint(path: Path) -> list[Linted]:
    from os.path import abspath

    from seatrial.tasks.discovery import discover

    root = Path(abspath(path.parent if path.name == "task.toml" else path))
    try:
        return [_lint_task(task) for task in discover(root, confined=False)]
    except TrialError as error:
        raise BadInput(error.message) from None


def _lint_task(directory: Path) -> Linted:
    from seatrial.api.settings import RunSettings
    from seatrial.tasks.resolve import resolve, task_name

    try:
        resolved = resolve(directory, RunSettings())
    except TrialError as error:
        return Linted(task_name(directory), None, error.error, [])
    return Linted(resolved.name, resolved.plan, None, resolved.warnings)


def _document(task: Linted) -> dict[str, Any]:
    steps = [_step(task.plan, step) for step in task.plan["steps"]] if task.plan else []
    return {"name": task.name, "error": task.error and vars(task.error), "warnings": task.warnings, "steps": steps}


def _step(plan: "TaskPlan", step: "Step") -> dict[str, Any]:
    agent = {"image": _image(plan, plan["environment"]), "network": step["agent"]["network"]}
    verifier = step["verifier"]
    graded = verifier and {
        "mode": "separate" if verifier["environment"] else "shared",
        "image": _image(plan, verifier["environment"] or plan["environment"]),
        "network": verifier["network"],
    }
    return {"name": step["name"], "agent": agent, "verifier": graded}


def _image(plan: "TaskPlan", environment: "Environment") -> str:
    image = environment["services"][0]["image"]
    build = plan["builds"].get(image.removeprefix(BUILT_IMAGE_PREFIX))
    return f"built from {build['dockerfile']}" if build else image


def _print_task(task: Linted, quiet: bool) -> None:
    from seatrial.results.text import one_line

    verdict, colour = ("invalid", "red") if task.error else ("valid", "yellow" if task.warnings else "green")
    say(f"{one_line(task.name)}: {verdict}", fg=colour, bold=True)
    if task.error:
        say(wrapped(f"  {task.error.type}: {one_line(task.error.message)}", 4), fg="red")
    for warning in task.warnings:
        say(wrapped(f"  warning: {one_line(warning)}", 4), fg="yellow")
    for step in [] if quiet else _document(task)["steps"]:
        indent = "    " if step["name"] else "  "
        if step["name"]:
            say(f"  step {one_line(step['name'])}")
        agent, verifier = step["agent"], step["verifier"]
        say(f"{indent}agent     {_surroundings(agent)}")
        if verifier:
            place = "separate, in its own pod" if verifier["mode"] == "separate" else "shared, in the agent's container"
            say(f"{indent}verifier  {place}\n{indent}          {_surroundings(verifier)}")
    say()


def _surroundings(phase: dict[str, Any]) -> str:
    mode, hosts = phase["network"]["mode"], ", ".join(phase["network"]["hosts"])
    return f"image {phase['image']}; network {f'{mode} ({hosts})' if mode == 'allowlist' else mode}"
