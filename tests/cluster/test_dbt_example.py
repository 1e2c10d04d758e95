"""examples/dbt, with real dbt. The oracle stands in for the agent, and the scripted server for the judge."""

from pathlib import Path

import pytest
import yaml

from seatrial.local import testing
from tests.support.cluster import kubectl
from tests.support.model_server import JUDGED_SCORE
from tests.support.models import ModelPod, files_holding_key, outcome

EXAMPLE = Path(__file__).parents[2] / "examples" / "dbt"


@pytest.fixture(scope="module")
def trials(module_ns):
    rendered = {each["kind"]: each for each in yaml.safe_load_all(kubectl("kustomize", str(EXAMPLE)))}
    files, spec = rendered["ConfigMap"]["data"], rendered["EvalJob"]["spec"]
    # The node cannot install dbt, so the example's Dockerfile is built on this machine.
    files["task.toml"] += f'docker_image = "{testing.build_image(EXAMPLE / "task" / "environment", "dbt-example")}"\n'
    careless = files["solution__project__models__stg_orders.sql"].replace("lower(status)", "status")
    module_ns.apply(rendered["ConfigMap"])
    models = ModelPod(module_ns)

    judge = models.access(spec["verifier"]["judge"]["model"])
    common = spec | {"agents": [{"name": "oracle"}], "attempts": 1, "resources": {"cpus": 0.05}}
    absent = judge | {"baseUrl": models.url.replace(":8000", ":8002")}
    mistake = {"name": "careless", "files": {"inline": {"files": {"solution/project/models/stg_orders.sql": careless}}}}
    module_ns.apply_job("judged", **common | {"verifier": {"judge": judge}})
    module_ns.apply_job("unjudged", **common | {"verifier": {"judge": absent}})
    module_ns.apply_job("wrong", **common | {"verifier": {"judge": judge}, "variants": [mistake]})
    return {job: module_ns.finished(job) and module_ns.trials(job)[0] for job in ("judged", "unjudged", "wrong")}


@pytest.mark.parametrize(
    ("job", "reward", "said"),
    [
        ("judged", JUDGED_SCORE, "Well made."),
        ("unjudged", 0.6, "The judge could not be reached"),
        ("wrong", 0, "customer_revenue holds"),
    ],
)
def test_the_reward_and_its_reason(trials, module_ns, job, reward, said):
    output = (module_ns.stored(trials[job]) / "verifier" / "test-stdout.txt").read_text()
    assert outcome(trials[job]) == ("Scored", reward, None), output
    assert "Completed successfully" in output
    assert said in output


def test_the_project_is_kept_and_the_judges_key_is_not(trials, module_ns):
    assert (module_ns.stored(trials["judged"]) / "artifacts" / "app" / "dbt_project.yml").is_file()
    assert trials["judged"]["status"]["usage"]["costUsd"] > 0
    assert files_holding_key(module_ns.store()) == []
