"""Harbor's own code reads the same files, and has to reach the same figures."""

import json
import random
import uuid

import pytest

from seatrial.api.status import TrialCounts
from seatrial.client.sources import DirectorySource
from seatrial.harbor import job_writer
from seatrial.harbor.voiding_errors import VOIDING_ERRORS
from seatrial.protocol.errors import Error
from seatrial.protocol.result import RetryRecord, TaskRef, Usage
from seatrial.results.records import JobRecord, TrialRecord
from tests.support.harbor import ask_harbor
from tests.support.jobs import BEGAN, raised, result, write_job, write_trial

SCRIPT = """
import json, pathlib, sys
from harbor.metrics.mean import Mean
from harbor.models.job.config import JobConfig
from harbor.models.job.result import JobResult, JobStats
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.error_policy import ERROR_POLICIES
from harbor.models.trial.result import TrialResult
from harbor.utils.pass_at_k import compute_pass_at_k_by_evals

answer = {"voiding": [name for name, policy in ERROR_POLICIES.items() if not policy.has_valid_reward]}
for job in pathlib.Path(json.load(sys.stdin)).iterdir():
    JobConfig.model_validate_json((job / "config.json").read_text())
    JobResult.model_validate_json((job / "result.json").read_text())
    for path in job.glob("*/config.json"):
        TrialConfig.model_validate_json(path.read_text())
    trials = [TrialResult.model_validate_json(path.read_text()) for path in sorted(job.glob("*/result.json"))]
    valid = [trial.verifier_result.rewards for trial in trials if trial.reward_valid]
    answer[job.name] = {
        "scored": len(valid),
        "mean": Mean().compute(valid),
        "pass_at_k": next(iter(compute_pass_at_k_by_evals(trials).values()), {}),
        "stats": JobStats.from_trial_results(trials, n_retries=1).model_dump(mode="json"),
    }
print(json.dumps(answer))
"""
REWARDS = {
    "binary": lambda chance: chance.choice([0, 1, 1.0]),
    "fractions": lambda chance: chance.random(),
    "one-key": lambda chance: {"accuracy": chance.choice([0, 1])},
    "ragged-keys": lambda chance: {key: chance.choice([0, 1]) for key in chance.sample(["reward", "b", "c"], 2)},
}
ERRORS = [
    *[None] * 12,
    "AgentTimeoutError",
    "ApiRateLimitError",
    "RuntimeError",
    raised("MemoryLimitExceededError", policy_override={"has_valid_reward": True}),
    raised("AgentTimeoutError", policy_override={"has_valid_reward": False}),
]
RETRY = RetryRecord("pod-1", "agent", Error("PodLostError", "gone"), "2026-03-01T12:00:00Z")


def live(name, phase, **fields):
    return TrialRecord(name=name, task_ref=TaskRef("x", "suite"), agent="a", model="p/m", phase=phase, **fields)


LIVE = [
    live("a-stored", "Scored", rewards={"reward": 1}, usage=Usage(1200, 200, 300, 0.5), retries=[RETRY]),
    live("b-lost", "Errored", error=Error("PodLostError", "gone")),
    live("c-forfeit", "Scored", rewards={"reward": 0}, error=Error("MemoryLimitExceededError")),
    live("d-cancelled", "Cancelled"),
    live("e-overruled", "Errored", error=Error("TrialTimeoutError")),
    live("f-rerunning", "Running"),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root, chance = tmp_path_factory.mktemp("jobs"), random.Random(3)
    for name, draw in REWARDS.items():
        failed_step = [{"step_name": "one", "exception_info": raised("VerifierTimeoutError")}]
        trials = [result(f"task-{index % 4}", draw(chance), error=chance.choice(ERRORS)) for index in range(64)]
        write_job(root / name, [*trials, result("task-0", draw(chance), step_results=failed_step)])
    for name in ("a-stored", "e-overruled", "f-rerunning"):
        write_trial(root / "pulled", name, result("x", 1, agent="a", model="p/m", cost=0.5))
    job = JobRecord(
        id="j",
        name="j",
        path="",
        uid=str(uuid.uuid4()),
        rows=[],
        started_at=BEGAN,
        phase="Running",
        counts=TrialCounts(total=len(LIVE)),
    )
    job_writer.complete(root / "pulled", job, LIVE, "team")
    return root


@pytest.fixture(scope="module")
def harbor(jobs):
    return ask_harbor(SCRIPT, str(jobs))


def test_the_same_errors_void_a_reward(harbor):
    assert set(harbor["voiding"]) == VOIDING_ERRORS


@pytest.mark.parametrize("name", REWARDS)
def test_mean_and_pass_at_k_equal_harbors(jobs, harbor, name):
    (row,) = DirectorySource(jobs).job(name).rows
    # Harbor reads a key that a trial lacks as 0, and gives pass@k only where every task has k attempts.
    with_zeros = {key: each.sum / row.scored for key, each in row.rewards.items()}
    means = with_zeros if len(row.rewards) > 1 else {"mean": row.mean}
    of_all_tasks = {k: estimate for k, estimate in row.pass_at_k.items() if row.pass_at_k_tasks[k] == 4}
    assert row.scored == harbor[name]["scored"] < 64
    assert means == pytest.approx(harbor[name]["mean"], abs=1e-12)
    assert of_all_tasks == pytest.approx(harbor[name]["pass_at_k"], abs=1e-12)
    assert bool(row.pass_at_k) == (name in ("binary", "one-key"))


def test_a_pulled_jobs_stats_are_what_harbor_counts_from_its_trials(jobs, harbor):
    ours, theirs = json.loads((jobs / "pulled/result.json").read_text())["stats"], harbor["pulled"]["stats"]
    for key in ("n_completed_trials", "n_errored_trials", "n_cancelled_trials", "n_input_tokens", "cost_usd"):
        assert ours[key] == theirs[key]
    ours, theirs = ours["evals"]["a__m__suite"], theirs["evals"]["a__m__suite"]
    for key in ("n_trials", "n_errors", "exception_stats"):
        assert ours[key] == theirs[key]
    assert ours["metrics"] == [harbor["pulled"]["mean"]] == [{"mean": 0.5}]
    assert ours["pass_at_k"] == harbor["pulled"]["pass_at_k"] == {"2": 1}


def test_a_pulled_job_reads_back_as_the_cluster_had_it(jobs):
    source = DirectorySource(jobs / "pulled")
    found = sorted(source.trials(source.job("pulled")), key=lambda trial: trial.name)
    assert [(t.phase, t.rewards, t.retries) for t in found] == [(t.phase, t.rewards, t.retries) for t in LIVE]
