"""Completes a downloaded job, so that Harbor's tools read in it what the cluster knows."""

import json
import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from seatrial.api.status import Usage
from seatrial.harbor import job_reader
from seatrial.results.intervals import mean
from seatrial.results.records import Fault, JobRecord, Spent, TrialRecord, count, scores
from seatrial.results.statistics import graded_only, pass_at_k, total_usage
from seatrial.store.files import LocalFiles

Document = dict[str, Any]


def complete(directory: Path, job: JobRecord, trials: Sequence[TrialRecord]) -> None:
    """`directory` holds a copy of the job's files, with no trial's but those of `trials`."""
    directory.mkdir(parents=True, exist_ok=True)
    files = LocalFiles(directory)
    for trial in trials:
        _complete_trial(files, job, trial)
    if not (directory / job_reader.CONFIG).exists():
        _write(directory / job_reader.CONFIG, {"job_name": job.name})
    _write(directory / job_reader.RESULT, _job_result(job, trials))


def _complete_trial(files: LocalFiles, job: JobRecord, trial: TrialRecord) -> None:
    directory = files.root / trial.name
    if "/" in trial.name or trial.name in ("", ".", "..") or directory.is_symlink():
        raise job_reader.UnreadableJob(f"{trial.name!r} is not the name of a trial's directory")
    if not trial.finished:
        # What is there is from a try that has been given up.
        (directory / job_reader.RESULT).unlink(missing_ok=True)
        return
    recorded = job_reader.read_trial(files, trial.name)
    if recorded and (recorded.phase, recorded.rewards) == (trial.phase, trial.rewards):
        same_error = (recorded.error and recorded.error.type) == (trial.error and trial.error.type)
        if same_error and recorded.retries == trial.retries:
            return
        if same_error:
            result = json.loads(files.read(f"{trial.name}/{job_reader.RESULT}"))
            result.setdefault("seatrial", {})["retry_records"] = msgspec.to_builtins(trial.retries)
            _write(directory / job_reader.RESULT, result)
            return
    result = _trial_result(job, trial, directory)
    directory.mkdir(exist_ok=True)
    _write(directory / job_reader.RESULT, result)
    if not (directory / job_reader.CONFIG).exists():
        _write(directory / job_reader.CONFIG, result["config"])


def _trial_result(job: JobRecord, trial: TrialRecord, directory: Path) -> Document:
    """For a trial whose end only the operator saw."""
    ended = trial.finished_at or job.finished_at or datetime.now(UTC)
    error = trial.error or (Fault("CancelledError") if trial.phase == "Cancelled" else None)
    provider, name = _split_model(trial.model)
    outcome = {"rewards": trial.rewards, "error": error, "steps": trial.steps, "refused_hosts": trial.refused_hosts}
    return {
        "id": uuid.uuid5(_job_id(job), trial.name),
        "task_name": trial.task,
        "trial_name": trial.name,
        "trial_uri": directory.resolve().as_uri(),
        "task_id": {"path": trial.task},
        "source": trial.dataset,
        "task_checksum": (trial.task_digest or "").removeprefix("sha256:"),
        "config": {
            "task": {"path": trial.task, "source": trial.dataset},
            "trial_name": trial.name,
            "job_id": _job_id(job),
            "agent": {"name": trial.agent, "model_name": trial.model},
            "environment": {"import_path": "seatrial"},
        },
        "agent_info": {
            "name": trial.agent,
            "version": trial.agent_version or "unknown",
            "model_info": {"name": name, "provider": provider} if name else None,
        },
        "agent_result": _tokens(trial.usage) if trial.usage else None,
        "verifier_result": {"rewards": trial.rewards} if trial.rewards else None,
        "exception_info": error
        and {
            "exception_type": error.type,
            "exception_message": error.message,
            "exception_traceback": "",
            "occurred_at": ended,
            "policy_override": {"has_valid_reward": trial.phase == "Scored"},
        },
        "started_at": trial.started_at or ended,
        "finished_at": ended,
        "seatrial": {
            "outcome": outcome,
            "variant": trial.variant,
            "attempt": trial.attempt,
            "retry_records": trial.retries,
        },
    }


def _job_result(job: JobRecord, trials: Sequence[TrialRecord]) -> Document:
    counts = count(trials, job.counts.total)
    finished = [trial for trial in trials if trial.finished]
    groups: dict[str, list[TrialRecord]] = defaultdict(list)
    for trial in finished:
        parts = (trial.agent, _split_model(trial.model)[1], trial.dataset or "adhoc")
        groups["__".join(part for part in parts if part)].append(trial)
    usage = total_usage(trial.usage for trial in finished)
    now = datetime.now(UTC)
    return {
        "id": _job_id(job),
        "started_at": job.started_at or now,
        "updated_at": job.finished_at or now,
        "finished_at": job.finished_at or (now if job.finished else None),
        "n_total_trials": counts.total,
        "stats": {
            "n_completed_trials": len(finished),
            "n_errored_trials": sum(_error_type(trial) is not None for trial in finished),
            "n_running_trials": counts.running,
            "n_pending_trials": counts.pending,
            "n_cancelled_trials": counts.cancelled,
            "n_retries": sum(len(trial.retries) for trial in trials),
            "evals": {key: _evaluation(members) for key, members in groups.items()},
            **(_tokens(usage) if usage else {}),
        },
        "seatrial": {"phase": job.phase, "message": job.message},
    }


def _evaluation(trials: Sequence[TrialRecord]) -> Document:
    rewards: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    errors: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        for key, value in (trial.rewards or {}).items():
            rewards[key][repr(float(value))].append(trial.name)
        if kind := _error_type(trial):
            errors[kind].append(trial.name)
    graded = graded_only(scores(trials))
    sums: dict[str, list[float]] = defaultdict(list)
    for score in graded:
        for key, value in (score.rewards or {}).items():
            sums[key if len(rewards) > 1 else "mean"].append(value)
    return {
        "n_trials": len(graded),
        "n_errors": sum(map(len, errors.values())),
        "metrics": [{key: mean(values) * (len(values) / len(graded)) for key, values in sorted(sums.items())}]
        if graded
        else [],
        "pass_at_k": pass_at_k(graded, max_k=len(graded)),
        "reward_stats": rewards,
        "exception_stats": errors,
    }


def _error_type(trial: TrialRecord) -> str | None:
    return trial.error.type if trial.error else "CancelledError" if trial.phase == "Cancelled" else None


def _split_model(model: str | None) -> tuple[str | None, str | None]:
    provider, slash, name = (model or "").partition("/")
    return (provider, name) if slash else (None, model)


def _tokens(usage: Spent | Usage) -> Document:
    return {
        "n_input_tokens": usage.input_tokens,
        "n_cache_tokens": usage.cached_tokens,
        "n_output_tokens": usage.output_tokens,
        "cost_usd": usage.cost_usd,
    }


def _job_id(job: JobRecord) -> uuid.UUID:
    return uuid.UUID(job.uid) if job.uid else uuid.uuid5(uuid.NAMESPACE_URL, job.id)


def _write(path: Path, document: Document) -> None:
    """Whole or not at all, and never through a link."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    draft.replace(path)
