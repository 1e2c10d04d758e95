"""A job's overrides take effect, and are on record with each result."""

import json

from tests.support.tasks import task


def only_result(ns, job):
    (trial,) = ns.trials(job)
    return trial["status"], json.loads((ns.stored(trial) / "result.json").read_text())


def test_timeouts_resources_and_forced_separation(ns):
    # It outlasts its own timeout, and leaves a file that only a shared verifier would see.
    limits = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    solve = f"sleep 1; touch /left; cat {limits} > /logs/artifacts/limit; true"
    check = f"[ ! -e /left ] && grep -qx {2 * 48 * 2**20} /logs/artifacts/limit"
    entry = task("t", solve=solve, check=check, toml="[agent]\ntimeout_sec = 0.5")
    timeouts = {"multiplier": 2, "agentMultiplier": 200}
    resources = {"cpus": 0.05, "memoryMb": 48, "memoryLimitFactor": 2}
    ns.run_job("tuned", tasks=[entry], timeouts=timeouts, resources=resources, verifier={"mode": "separate"})

    status, result = only_result(ns, "tuned")
    assert (status.get("rewards"), status.get("error")) == ({"reward": 1}, None)
    settings = result["seatrial"]["settings"]
    assert timeouts.items() <= settings["timeouts"].items()
    assert resources.items() <= settings["resources"].items()
    assert settings["verifierMode"] == result["verifier_environment_mode"] == "separate"


def test_no_verification(ns):
    job = ns.run_job("ungraded", tasks=[task("t")], verifier={"mode": "none"})
    _, result = only_result(ns, "ungraded")
    assert (result["seatrial"]["settings"]["verifierMode"], result["config"]["verifier"]) == ("none", {"disable": True})
    assert (result["verifier_result"], job["status"]["results"][0].get("mean")) == (None, None)
