"""The rest of the task format at run time, and task files as people save them."""

import pytest

from tests.support.tasks import IMAGE, rewarding, task

LATE_START = "services: {main: {command: [sh, -c, 'sleep 2; touch /tmp/ready; sleep infinity']}}"
WINDOWS_FILES = {
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\nmemory = "1Gi"\nworkdir = "/app"\ntimeout = 5\n',
    "instruction.md": "Copy the table.\n",
    "solution/solve.sh": "#!/bin/bash\ncp table.csv copy.csv\n",
    "tests/helper.sh": "size=$(wc -c < copy.csv)\n",
    "tests/test.sh": rewarding('. /tests/helper.sh; [ "$size" = 8 ]'),
    "environment/table.csv": "a,b\n",
}

SCORING = [
    task(
        "saved-on-windows", files={path: "\ufeff" + text.replace("\n", "\r\n") for path, text in WINDOWS_FILES.items()}
    ),
    task(
        "environment-is-copied",
        environment='workdir = "/work/here"',
        files={"environment/data/input.txt": "given\n"},
        check='[ "$(cat /work/here/data/input.txt)" = given ]',
    ),
    task(
        "harborignore",
        files={"tests/.harborignore": "*.key\n", "tests/a.key": "", "tests/a.txt": "", "solution/a.key": ""},
        check='[ "$(ls -A /tests | xargs)" = "a.txt test.sh" ] && [ -e /solution/a.key ]',
    ),
    task(
        "healthy-in-time",
        environment="[environment.healthcheck]\ncommand = '[[ -e /tmp/ready ]]'\n"
        "retries = 1\nstart_period_sec = 120\nstart_interval_sec = 0.2",
        files={"environment/docker-compose.yaml": LATE_START},
        solve="cp /tmp/ready /tmp/seen",
        check="[ -e /tmp/seen ]",
    ),
    task(
        "templates",
        toml='solution.env.A = "${LEVEL}"\nverifier.env = {B = "${UNSET:-b}", C = "x${LEVEL}"}',
        solve="echo $A[$B$LEVEL] > /seen",
        check="[ \"$(cat /seen) [$A] $B $C\" = '3[] [] b x${LEVEL}' ]",
    ),
    task(
        "tools-do-not-stop-the-oracle",
        environment='skills_dir = "/skills"\nmcp_servers = [{name = "tools", url = "http://tools:8000/sse"}]',
        files={"trajectory.json": "{}"},
    ),
]
NEVER_HEALTHY = '{command = "echo still down; false", retries = 2, interval_sec = 0.1}'
FAILING = [
    task("never-healthy", environment=f"healthcheck = {NEVER_HEALTHY}"),
    task(
        "step-never-healthy",
        toml=f'[[steps]]\nname = "one"\nhealthcheck = {NEVER_HEALTHY}',
        files={"steps/one/instruction.md": "Wait."},
    ),
    task("windows", environment='os = "windows"'),
    task("broken", environment="cpus = -1"),
]


@pytest.fixture(scope="module")
def trials(module_ns):
    module_ns.run_job("format", tasks=SCORING + FAILING, variables=[{"name": "LEVEL", "value": "3"}])
    return module_ns.by_task("format")


@pytest.mark.parametrize("name", [each["inline"]["name"] for each in SCORING])
def test_the_task_scores(trials, name):
    status = trials[name]["status"]
    assert (status.get("rewards"), status.get("error")) == ({"reward": 1}, None)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("never-healthy", "HealthcheckError", "still down"),
        ("step-never-healthy", "HealthcheckError", "still down"),
        ("windows", "UnsupportedTaskError", "task.toml: environment.os"),
        ("broken", "InvalidTaskError", "task.toml: environment.cpus"),
    ],
)
def test_the_task_is_an_error_with_its_cause(trials, name, kind, cause):
    status = trials[name]["status"]
    assert (status["phase"], status["error"]["type"]) == ("Errored", kind)
    assert cause in status["error"]["message"]


def test_an_unknown_key_is_reported_on_the_job(module_ns, trials):
    assert "environment.timeout: this key is unknown" in str(module_ns.get("evaljob", "format")["status"])


def test_an_agent_gets_the_instruction_without_its_canary(ns):
    files = {"instruction.md": "\ufeff<!-- canary GUID 1 -->\r\n\r\nSay\r\nit.\r\n"}
    reading = task("canary", files=files, check="cmp /heard <(printf 'Say\\nit.\\n')")
    job = ns.run_job("canary", tasks=[reading], agents=[{"name": "listener", "command": ["tee", "/heard"]}])
    assert job["status"]["results"][0]["mean"] == 1


def test_a_missing_variable_fails_the_job_before_any_trial(ns):
    job = ns.run_job("missing", tasks=[task("fine"), task("needy", environment='env.A = "${PATH}"')])
    assert job["status"]["phase"] == "Failed"
    assert "${PATH}" in str(job["status"]["conditions"])
    assert ns.trials("missing") == []
