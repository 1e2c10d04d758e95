"""One trial's tabs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from seatrial.harbor import job_reader
from seatrial.harbor.trial_reader import decode_result
from seatrial.harbor.trial_writer import RESULT
from seatrial.trees.entries import Entry
from seatrial.viewer import logs, parts
from seatrial.viewer import trajectory as atif
from seatrial.viewer.visit import OpenTrial, Visit

_INSTRUCTION_BYTES = 100_000
_TAIL_BYTES = 16 * 1024
_LOGS_SHOWN = 6
_NOT_OUTPUT = {"trajectory.json"}
_SIBLINGS = 60


@dataclass(frozen=True, slots=True)
class Span:
    phase: str
    step: str | None
    start: float  # seconds into the trial
    seconds: float


@dataclass(frozen=True, slots=True)
class Log:
    path: str
    size: int
    tail: logs.Excerpt


def render(visit: Visit, template: str, trial: OpenTrial, **values: Any) -> str:
    siblings = trial.analysis.by_task[trial.analysis.task_of(trial.record)]
    attempts = [other for other in siblings if other.row == trial.record.row]
    return visit.render(
        template,
        job=trial.job,
        trial=trial.record,
        task=trial.analysis.task_of(trial.record),
        attempts=attempts[:_SIBLINGS],
        others=[other for other in siblings if other is not trial.record][:_SIBLINGS],
        live=not trial.record.finished,
        **values,
    )


def overview(visit: Visit) -> str:
    trial = visit.trial()
    spans = _timeline(visit, trial)
    instructions = [
        (part, text) for part in parts.parts(visit.files, trial) if (text := _instruction(visit, trial, part))
    ]
    earlier = [entry.name for entry in parts.listing(visit.files, trial.path("retries")) if entry.kind == "directory"]
    length = max((span.start + span.seconds for span in spans), default=0) or 1
    return render(visit, "trial", trial, instructions=instructions, spans=spans, length=length, earlier=earlier)


def _instruction(visit: Visit, trial: OpenTrial, part: parts.Part) -> str | None:
    """Harbor stores none, and its path to the task leads outside, so there it is the first thing the user said."""
    content = parts.read_if_there(visit.files, trial.path(f"{part.prefix}instruction.md"), _INSTRUCTION_BYTES + 1)
    if content is not None:
        more = "\n\n[The rest is in instruction.md, under Files.]" * (len(content) > _INSTRUCTION_BYTES)
        return content[:_INSTRUCTION_BYTES].decode("utf-8-sig", errors="replace") + more
    with suppress(ValueError):
        return next((step.text for step in _steps(visit, trial, part) or () if step.source == "user"), None)
    return None


def _timeline(visit: Visit, trial: OpenTrial) -> list[Span]:
    try:
        stages = decode_result(job_reader.read_document(visit.files, trial.path(RESULT))).stages
    except (FileNotFoundError, ValueError, RecursionError):
        return []
    timed = [
        (start.timestamp(), end.timestamp(), phase, stage.step_name)
        for stage in stages
        for phase, start, end in stage.timings()
    ]
    timed.sort(key=lambda entry: entry[0])
    return [Span(phase, step, start - timed[0][0], max(0, end - start)) for start, end, phase, step in timed]


def _steps(visit: Visit, trial: OpenTrial, part: parts.Part) -> list[atif.Step] | None:
    content = parts.read_if_there(visit.files, trial.path(f"{part.prefix}agent/trajectory.json"), atif.MAX_BYTES + 1)
    return None if content is None else atif.parse(content)


def _chosen_part(visit: Visit, choices: list[parts.Part]) -> parts.Part:
    return next((part for part in choices if part.name == visit.query.get("step")), choices[0])


def trajectory(visit: Visit) -> str:
    trial = visit.trial()
    choices = parts.parts(visit.files, trial)
    part = _chosen_part(visit, choices)
    try:
        steps, problem = _steps(visit, trial, part), None
    except ValueError as error:
        steps, problem = None, str(error)
    page = None if steps is None else visit.paged(steps, 40)
    return render(visit, "trajectory", trial, parts=choices, part=part, steps=page, problem=problem)


def output(visit: Visit) -> str:
    trial = visit.trial()
    choices = parts.parts(visit.files, trial)
    part = _chosen_part(visit, choices)
    groups = {place: _logs(visit, trial, f"{part.prefix}{place}") for place in ("agent", "verifier")}
    if services := _logs(visit, trial, "services"):
        groups["services"] = services
    return render(visit, "output", trial, parts=choices, part=part, groups=groups)


def _logs(visit: Visit, trial: OpenTrial, directory: str) -> list[Log]:
    def rank(entry: Entry) -> tuple[bool, bool]:
        return entry.name != "test-stdout.txt", not entry.name.endswith((".txt", ".log"))

    entries = [entry for entry in parts.listing(visit.files, trial.path(directory)) if entry.kind == "file"]
    found = []
    for entry in sorted((entry for entry in entries if entry.name not in _NOT_OUTPUT), key=rank)[:_LOGS_SHOWN]:
        path = f"{directory}/{entry.name}"
        with suppress(FileNotFoundError):
            found.append(Log(path, entry.size, logs.read_tail(visit.files, trial.path(path), entry.size, _TAIL_BYTES)))
    return found


def artifacts(visit: Visit) -> str:
    trial = visit.trial()
    return render(
        visit, "artifacts", trial, entries=visit.paged(list(parts.artifacts(visit.files, trial).items()), 200)
    )
