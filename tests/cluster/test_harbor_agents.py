"""Harbor's own agents, unmodified, on the Harbor runner image."""

import json

import pytest

from tests.support.models import (
    ModelPod,
    agent_image,
    atif_faults,
    counted_usage,
    files_holding_key,
    outcome,
    scripted_task,
    sent_usage,
    stored_trajectory,
)

MODELS = {"terminus-2": "gpt-4.1", "mini-swe-agent": "claude-sonnet-4-6"}
# The image has what they would otherwise download.
KWARGS = {"terminus-2": {"record_terminal_session": False}, "mini-swe-agent": {"skip_install": True}}
SOLVE = "RUN: echo $((6 * 7)) > /tmp/answer"
each_agent = pytest.mark.parametrize("agent", MODELS)


@pytest.fixture(scope="module")
def models(module_ns):
    return ModelPod(module_ns)


@pytest.fixture(scope="module")
def trials(module_ns, models):
    def case(name, *lines, **options):
        closed = 'network_mode = "no-network"'
        return scripted_task(name, *lines, image=image, check="grep -qx 42 /tmp/answer", environment=closed, **options)

    image = agent_image()
    agents = [{"name": name, "kwargs": KWARGS[name], **models.access(model)} for name, model in MODELS.items()]
    others = [{"name": "terminus2"}, {"name": "by-class", "type": "harbor.agents.nop:NopAgent"}]
    slow = case("slow", SOLVE, "FAULT: hang 1", toml="[agent]\ntimeout_sec = 15")
    module_ns.apply_job("slow", tasks=[slow], agents=agents[:1])
    module_ns.apply_job("harbor", tasks=[case("plain", SOLVE)], agents=agents + others, parallelism=2)
    module_ns.finished("harbor")
    module_ns.finished("slow")
    return {trial["spec"]["agent"]["name"]: trial for trial in module_ns.trials("harbor")}


@each_agent
def test_it_solves_a_task_through_the_route(trials, models, agent):
    assert outcome(trials[agent]) == ("Scored", 1, None), trials[agent]["status"]
    assert counted_usage(trials[agent]["status"]) == sent_usage(models.calls("plain", MODELS[agent]))
    assert trials[agent]["status"]["agentVersion"][0].isdigit()


@each_agent
def test_its_own_trajectory_is_kept(trials, module_ns, agent):
    document = stored_trajectory(module_ns, trials[agent])
    assert json.loads(document)["session_id"]
    assert "6 * 7" in json.dumps([step.get("tool_calls") for step in json.loads(document)["steps"]])


def test_a_timeout_is_scored_and_every_trajectory_is_valid(trials, module_ns):
    (trial,) = module_ns.trials("slow")
    assert outcome(trial) == ("Scored", 1, "AgentTimeoutError")
    runs = [trial, *(trials[agent] for agent in MODELS)]
    assert atif_faults([stored_trajectory(module_ns, each) for each in runs]) == [None] * 3


def test_a_class_can_be_named(trials):
    assert outcome(trials["by-class"]) == ("Scored", 0, None)


def test_an_unknown_name_gets_the_nearest(trials):
    assert outcome(trials["terminus2"]) == ("Errored", None, "UnknownAgentError")
    assert "Did you mean terminus-2" in trials["terminus2"]["status"]["error"]["message"]


def test_the_key_is_nowhere_in_the_store(trials, module_ns):
    assert files_holding_key(module_ns.store()) == []
