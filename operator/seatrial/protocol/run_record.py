"""All that has happened in a trial so far, which pods pass on through the store, and the outcome that follows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypedDict

from seatrial.protocol import errors
from seatrial.protocol.plan import Error, Step, TaskPlan
from seatrial.protocol.report import Outcome, StepOutcome, Usage

Rewards = dict[str, float]
Timings = dict[str, list[float]]  # when each of Harbor's phases began and ended
FORFEITED: Rewards = {"reward": 0.0}


class StepRecord(TypedDict):
    name: str | None
    mode: Literal["shared", "separate"] | None
    rewards: Rewards | None
    errors: list[Error]
    agent_errors: int  # how many of the errors came before verification; a regrade keeps those
    agent_usage: Usage | None
    timings: Timings


class Record(TypedDict):
    run: int
    started_at: float
    agent_version: str | None
    errors: list[Error]  # those before the first step
    steps: list[StepRecord]
    timings: Timings
    refused_hosts: list[str]
    usage: Usage | None
    handed_over: bool  # the agent pod has ended, so the last step's verifier pod concludes the trial


def new_record(run: int) -> Record:
    return {
        "run": run,
        "started_at": time.time(),
        "agent_version": None,
        "errors": [],
        "steps": [],
        "timings": {},
        "refused_hosts": [],
        "usage": None,
        "handed_over": False,
    }


def new_step(name: str | None) -> StepRecord:
    return {
        "name": name,
        "mode": None,
        "rewards": None,
        "errors": [],
        "agent_errors": 0,
        "agent_usage": None,
        "timings": {},
    }


@contextmanager
def timed(timings: Timings, phase: str) -> Iterator[None]:
    began = time.time()
    try:
        yield
    finally:
        timings[phase] = [began, time.time()]


def combined(first: Usage | None, second: Usage | None, sign: int = 1) -> Usage | None:
    """With a sign of -1, the second is taken from the first. One unknown cost makes the total unknown."""
    if first is None or second is None:
        return first or second
    costs = first["cost_usd"], second["cost_usd"]
    return {
        "input_tokens": first["input_tokens"] + sign * second["input_tokens"],
        "cached_tokens": first["cached_tokens"] + sign * second["cached_tokens"],
        "output_tokens": first["output_tokens"] + sign * second["output_tokens"],
        "cost_usd": None if costs[0] is None or costs[1] is None else costs[0] + sign * costs[1],
    }


def all_errors(record: Record) -> list[Error]:
    return record["errors"] + [error for step in record["steps"] for error in step["errors"]]


def decisive(found: list[Error]) -> Error | None:
    """A forfeit outranks the rest, so that no later trouble can turn it into an error or a retry."""
    return min(
        found, key=lambda error: (error["type"] not in errors.FORFEITS, error["type"] in errors.SCORED), default=None
    )


def is_forfeit(record: Record) -> bool:
    return any(error["type"] in errors.FORFEITS for error in all_errors(record))


def is_gradable(record: Record) -> bool:
    return all(error["type"] in errors.SCORED - errors.FORFEITS for error in all_errors(record))


def may_go_on(record: Record, step: Step) -> bool:
    """Whether the step after this one runs."""
    last = record["steps"][-1]
    if not is_gradable(record) or (last["errors"] and last["rewards"] is None):
        return False
    rewards = last["rewards"]
    return rewards is None or all(key in rewards and rewards[key] >= least for key, least in step["min_reward"].items())


def outcome(record: Record, plan: TaskPlan) -> Outcome:
    error = decisive(all_errors(record))
    seconds: dict[str, float] = {}
    for timings in (record["timings"], *(step["timings"] for step in record["steps"])):
        for phase, (began, ended) in timings.items():
            seconds[phase] = round(seconds.get(phase, 0) + ended - began, 3)
    return {
        "rewards": _rewards(record, plan),
        "error": error,
        "steps": [_step_outcome(step) for step in record["steps"]],
        "agent_version": record["agent_version"],
        "refused_hosts": record["refused_hosts"],
        "seconds": seconds,
    }


def _step_outcome(step: StepRecord) -> StepOutcome:
    error = decisive(step["errors"])
    rewards = FORFEITED if error and error["type"] in errors.FORFEITS else step["rewards"]
    return {"name": step["name"], "mode": step["mode"], "rewards": rewards, "error": error}


def _rewards(record: Record, plan: TaskPlan) -> Rewards | None:
    if is_forfeit(record):
        return FORFEITED
    if not record["steps"] or not is_gradable(record):
        return None
    if all(step["verifier"] is None for step in plan["steps"]):
        return {}
    if plan["reward_strategy"] == "final":
        return record["steps"][-1]["rewards"]
    graded = [step["rewards"] for step in record["steps"] if step["rewards"] is not None]
    keys = dict.fromkeys(key for rewards in graded for key in rewards)
    return {key: sum(rewards.get(key, 0) for rewards in graded) / len(graded) for key in keys} or None
