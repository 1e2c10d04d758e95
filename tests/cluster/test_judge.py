"""A judge's failure is never the agent's 0, and a judge never spends the agent's budget."""

import pytest

from tests.support.cluster import condition
from tests.support.models import ModelPod, counted_usage, outcome, sent_usage
from tests.support.tasks import SEPARATE, command_agent, rewarding, stepped_task, task

# Succeeds if the route answers 200. Bash alone starts sooner than Python.
ASK = r"""
ask() {
  local body='{"model": "'$OPENAI_MODEL'", "messages": [{"role": "user", "content": "'$1'"}]}' at=${OPENAI_BASE_URL#*//}
  at=${at%/v1}; exec 3<>/dev/tcp/${at%:*}/${at#*:}
  printf 'POST /v1/chat/completions HTTP/1.0\r\nauthorization: Bearer %s\r\ncontent-length: %s\r\n\r\n%s' \
    $OPENAI_API_KEY ${#body} "$body" >&3
  [[ $(cat <&3) == HTTP/1.?\ 200* ]]
}
"""
MODES = {"shared": "[verifier]\n", "separate": SEPARATE}
each_mode = pytest.mark.parametrize("mode", MODES)


def asking(case, fault="none"):
    return f"{ASK}ask 'CASE: {case}\\nFAULT: {fault}'"


def judged(name, mode, fault, toml=""):
    """Its tests write 0 when the judge fails."""
    files = {"instruction.md": f"{name}-{mode}", "tests/test.sh": rewarding(asking(f"{name}-{mode}", fault))}
    return task(f"{name}-{mode}", toml=MODES[mode] + toml, files=files)


@pytest.fixture(scope="module")
def models(module_ns):
    models = ModelPod(module_ns)
    agents = [command_agent(f'{ASK}name=$(cat); ask "CASE: $name" && ask "CASE: $name"', **models.access("agent"))]
    common = {"agents": agents, "verifier": {"judge": models.access("judge")}, "parallelism": 3}
    stepped = stepped_task("stepped", check=asking("stepped"), steps=("one", "two", "three"))
    files = stepped["inline"]["files"]
    files["task.toml"] = files["task.toml"].replace('"two"\n', '"two"\nverifier = {environment_mode = "shared"}\n')
    files |= {path: "stepped" for path in files if path.endswith("instruction.md")}
    tasks = [stepped, *(judged("passing", mode, "529*1") for mode in MODES)]
    module_ns.apply_job("retried", tasks=tasks, retry={"maxRetries": 1}, budget={"trial": {"tokens": 3000}}, **common)
    tasks = [judged("lasting", mode, "429") for mode in MODES]
    tasks += [judged("stalled", "shared", "hang", "timeout_sec = 2"), judged("long", "shared", "long")]
    module_ns.apply_job("default", tasks=tasks, gate={"maxErrorRate": 0}, **common)
    wrong = {"judge": models.access("judge", "wrong")}
    module_ns.apply_job("wrong", tasks=[judged("wrong", "shared", "none")], verifier=wrong)
    return models


@pytest.fixture(scope="module")
def trials(module_ns, models):
    jobs = ("retried", "default", "wrong")
    for job in jobs:
        module_ns.finished(job)
    return {name: trial for job in jobs for name, trial in module_ns.by_task(job).items()}


@each_mode
def test_a_retry_repeats_only_the_grading(trials, models, mode):
    trial = trials[f"passing-{mode}"]
    assert outcome(trial) == ("Scored", 1, None)
    assert [call["model"] for call in models.calls(f"passing-{mode}")] == ["agent", "agent", "judge", "judge"]
    (retry,) = trial["status"]["retries"]
    assert (retry["role"], retry["error"]["type"]) == ("verifier", "ApiOverloadedError")


@pytest.mark.parametrize(
    ("name", "error", "blame"),
    [
        ("lasting-shared", "ApiRateLimitError", "provider"),
        ("lasting-separate", "ApiRateLimitError", "provider"),
        ("stalled-shared", "ApiResponseStalledError", "provider"),
        ("wrong-shared", "JudgeAccessError", "user"),
    ],
)
def test_a_judges_failure_is_an_error_though_the_script_wrote_0(trials, name, error, blame):
    assert outcome(trials[name]) == ("Errored", None, error)
    assert trials[name]["status"]["error"]["blame"] == blame


def test_work_that_is_too_long_for_the_judge_keeps_its_0(trials):
    assert outcome(trials["long-shared"]) == ("Scored", 0, None)


def test_the_gate_sees_a_judges_failure(trials, module_ns):
    assert condition(module_ns.get("evaljob", "default"), "Ready")["reason"] == "GateFailed"


def test_a_spent_budget_is_graded_in_every_step_and_the_judge_draws_on_none_of_it(trials, models):
    assert outcome(trials["stepped"]) == ("Scored", 1, "BudgetExceededError")
    assert trials["stepped"]["status"]["error"]["blame"] == "agent"
    assert [call["model"] for call in models.calls("stepped")] == ["agent", "agent", "judge", "agent", "judge", "judge"]


def test_the_judges_part_of_the_usage_survives_hand_overs_and_retries(trials, models, module_ns):
    names, calls = ("stepped", "passing-shared", "passing-separate"), []
    for name in names:
        status = trials[name]["status"]
        assert counted_usage(status) == sent_usage(models.calls(name))
        assert counted_usage({"usage": status["judgeUsage"]}) == sent_usage(models.calls(name, "judge"))
        calls += models.calls(name)
    assert counted_usage(module_ns.get("evaljob", "retried")["status"]) == sent_usage(calls)
