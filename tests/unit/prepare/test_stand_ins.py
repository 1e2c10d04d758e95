"""Nothing that was made from a stand-in passes for the published image."""

import pytest

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.identity import wanted_trials
from tests.support.tasks import task


@pytest.fixture
def base(registry):
    registry.add_image("base", User="stand-in")
    registry.add_image("other")
    return f"{registry.address}/base"


def prepared(pod, base, stand_ins):
    other = base.replace("/base", "/other")
    staged = f"ARG B={base}\nFROM $B AS tools\nFROM {other}\nCOPY --from=tools /a /a\n"
    verifier = f'[verifier]\nenvironment_mode = "separate"\n[verifier.environment]\ndocker_image = "{base}"\n'
    tasks = [
        task("own", image=base),
        task(
            "sidecar", image=other, files={"environment/docker-compose.yaml": f"services: {{db: {{image: '{base}'}}}}"}
        ),
        task("verifier", image=other, toml=verifier),
        task("built", image=None, files={"environment/Dockerfile": staged}),
        task("other", image=other),
        task("built-on-other", image=None, files={"environment/Dockerfile": f"FROM {other}\n"}),
    ]
    pod.order["registries"]["stand_ins"] = stand_ins
    plan = pod.plan(tasks=tasks)
    wanted = wanted_trials(EvalJobSpec.model_validate({"tasks": tasks}), plan)
    assert [each["error"] for each in plan["tasks"]] == [None] * len(tasks)
    return plan, {trial.cell.task["name"]: trial.identity for trial in wanted}


def test_offline_each_use_is_marked_and_no_identity_changes(pod, base):
    _, elsewhere = prepared(pod, base, {})
    plan, offline = prepared(pod, base, {f"{base}:latest": True})
    marks = {each["name"]: each["stand_ins"] for each in plan["tasks"] if "stand_ins" in each}
    assert marks == {name: [f"{base}:latest"] for name in ("own", "sidecar", "verifier", "built")}
    assert offline == elsewhere


def test_online_no_pin_or_build_from_before_is_used(pod, base, registry):
    _, offline = prepared(pod, base, {f"{base}:latest": True})
    registry.add_image("base", User="published")
    plan, online = prepared(pod, base, {f"{base}:latest": False})
    assert plan["images"][base]["user"] == "published"
    assert not any("stand_ins" in each for each in plan["tasks"])
    assert {name for name in online if online[name] == offline[name]} == {"other", "built-on-other"}
