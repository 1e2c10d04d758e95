"""A trial's config.json, lock.json and result.json, as Harbor's own tools read them."""

import time
from typing import Any

from seatrial.protocol import errors
from seatrial.protocol.order import Order
from seatrial.protocol.plan import Error
from seatrial.protocol.report import Outcome, StepOutcome, Usage
from seatrial.protocol.run_record import Record, StepRecord, Timings
from seatrial.runner.clock import stamp
from seatrial.store.layout import FORMAT_VERSION

Json = dict[str, Any]
# Harbor has a closed list of providers, and takes any other by its import path.
_ENVIRONMENT = {"import_path": "seatrial:Kubernetes"}
_TOKENS = {"n_input_tokens": "input_tokens", "n_cache_tokens": "cached_tokens", "n_output_tokens": "output_tokens"}


def config(order: Order) -> Json:
    task = order["task"]
    return {
        "task": {**task["origin"], "source": task["dataset"]},
        "trial_name": order["trial"]["name"],
        "trials_dir": order["trial"]["job_directory"],
        "job_id": order["job"]["uid"],
        **_setting(order),
    }


def lock(order: Order) -> Json:
    task = order["task"]
    kind = "git" if "git_url" in task["origin"] else "local"
    return {"task": {"name": task["name"], "type": kind, "digest": task["digest"], **task["origin"]}, **_setting(order)}


def result(order: Order, record: Record, outcome: Outcome, earlier_runs: list[int]) -> Json:
    task, trial, now = order["task"], order["trial"], stamp(time.time())
    single = record["steps"][0] if record["steps"] and record["steps"][0]["name"] is None else None
    steps = [_step_result(*pair, now) for pair in zip(record["steps"], outcome["steps"], strict=True)]
    return {
        "id": trial["uid"],
        "task_name": task["name"],
        "trial_name": trial["name"],
        "trial_uri": f"seatrial://{order['job']['namespace']}/{trial['job_directory']}/{trial['name']}",
        "task_id": task["origin"],
        "source": task["dataset"],
        "task_checksum": task["digest"].removeprefix("sha256:"),
        "config": config(order),
        "agent_info": _agent_info(order, record),
        "agent_result": _agent_result(single["agent_usage"]) if single else None,
        "verifier_result": {"rewards": outcome["rewards"]} if outcome["rewards"] else None,
        "verifier_environment_mode": single["mode"] if single else None,
        # Harbor counts a step's error and the trial's as two.
        "exception_info": _exception(outcome["error"], now) if single or not steps else None,
        "started_at": stamp(record["started_at"]),
        "finished_at": now,
        **_timings(record["timings"] | (single["timings"] if single else {})),
        "step_results": None if single or not steps else steps,
        "seatrial": _extras(order, record, outcome, earlier_runs),
    }


def _setting(order: Order) -> Json:
    return {
        "agent": {"name": order["agent"]["name"], "model_name": order["agent"]["model"]},
        "environment": _ENVIRONMENT,
        "verifier": {"disable": order["settings"]["verifierMode"] == "none"},
    }


def _extras(order: Order, record: Record, outcome: Outcome, earlier_runs: list[int]) -> Json:
    trial, agent = order["trial"], order["agent"]
    return {
        "format": FORMAT_VERSION,
        "job": order["job"],
        "agent": agent["name"],
        "agent_type": agent["type"],
        "model": agent["model"],
        "variant": trial["variant"],
        "attempt": trial["attempt"],
        "run": record["run"],
        "task_digest": order["task"]["digest"],
        "identity": {"agent": trial["agent_identity"], "verifier": trial["verifier_identity"]},
        "settings": order["settings"],
        "images": {name: image["reference"] for name, image in order["images"].items()},
        "regrade_of": order["regrade"]["directory"] if order["regrade"] else None,
        "usage": record["usage"],
        "retries": earlier_runs,
        "outcome": outcome,
        "record": record,
    }


def _agent_info(order: Order, record: Record) -> Json:
    agent, model = order["agent"], None
    if agent["model"]:
        provider, slash, name = agent["model"].partition("/")
        model = {"name": name, "provider": provider} if slash else {"name": provider, "provider": None}
    return {"name": agent["name"], "version": record["agent_version"] or "unknown", "model_info": model}


def _agent_result(usage: Usage | None) -> Json:
    counted: Json = dict(usage or {})
    return {theirs: counted.get(ours) for theirs, ours in _TOKENS.items()} | {"cost_usd": counted.get("cost_usd")}


def _step_result(step: StepRecord, ended: StepOutcome, now: str) -> Json:
    return {
        "step_name": step["name"],
        "agent_result": _agent_result(step["agent_usage"]),
        "verifier_result": {"rewards": ended["rewards"]} if ended["rewards"] else None,
        "exception_info": _exception(ended["error"], now),
        **_timings(step["timings"]),
    }


def _exception(error: Error | None, now: str) -> Json | None:
    if error is None:
        return None
    details: Json = {
        "exception_type": error["type"],
        "exception_message": error["message"],
        "exception_traceback": "",
        "occurred_at": now,
    }
    if error["type"] in errors.FORFEITS:
        # Without this, Harbor's tools would leave the 0 out of a mean.
        details["policy_override"] = {"should_retry": False, "has_valid_reward": True}
    return details


def _timings(timings: Timings) -> Json:
    return {
        phase: {"started_at": stamp(began), "finished_at": stamp(ended)} for phase, (began, ended) in timings.items()
    }
