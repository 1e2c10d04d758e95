"""Matches an earlier job's trials with this job's tasks, and says which of them cannot be graded again."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from seatrial.prepare.context import PrepareContext
from seatrial.prepare.progress import PrepareError
from seatrial.prepare.tasks import unplanned_task
from seatrial.protocol import wire
from seatrial.protocol.errors import Error, ErrorType
from seatrial.protocol.plan import Artifact, PlannedTask, RecordedRun, Step, TaskPlan
from seatrial.protocol.run_record import RunRecord
from seatrial.protocol.trial_index import IndexedTrial, TrialIndex
from seatrial.store import layout
from seatrial.tasks.separation import MEND


class _NotRegradableError(Exception):
    pass


def attach_recorded(context: PrepareContext, tasks: list[PlannedTask], earlier_job: str) -> list[PlannedTask]:
    """The tasks with their recorded trials. A trial that matches no task gets one that holds only the error."""
    directory = context.pins.get_or_resolve("regrade", earlier_job, lambda: _find_job(context, earlier_job))
    index = context.store.read_json(f"{directory}/{layout.TRIAL_INDEX}")
    if not index or not index["trials"]:
        raise PrepareError(ErrorType.REGRADE, f"{directory} in the store lists no trials. Its files may have expired")
    by_name = defaultdict(list)
    for task in tasks:
        by_name[task["name"]].append(task)
    unmatched: dict[tuple[str, str | None], PlannedTask] = {}
    for trial in wire.convert(TrialIndex, index).trials:
        run = _recorded_run(trial, f"{directory}/{trial.directory}")
        match = None
        try:
            match = _matching_task(trial, by_name[trial.task])
            if match["plan"]:
                _check_record(context.store.root / run["directory"], match["plan"])
        except _NotRegradableError as reason:
            run["error"] = Error(ErrorType.REGRADE, f"the recorded trial cannot be regraded: {reason}")
        task = match or unmatched.setdefault((trial.task, trial.dataset), _unmatched_task(trial, run))
        task["recorded"].append(run)
    for task in tasks:
        if not task["recorded"]:
            task["warnings"].insert(0, f"{earlier_job} has no trial of this task, so there is nothing to regrade")
            task["plan"], task["error"] = None, Error(ErrorType.REGRADE, task["warnings"][0])
    return [*tasks, *unmatched.values()]


def _find_job(context: PrepareContext, wanted: str) -> str:
    """A directory, or else the newest job of that name."""
    name = wanted.strip("/").removeprefix(f"{layout.JOBS}/")
    jobs, own = context.store.root / layout.JOBS, layout.job_directory(context.name, context.uid)
    candidates = []
    if re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name):
        if (jobs / name / layout.TRIAL_INDEX).exists() and f"{layout.JOBS}/{name}" != own:
            return f"{layout.JOBS}/{name}"
        for manifest in jobs.glob(f"{name}-*/{layout.JOB_MANIFEST}"):
            metadata = json.loads(manifest.read_bytes())["metadata"]
            if metadata["name"] == name and metadata["uid"] != context.uid:
                candidates.append((metadata["creationTimestamp"], manifest.stat().st_mtime, manifest.parent.name))
    if not candidates:
        raise PrepareError(ErrorType.REGRADE, f"regrade.job: this namespace's store holds no earlier job {wanted}")
    return f"{layout.JOBS}/{max(candidates)[2]}"


def _recorded_run(trial: IndexedTrial, directory: str) -> RecordedRun:
    return {
        "directory": directory,
        "agent": trial.agent,
        "model": trial.model,
        "variant": trial.variant,
        "attempt": trial.attempt,
        "error": None,
    }


def _unmatched_task(trial: IndexedTrial, run: RecordedRun) -> PlannedTask:
    task = unplanned_task(trial.task, {"path": trial.task}, trial.dataset)
    task["digest"], task["error"] = trial.task_digest or "", run["error"]
    return task


def _matching_task(trial: IndexedTrial, tasks: list[PlannedTask]) -> PlannedTask:
    if not tasks:
        raise _NotRegradableError(f"this job has no task named {trial.task}")
    tasks = [task for task in tasks if task["dataset"] == trial.dataset] or tasks
    tasks = [task for task in tasks if task["variant"] in (trial.variant, None)]
    if not tasks:
        raise _NotRegradableError(f"this job has variants, and none is named {trial.variant}")
    if len({task["directory"] for task in tasks}) > 1:
        raise _NotRegradableError(f"this job has several tasks named {trial.task}")
    return tasks[0]


def _check_record(record: Path, plan: TaskPlan) -> None:
    for step in plan["steps"]:
        if step["verifier"] is None:
            raise _NotRegradableError("this job's verifier.mode is none")
        if step["verifier"]["environment"] is None:
            raise _NotRegradableError(
                "a shared verifier needs the agent's container, which is gone. "
                "If the artifacts are all that the tests read, set verifier.mode to separate"
            )
        if step["verifier"].get("separation") == "nothing-kept":
            raise _NotRegradableError(
                "its task was written for a shared verifier and names no artifacts, so the tests would see none of the "
                f"agent's work. Run the agent again, and {MEND}"
            )
    result = _read(record / "result.json", dict, "it has no result, so it has not finished or never ran")
    if "record" not in result.get("seatrial", {}):
        raise _NotRegradableError("its result.json is damaged")
    recorded = wire.convert(RunRecord, result["seatrial"]["record"])
    if recorded.is_forfeit:
        return  # the runner carries its 0 over: as an error it would raise the mean
    ran, declared = [step.name for step in recorded.steps], [step["name"] for step in plan["steps"]]
    if not ran:
        raise _NotRegradableError("it ended before its agent ran")
    # A trial that min_reward stopped has fewer. Only the new verdict can tell whether it would stop there again.
    if ran != declared[: len(ran)]:
        raise _NotRegradableError(f"it ran the steps {ran}, and the task has {declared}")
    for earlier, step in zip(recorded.steps, plan["steps"], strict=False):
        if "agent_execution" in earlier.timings:
            _check_artifacts(record / "steps" / step["name"] if step["name"] else record, step)


def _check_artifacts(outputs: Path, step: Step) -> None:
    where = f"step {step['name']}: " if step["name"] else ""
    manifest = _read(outputs / "artifacts/manifest.json", list, f"{where}it collected no artifacts")
    problems = [
        f"{artifact['source']} {problem}"
        for artifact in step["artifacts"]
        if (problem := _artifact_problem(artifact, manifest, outputs))
    ]
    if problems:
        raise _NotRegradableError(where + "; ".join(problems[:5]))


def _artifact_problem(artifact: Artifact, manifest: list[Any], outputs: Path) -> str | None:
    source = (artifact["service"], artifact["source"].rstrip("/"))
    entries = [entry for entry in manifest if (entry.get("service") or "main", entry["source"].rstrip("/")) == source]
    if not entries:
        return "was not collected"
    destination = f"artifacts/{artifact['destination']}".rstrip("/")
    here = [entry for entry in entries if entry["destination"].rstrip("/") == destination]
    if not here:
        return f"was stored at {entries[0]['destination']}, and is now declared at {destination}"
    entry = next((entry for entry in here if entry["status"] != "skipped"), None)
    if entry is None:
        return "was skipped, as its destination overlaps another's"
    if entry["status"] == "failed":
        return None  # the agent did not leave it, which is for the tests to judge
    if entry["type"] == "directory" and set(entry.get("exclude") or []) != set(artifact["exclude"]):
        return f"was collected with exclude = {entry.get('exclude') or []}, and now has {artifact['exclude']}"
    if entry["status"] == "ok" and not (outputs / destination).exists():
        return "is no longer in the store"
    return None


def _read(file: Path, kind: type, if_missing: str) -> Any:
    try:
        content = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise _NotRegradableError(if_missing) from None
    except ValueError:
        content = None
    if not isinstance(content, kind):
        raise _NotRegradableError(f"its {file.name} is damaged")
    return content
