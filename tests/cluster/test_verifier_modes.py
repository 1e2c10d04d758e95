"""The examples as `make demo` applies them, with an agent that does nothing beside the oracle."""

from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "verifier-modes"
MODES = {
    "shared-default": ["shared"],
    "separate-explicit": ["separate"],
    "separate-implied": ["separate"],
    "separate-reusing-environment": ["separate"],
    "steps-all-shared": ["shared", "shared"],
    "steps-all-separate": ["separate", "separate"],
    "steps-one-separate": ["separate", "shared"],
    "steps-mixed": ["separate", "shared", "separate"],
}


@pytest.fixture(scope="module")
def demo(module_ns):
    module_ns.kubectl("apply", "-k", str(EXAMPLES))
    return module_ns.finished("verifier-modes", timeout=540)


def outcomes(trials):
    return {name: (trial["status"].get("rewards"), trial["status"].get("error")) for name, trial in trials.items()}


def test_the_oracle_scores_1_on_all_eight(module_ns, demo):
    trials = module_ns.by_task("verifier-modes")
    assert outcomes(trials) == dict.fromkeys(MODES, ({"reward": 1}, None))
    assert {name: [step["mode"] for step in trial["status"]["steps"]] for name, trial in trials.items()} == MODES
    assert demo["status"]["results"][0]["mean"] == 1


def test_doing_nothing_scores_0_on_all_eight(module_ns, demo):
    module_ns.run_job("idle", tasks=demo["spec"]["tasks"], agents=[{"name": "nop"}], parallelism=8)
    assert outcomes(module_ns.by_task("idle")) == dict.fromkeys(MODES, ({"reward": 0}, None))
