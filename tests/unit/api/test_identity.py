import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.identity import Cell, WantedTrial, experiment_digest, wanted_trials
from seatrial.tasks.resolve import resolve
from tests.support.tasks import task

FILES = task("t", toml='[verifier.env]\nLEVEL = "${LEVEL:-1}"')["inline"]["files"]
MINE = {"name": "mine", "command": ["true"], "model": "m"}


def job(**fields):
    return EvalJobSpec.model_validate({"tasks": [{"dataset": "x"}], "agents": [MINE], **fields})


@pytest.fixture
def identities(tmp_path_factory):
    def find(files=None, pin="image@sha256:1", **fields):
        directory = tmp_path_factory.mktemp("tasks") / "t"
        for path, text in (FILES | (files or {})).items():
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text)
        spec = job(**fields)
        details = resolve(directory, spec).plan
        planned = {"name": "t", "dataset": None, "variant": None, "plan": details, "error": None, "recorded": []}
        images = {details["environment"]["services"][0]["image"]: {"reference": pin}}
        trials = wanted_trials(spec, {"tasks": [planned], "images": images, "agents": {}})
        return [(each.cell.agent_identity, each.cell.verifier_identity, each.attempt) for each in trials]

    return find


@pytest.mark.parametrize(
    "change",
    [
        {"parallelism": 9},
        {"suspend": True},
        {"gate": {"minMean": 1}},
        {"pod": {"labels": {"a": "b"}}},
        {"budget": {"job": {"usd": 5}}},
        {"retryErrored": "again"},
        {"variables": [{"name": "UNUSED", "value": "1"}]},
        {"agents": [MINE | {"apiKey": {"secretKeyRef": {"name": "other", "key": "k"}}}]},
        {"files": {"README.md": "notes"}},
        {"files": {"solution/solve.sh": "mended"}},
        {"files": {"task.toml": "# a comment\n" + FILES["task.toml"]}},
    ],
)
def test_what_cannot_change_a_score_keeps_the_trial(identities, change):
    assert identities(**change) == identities()


@pytest.mark.parametrize(
    "change",
    [
        {"rerun": "1"},
        {"pin": "image@sha256:2"},
        {"artifacts": ["/app"]},
        {"timeouts": {"trialSeconds": 5}},
        {"resources": {"memoryMb": 64}},
        {"resources": {"memoryLimitFactor": 1}},
        {"budget": {"trial": {"tokens": 5}}},
        {"pod": {"runtimeClassName": "gvisor"}},
        {"agents": [MINE | {"model": "other"}]},
        {"agents": [MINE | {"env": [{"name": "A", "value": "1"}]}]},
        {"files": {"instruction.md": "Do more."}},
    ],
)
def test_what_can_change_the_run_makes_a_new_trial(identities, change):
    assert identities(**change)[0][0] != identities()[0][0]


@pytest.mark.parametrize(
    "change",
    [
        {"files": {"tests/rubric.md": "Be strict."}},
        {"timeouts": {"verifierMultiplier": 2}},
        {"variables": [{"name": "LEVEL", "value": "2"}]},
        {"verifier": {"judge": {"model": "m"}}},
    ],
)
def test_grading_is_kept_apart_from_the_run(identities, change):
    ((agent, verifier, _),), ((agent_before, verifier_before, _),) = identities(**change), identities()
    assert (agent == agent_before, verifier == verifier_before) == (True, False)


def test_the_oracle_depends_on_the_solution(identities):
    oracle = [{"name": "oracle"}]
    assert identities({"solution/solve.sh": "mended"}, agents=oracle) != identities(agents=oracle)


def test_more_attempts_keep_the_first(identities):
    assert identities(attempts=3)[:1] == identities()


def test_operational_edits_need_no_new_preparation():
    assert experiment_digest(job(parallelism=9, suspend=True, gate={"minMean": 1})) == experiment_digest(job())
    assert experiment_digest(job(refresh="1")) != experiment_digest(job())


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(), st.from_regex(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", fullmatch=True))
def test_any_task_name_gives_legal_names(task_name, job_name):
    trial = WantedTrial(Cell({"name": task_name}, None, None, None, "", ""), 1, "0" * 64)
    assert re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,55}[a-z0-9])", trial.object_name(job_name))
    assert re.fullmatch(r"[A-Za-z0-9][\w.-]*", trial.directory_name())
