"""How the reconcilers get a disputed trial its control, on an API server in memory."""

import asyncio
from collections import Counter

import pytest

from seatrial.protocol import names
from tests.support.memory_cluster import simulated

LOOPING, SOUND = ({"name": name, "command": ["true"]} for name in ("looping", "sound"))


def verdicts(cluster, agent="looping"):
    statuses = (trial["status"] for trial in cluster.trials("job") if trial["spec"]["agent"]["name"] == agent)
    return Counter((each["phase"], each["error"]["blame"], each["control"]["kind"]) for each in statuses)


def controls(cluster):
    return cluster.server.list("trials", None, names.CONTROL_LABEL)


@pytest.mark.parametrize("parallelism", [1, 5])
def test_one_run_of_each_solution_settles_every_attempt(parallelism):
    @simulated
    async def history(cluster):
        def check(*_):
            assert len(cluster.pods("agent")) <= parallelism

        cluster.server.watchers.append(check)
        cluster.apply("job", "shared", "unsound", agents=[LOOPING], attempts=3, parallelism=parallelism)
        status = await cluster.finished("job")
        assert verdicts(cluster) == {("Scored", "agent", "solution"): 3, ("Errored", "task", "solution"): 3}
        assert [(row["agent"], row["scored"], row["mean"]) for row in status["results"]] == [("looping", 3, 0)]
        assert (len(controls(cluster)), set(cluster.agent_runs.values())) == (2, {1})
        assert status["usage"]["inputTokens"] == 90 * (6 + 2), "the controls' cost is counted"
        for trial in cluster.trials("job"):
            stored = cluster.store[trial["spec"]["directory"]]["outcome"]
            assert stored["error"]["blame"] == trial["status"]["error"]["blame"]

    history()


@simulated
async def test_no_control_runs_unless_an_end_is_disputed(cluster):
    cluster.apply("job", "shared", "erring", agents=[SOUND])
    await cluster.finished("job")
    assert (controls(cluster), len(cluster.agent_runs)) == ([], 2)


@simulated
async def test_a_jobs_own_oracle_is_the_control(cluster):
    cluster.apply("job", "shared", "unsound", agents=[LOOPING, {"name": "oracle"}], parallelism=1)
    await cluster.finished("job")
    assert verdicts(cluster) == {("Scored", "agent", "solution"): 1, ("Errored", "task", "solution"): 1}
    assert (controls(cluster), len(cluster.agent_runs)) == ([], 4)


@pytest.mark.parametrize(
    ("agents", "verdict"), [([LOOPING, SOUND], ("Scored", "agent", "trial")), ([LOOPING], ("Errored", "task", "none"))]
)
def test_without_a_solution_another_trial_is_the_control(agents, verdict):
    @simulated
    async def history(cluster):
        cluster.apply("job", "unsolved", agents=agents, attempts=2, parallelism=1)
        await cluster.finished("job")
        assert (verdicts(cluster), controls(cluster)) == ({verdict: 2}, [])

    history()


@simulated
async def test_a_control_that_fails_for_another_cause_blames_neither_and_can_be_retried(cluster):
    """The erring task's provider fails on the first run of the control too."""
    cluster.apply("job", "erring", agents=[LOOPING])
    await cluster.finished("job")
    cluster.edit("job", retryErrored="1")
    await cluster.finished("job")
    assert verdicts(cluster) == {("Errored", "provider", "solution"): 1}
    cluster.edit("job", retryErrored="2")
    await cluster.finished("job")
    assert verdicts(cluster) == {("Scored", "agent", "solution"): 1}


@pytest.mark.parametrize("disturbance", ["restart", "cancel"])
def test_a_wait_for_a_control_outlasts(disturbance):
    @simulated
    async def history(cluster):
        cluster.agent_seconds = (20, 20)
        cluster.apply("job", "shared", agents=[LOOPING])
        await cluster.until(lambda: controls(cluster))
        await asyncio.sleep(5)
        assert cluster.job("job")["status"]["reason"] == "AwaitingControl"
        if disturbance == "restart":
            await cluster.restart()
        else:
            cluster.edit("job", cancel=True)
            assert (await cluster.finished("job"))["trials"]["cancelled"] == 1
            cluster.edit("job", cancel=False)
        await cluster.finished("job")
        (trial,) = cluster.trials("job")
        assert (verdicts(cluster), cluster.agent_runs[trial["spec"]["directory"]]) == (
            {("Scored", "agent", "solution"): 1},
            1,
        )

    history()


@simulated
async def test_a_retry_of_a_trial_whose_work_was_kept_runs_no_agent(cluster):
    cluster.apply("job", "separate-erring", "shared-erring", agents=[SOUND])
    await cluster.finished("job")
    cluster.edit("job", retryErrored="1")
    status = await cluster.finished("job")
    assert (status["trials"]["scored"], status["work"]) == (2, {"keep": 0, "regrade": 1, "run": 1})
    runs = {
        each["spec"]["task"]["name"]: cluster.agent_runs[each["spec"]["directory"]] for each in cluster.trials("job")
    }
    assert runs == {"separate-erring": 1, "shared-erring": 2}
