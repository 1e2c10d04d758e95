"""A job with a variant, graded again with a verifier overlay."""

import pytest

from tests.support.tasks import SEPARATE, command_agent, rewarding, stepped_task, task

AGENT = """
cat > /logs/artifacts/instruction
if grep -q crashes /logs/artifacts/instruction; then tail /dev/zero; kill -9 1; fi
"""
KEPT = [
    task("single", toml=SEPARATE, check="false"),
    stepped_task("stepped", check="false"),
    task("crashes", toml=SEPARATE, environment="memory_mb = 32"),
    task("shared"),
]


@pytest.fixture(scope="module")
def regraded(module_ns):
    variants = [{"name": "terse", "instruction": "Be brief. {{ instruction }}"}]
    module_ns.run_job("first", tasks=[*KEPT, task("dropped")], agents=[command_agent(AGENT)], variants=variants)
    overlay = {"inline": {"files": {"test.sh": rewarding("grep -q '^Be brief. Do' /logs/artifacts/instruction")}}}
    module_ns.run_job("second", tasks=KEPT, regrade={"job": "first"}, verifier={"overlay": overlay})
    return module_ns.by_task("second")


@pytest.mark.parametrize("name", ["single", "stepped"])
def test_the_overlay_grades_what_the_agent_left(module_ns, regraded, name):
    assert module_ns.by_task("first")[name]["status"]["rewards"] == {"reward": 0}
    trial = regraded[name]
    assert trial["status"].get("rewards") == {"reward": 1}, trial["status"]
    assert (trial["spec"]["agent"]["name"], trial["spec"]["variant"]) == ("scripted", "terse")


def test_a_crash_still_scores_nothing(regraded):
    status = regraded["crashes"]["status"]
    assert (status.get("rewards"), status["error"]["type"]) == ({"reward": 0}, "MemoryLimitExceededError")


@pytest.mark.parametrize(("name", "cause"), [("shared", "shared verifier"), ("dropped", "no task named dropped")])
def test_what_cannot_be_regraded_is_named(regraded, name, cause):
    error = regraded[name]["status"]["error"]
    assert (error["type"], cause in error["message"]) == ("RegradeError", True), error
