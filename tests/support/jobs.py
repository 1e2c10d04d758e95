"""Writes jobs directories as Harbor does."""

import json
import uuid
from datetime import UTC, datetime, timedelta

BEGAN = datetime(2026, 3, 1, 12, tzinfo=UTC)
PHASES = {"environment_setup": 4, "agent_setup": 2, "agent_execution": 30, "verifier": 6}


def raised(kind, message="It went wrong.", **more):
    fields = {"exception_message": message, "exception_traceback": "", "occurred_at": BEGAN.isoformat()}
    return {"exception_type": kind, **fields, **more}


def result(task, reward=1, *, agent="oracle", model=None, dataset="suite", error=None, cost=None, **more):
    """A trial's result.json. `reward` is a number, a dictionary or None; `error` a type or what `raised` gives."""
    provider, _, model_name = (model or "").rpartition("/")
    tokens = {"n_input_tokens": 1200, "n_cache_tokens": 200, "n_output_tokens": 300, "cost_usd": cost}
    timings, clock = {}, BEGAN
    for phase, seconds in PHASES.items():
        timings[phase] = {"started_at": clock.isoformat(), "finished_at": (clock + timedelta(0, seconds)).isoformat()}
        clock += timedelta(0, seconds)
    rewards = reward if isinstance(reward, dict) else {"reward": reward}
    return {
        "task_name": task,
        "trial_name": "unnamed",
        "trial_uri": "file:///jobs",
        "task_id": {"path": task},
        "source": dataset,
        "task_checksum": "0" * 64,
        "config": {"task": {"path": task, "source": dataset}, "agent": {"name": agent, "model_name": model}},
        "agent_info": {
            "name": agent,
            "version": "1.0",
            "model_info": model and {"name": model_name, "provider": provider or None},
        },
        "agent_result": tokens if model else None,
        "verifier_result": None if reward is None else {"rewards": rewards},
        "exception_info": raised(error) if isinstance(error, str) else error,
        "started_at": BEGAN.isoformat(),
        "finished_at": clock.isoformat(),
        **timings,
        **more,
    }


def write(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = json.dumps(content, indent=4)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_trial(job, name, document):
    write(job / name, {"config.json": document["config"], "result.json": document | {"trial_name": name}})


def write_job(job, results, *, total=None, began=BEGAN):
    """The trials are named t0, t1 and so on. With a `total` beyond them, the job is still running."""
    for number, document in enumerate(results):
        write_trial(job, f"t{number}", document)
    ended = None if total else (began + timedelta(minutes=9)).isoformat()
    summary = {"id": str(uuid.uuid4()), "started_at": began.isoformat(), "finished_at": ended}
    write(job, {"config.json": {}, "result.json": summary | {"n_total_trials": total or len(results)}})
    return job
