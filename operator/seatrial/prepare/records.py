"""The files in a job's directory that describe the job."""

from typing import Any

from seatrial.api.identity import WantedTrial, wanted_trials
from seatrial.harbor.job_start import new_job_files
from seatrial.prepare.context import PrepareContext
from seatrial.protocol import names
from seatrial.protocol.plan import JobPlan
from seatrial.protocol.trial_index import IndexedTrial, TrialIndex
from seatrial.store import layout


def write_records(context: PrepareContext, job: dict[str, Any], plan: JobPlan) -> None:
    trials = [_indexed(trial, context.name) for trial in wanted_trials(context.spec, plan)]
    metadata = {key: job["metadata"].get(key) for key in ("name", "namespace", "uid", "creationTimestamp")}
    manifest = {"apiVersion": names.API_VERSION, "kind": "EvalJob", "metadata": metadata, "spec": job["spec"]}
    files = {
        layout.PINS: context.pins.current,
        layout.JOB_MANIFEST: manifest,
        layout.TRIAL_INDEX: TrialIndex(layout.FORMAT_VERSION, trials),
        **new_job_files(context.name, context.uid, metadata["creationTimestamp"], context.spec, len(trials)),
    }
    for name, content in files.items():
        context.store.write_json(f"{layout.job_directory(context.name, context.uid)}/{name}", content)


def _indexed(trial: WantedTrial, job: str) -> IndexedTrial:
    cell, task = trial.cell, trial.cell.task
    return IndexedTrial(
        directory=trial.directory_name(),
        trial=trial.object_name(job),
        task=task["name"],
        dataset=task["dataset"],
        task_directory=task["directory"],
        task_digest=task["digest"],
        instructions=[step["instruction"] for step in task["plan"]["steps"]] if task["plan"] else [],
        agent=cell.agent.name,
        model=cell.agent.model,
        variant=cell.variant,
        attempt=trial.attempt,
        error=(cell.recorded and cell.recorded["error"]) or task["error"],
    )
