import random

import pytest

from seatrial.api.evaljob import Gate
from seatrial.controller.job.gate import failures
from seatrial.protocol.result import TrialResult
from seatrial.results.statistics import Score, result_rows


def rows(*rewards, agent="a", key="reward"):
    return result_rows(
        Score(f"task-{number}", (agent, None, None), TrialResult(rewards=None if reward is None else {key: reward}))
        for number, reward in enumerate(rewards)
    )


def passes(gate, found, baseline=()):
    return not failures(Gate.model_validate(gate), found, list(baseline))


def test_the_message_has_the_figures():
    (message,) = failures(Gate(min_mean=0.8), rows(1, 1, 1, None), [])
    assert message == "a: mean 0.75 over 4 trials, 1 of them errored (could be 0.750 to 1.000), is below 0.8"


def test_equality_passes_despite_rounding():
    assert passes({"minMean": 0.8}, rows(0.7, 0.9, 0.8))
    assert passes({"maxErrorRate": 0.3}, rows(*[None] * 3, *[1] * 7))


def test_every_row_has_to_pass():
    assert not passes({"minMean": 0.5}, rows(1) + rows(0, agent="b"))


def test_a_reward_that_no_trial_has_fails():
    assert passes({"minMean": 1, "reward": "accuracy"}, rows(1, key="accuracy"))
    assert not passes({"minMean": 0, "reward": "acuracy"}, rows(1, key="accuracy"))


def test_errors_in_the_baseline_do_not_lower_the_bar():
    gate = {"baseline": {"job": "old", "maxDrop": 0.1}}
    assert not passes(gate, rows(0.5, 0.5), rows(1, None))
    assert passes(gate, rows(0.9, 0.9), rows(1, None))


def test_a_row_that_the_baseline_lacks_needs_a_least_mean():
    found, earlier = rows(0.5) + rows(1, agent="b"), rows(0, agent="b") + rows(0, agent="c")
    assert not passes({"baseline": {"job": "old"}}, found, earlier)
    assert passes({"baseline": {"job": "old"}, "minMean": 0.5}, found, earlier)


@pytest.mark.parametrize("seed", range(50))
def test_turning_a_score_into_an_error_never_makes_a_gate_pass(seed):
    chance = random.Random(seed)
    rewards = [chance.choice([0, 0.25, 1]) for _ in range(chance.randint(1, 8))]
    gate = {"minMean": chance.random(), "baseline": {"job": "old", "maxDrop": chance.random()}}
    with_error = [None, *rewards[1:]]
    assert passes(gate, rows(*with_error), rows(1)) <= passes(gate, rows(*rewards), rows(1))
