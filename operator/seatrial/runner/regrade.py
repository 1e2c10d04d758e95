"""Stands in for the agent pod when a recorded trial is graded again: it copies, and asks for verifier pods."""

import sys
from pathlib import Path

from seatrial.protocol import errors, mounts, run_record
from seatrial.protocol.errors import TrialError
from seatrial.protocol.report import TrialReport
from seatrial.runner import archive, handover
from seatrial.runner.directory import RESULT, TrialDirectory
from seatrial.runner.intake import Intake
from seatrial.runner.pod import Pod


def regrade(pod: Pod) -> TrialReport:
    """The agent's identity, usage and errors are kept. Every recorded step is graded, whatever min_reward says."""
    source = TrialDirectory(Path(mounts.RECORDED_TRIAL))
    result = source.read(RESULT)
    if result is None:
        raise TrialError("RegradeError", "the recorded trial is no longer in the store")
    recorded: run_record.Record = result["seatrial"]["record"]
    names = [step["name"] for step in recorded["steps"]]
    if not names or names != [step["name"] for step in pod.plan["steps"][: len(names)]]:
        raise TrialError(
            "RegradeError", f"the recorded trial ran the steps {names}, which the task does not begin with"
        )
    pod.record["agent_version"], pod.record["timings"] = recorded["agent_version"], recorded["timings"]
    for earlier, step in zip(recorded["steps"], pod.plan["steps"], strict=False):
        _take_over(pod, earlier, source.step(step["name"]))
        if run_record.is_forfeit(recorded):
            continue
        if not run_record.is_gradable(pod.record) or "agent_execution" not in earlier["timings"]:
            break
        if not (step["verifier"] and step["verifier"]["environment"]):
            raise TrialError("RegradeError", "a regrade needs a separate verifier: set spec.verifier.mode to separate")
        if step is pod.plan["steps"][-1]:
            return handover.hand_over(pod)
        handover.await_verdict(pod)
        if earlier is recorded["steps"][-1] and run_record.may_go_on(pod.record, step):
            message = f"the new verifier lets the trial go on after step {step['name']}, but its later steps never ran"
            raise TrialError("RegradeError", message)
    return pod.conclude()


def _take_over(pod: Pod, earlier: run_record.StepRecord, files: Path) -> None:
    kept = run_record.new_step(earlier["name"])
    own, later = earlier["errors"][: earlier["agent_errors"]], earlier["errors"][earlier["agent_errors"] :]
    kept["errors"] = own + [error for error in later if error["type"] in errors.FORFEITS]
    kept["agent_errors"], kept["agent_usage"] = len(kept["errors"]), earlier["agent_usage"]
    kept["timings"] = {phase: times for phase, times in earlier["timings"].items() if phase != "verifier"}
    pod.record["steps"].append(kept)
    pod.record["usage"] = run_record.combined(pod.record["usage"], earlier["agent_usage"])
    intake = Intake(pod.secrets, sys.maxsize, sys.maxsize, "artifact")
    for name in ("instruction.md", "agent", "artifacts"):
        intake.receive(archive.from_disk(str(files / name)), name, pod.directory.step(earlier["name"]) / name)
