"""Finds what an edited job need not do again: results that are stored, and agents' work that only needs grading."""

import json
import os
from contextlib import suppress
from pathlib import Path

from seatrial.api.identity import WantedTrial
from seatrial.harbor.trial_writer import RESULT
from seatrial.protocol import wire
from seatrial.protocol.blame import is_in_doubt
from seatrial.protocol.errors import Blame
from seatrial.protocol.run_record import RunRecord, work_key
from seatrial.store.layout import PROGRESS


def earlier_work(root: Path, job_directory: str, trials: list[WantedTrial]) -> dict[str, str]:
    """See JobPlan."""
    job = root / job_directory
    present = set(os.listdir(job)) if job.is_dir() else set()
    wanted = {trial.directory_name(): trial for trial in trials}
    found = {name: "" for name in wanted.keys() & present if (job / name / RESULT).exists()}
    keys = {
        name: work_key(trial.cell.agent_identity, trial.attempt)
        for name, trial in wanted.items()
        if name not in present and _is_graded_apart(trial)
    }
    if keys:
        oldest_first = sorted(present - wanted.keys(), key=lambda name: (job / name).lstat().st_mtime)
        kept = {key: f"{job_directory}/{name}" for name in oldest_first if (key := _kept_work(job / name))}
        found |= {name: kept[key] for name, key in keys.items() if key in kept}
    return dict(sorted(found.items()))


def _is_graded_apart(trial: WantedTrial) -> bool:
    plan = trial.cell.task["plan"]
    steps = plan["steps"] if plan and not trial.cell.recorded else []
    return bool(steps) and all(step["verifier"] and step["verifier"]["environment"] for step in steps)


def _kept_work(directory: Path) -> str | None:
    """Its key, unless something but the agent itself cut the agent's work short."""
    with suppress(OSError, ValueError, LookupError):
        if (directory / RESULT).exists():
            stored = json.loads((directory / RESULT).read_bytes())["seatrial"]
            record, key = (
                wire.convert(RunRecord, stored["record"]),
                work_key(stored["identity"]["agent"], stored["attempt"]),
            )
        else:
            record = wire.decode(RunRecord, (directory / PROGRESS).read_bytes())
            key = record.work if record.handed_over else ""
        is_whole = all(
            error.blame is Blame.AGENT or is_in_doubt(error, number, step)
            for number, step in enumerate(record.steps)
            for error in step.errors[: step.agent_errors]
        )
        return key if record.steps and is_whole else None
    return None
