"""Gates, and the tools that wait on a job's conditions."""

import json
import shutil
import subprocess

import lupa.lua51
import pytest
import yaml

from tests.support.cluster import ROOT, cluster_env, condition, operator_image, wait_for
from tests.support.tasks import script, task

EXAMPLES = ROOT / "examples"


def argo_health(job):
    """Argo CD runs Lua 5.1."""
    (code,) = yaml.safe_load((EXAMPLES / "gitops/argocd/health.yaml").read_text())["data"].values()
    lua = lupa.lua51.LuaRuntime()
    lua.globals().obj = lua.table_from(job, recursive=True)
    return dict(lua.execute(code))


@pytest.fixture(scope="module")
def release(module_ns):
    module_ns.kubectl("apply", "-k", EXAMPLES / "gitops/suite")
    module_ns.kubectl("wait", "evaljob/release", "--for=condition=Ready", "--timeout=300s")
    return module_ns.get("evaljob", "release")


def test_the_kustomize_suite_passes_its_gate(release):
    assert (condition(release, "Ready")["reason"], release["status"]["results"][0]["mean"]) == ("GatePassed", 1)
    assert argo_health(release) == {"status": "Healthy", "message": release["status"]["message"]}


def test_editing_a_task_in_the_suite_runs_it_again(ns, tmp_path):
    suite = shutil.copytree(EXAMPLES / "gitops/suite", tmp_path / "suite")
    ns.kubectl("apply", "-k", suite)
    ns.finished("release")
    (suite / "tasks/sum/solution/solve.sh").write_text(script("echo 5051 > /tmp/sum.txt"))
    ns.kubectl("apply", "-k", suite)
    assert ns.finished("release")["status"]["results"][0]["mean"] == 0


def test_errors_do_not_help_a_job_past_its_gate(module_ns):
    tasks = [task("good"), task("broken", files={"task.toml": "[agent"})]
    job = module_ns.run_job("gated", tasks=tasks, gate={"minMean": 0.8})
    assert job["status"]["results"][0]["mean"] == 1
    assert [condition(job, kind)["status"] for kind in ("Complete", "Stalled", "Ready")] == ["True", "True", "False"]
    message = condition(job, "Stalled")["message"]
    assert "mean 0.5 over 2 trials, 1 of them errored (could be 0.500 to 1.000" in message and "is below 0.8" in message
    assert argo_health(job)["status"] == "Degraded"
    assert module_ns.run_job("gated", tasks=tasks, gate={"maxErrorRate": 0.5})["status"]["phase"] == "Completed"


def test_a_gate_waits_for_its_baseline(ns):
    job = ns.run_job("new", tasks=[task("t", check="false")], gate={"baseline": {"job": "old", "maxDrop": 0.5}})
    assert condition(job, "Stalled")["reason"] == "BaselineNotFound"
    ns.apply_job("old", tasks=[task("t")], suspend=True)
    assert (
        argo_health(ns.wait_job("old", lambda job: job["status"]["phase"] == "Suspended", "to pause"))["status"]
        == "Suspended"
    )
    waiting = ns.wait_job("new", lambda job: condition(job, "Ready")["reason"] == "WaitingForBaseline", "to wait")
    assert argo_health(waiting)["status"] == "Progressing"
    ns.edit_job("old", suspend=False)
    job = ns.wait_job("new", lambda job: condition(job, "Ready")["reason"] == "GateFailed", "to be judged")
    assert "more than 0.5 below 1 in old" in job["status"]["message"]


def test_argo_does_not_take_an_edited_job_for_finished(release, module_ns):
    patch = ["patch", "evaljob/release", "--type=merge", "-p", '{"spec":{"attempts":3}}', "--dry-run=server", "-o=json"]
    assert argo_health(json.loads(module_ns.kubectl(*patch)))["status"] == "Progressing"


def test_helm_waits_for_the_job(ns, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: suite\nversion: 1.0.0\n")
    job = {"apiVersion": "seatrial.dev/v1alpha1", "kind": "EvalJob", "metadata": {"name": "suite"}}
    (tmp_path / "templates/job.yaml").write_text(
        yaml.safe_dump(job | {"spec": {"tasks": [task("t", solve="sleep 2")]}})
    )
    subprocess.run(["helm", "-n", ns.name, "install", "suite", tmp_path, "--wait"], env=cluster_env(), check=True)
    assert ns.get("evaljob", "suite")["status"]["phase"] == "Completed"


def test_the_nightly_cronjob_runs_a_gated_job(release, module_ns):
    rendered = module_ns.kubectl("kustomize", EXAMPLES / "gitops/nightly")
    module_ns.kubectl(
        "apply", "-f", "-", stdin=rendered.replace("registry.example.com/seatrial:0.1.0", operator_image())
    )
    module_ns.kubectl("create", "job", "tonight", "--from=cronjob/nightly")
    status = wait_for(lambda: module_ns.get("job", "tonight")["status"].get("conditions"), "the run to end")
    assert status[0]["type"] in ("SuccessCriteriaMet", "Complete"), module_ns.kubectl("logs", "job/tonight")
    (made,) = (job for job in module_ns.list("evaljobs") if job["metadata"]["name"].startswith("nightly-"))
    assert condition(made, "Ready")["reason"] == "GatePassed"


def test_three_prompts_are_compared_on_one_task(ns):
    ns.kubectl("apply", "-f", EXAMPLES / "prompts/job.yaml")
    rows = ns.finished("prompts")["status"]["results"]
    assert [(row["variant"], row["scored"], row["mean"]) for row in rows] == [
        ("plain", 2, 0.5),
        ("exact", 2, 1),
        ("vague", 2, 0),
    ]
