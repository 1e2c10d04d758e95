"""Finding things in a trial's directory, which may not exist yet."""

from dataclasses import dataclass

from seatrial.store.files import FileReader
from seatrial.trees.entries import Entry
from seatrial.viewer.visit import OpenTrial

_PLACES = {"agent", "verifier", "artifacts", "instruction.md"}


@dataclass(frozen=True, slots=True)
class Part:
    """The trial itself, or one of its steps."""

    name: str | None
    prefix: str


def listing(files: FileReader, path: str, recursive: bool = False) -> list[Entry]:
    try:
        return files.list(path, recursive)
    except FileNotFoundError:
        return []


def read_if_there(files: FileReader, path: str, length: int) -> bytes | None:
    try:
        return files.read(path, 0, length)
    except FileNotFoundError:
        return None


def parts(files: FileReader, trial: OpenTrial) -> list[Part]:
    names = {entry.name for entry in listing(files, trial.path())}
    steps = listing(files, trial.path("steps")) if "steps" in names else []
    order = {step.name: position for position, step in enumerate(trial.record.steps)}
    steps.sort(key=lambda entry: (order.get(entry.name, len(order)), entry.mtime))
    found = [Part(entry.name, f"steps/{entry.name}/") for entry in steps if entry.kind == "directory"]
    return [*found, Part(None, "")] if names & _PLACES or not found else found


def artifacts(files: FileReader, trial: OpenTrial) -> dict[str, Entry]:
    """Files and links, by their path in the trial's directory."""
    return {
        f"{part.prefix}artifacts/{entry.name}": entry
        for part in parts(files, trial)
        for entry in listing(files, trial.path(f"{part.prefix}artifacts"), recursive=True)
        if entry.kind != "directory"
    }
