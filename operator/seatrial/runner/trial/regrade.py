"""Replaces the agent pod when a recorded trial is graded again: it copies, and asks for verifier pods."""

import sys
from pathlib import Path

from seatrial.protocol import mounts
from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.report import TrialReport
from seatrial.protocol.result import total_usage
from seatrial.protocol.run_record import StepRecord
from seatrial.runner.storage.directory import TrialDirectory
from seatrial.runner.storage.intake import Intake
from seatrial.runner.trial import handover
from seatrial.runner.trial.conclusion import conclude
from seatrial.runner.trial.session import TrialSession
from seatrial.trees.reading import from_disk


def regrade(session: TrialSession) -> TrialReport:
    """The agent's identity, usage and errors are kept. Every recorded step is graded, whatever min_reward says."""
    source = TrialDirectory(Path(mounts.RECORDED_TRIAL))
    recorded = source.stored_record()
    if recorded is None:
        raise TrialError(ErrorType.REGRADE, "the recorded trial is no longer in the store")
    names = [step.name for step in recorded.steps]
    if not names or names != [step["name"] for step in session.plan["steps"][: len(names)]]:
        raise TrialError(
            ErrorType.REGRADE, f"the recorded trial ran the steps {names}, which the task does not begin with"
        )
    session.record.agent_version, session.record.timings = recorded.agent_version, recorded.timings
    for earlier, step in zip(recorded.steps, session.plan["steps"], strict=False):
        _copy_step(session, earlier, source.step(step["name"]))
        if recorded.is_forfeit:
            continue
        if not session.record.is_gradable or "agent_execution" not in earlier.timings:
            break
        if not (step["verifier"] and step["verifier"]["environment"]):
            raise TrialError(
                ErrorType.REGRADE, "a regrade needs a separate verifier: set spec.verifier.mode to separate"
            )
        if step is session.plan["steps"][-1]:
            return handover.hand_over(session)
        handover.await_verdict(session)
        if earlier is recorded.steps[-1] and session.record.may_go_on(step):
            message = f"the new verifier lets the trial go on after step {step['name']}, but its later steps never ran"
            raise TrialError(ErrorType.REGRADE, message)
    return conclude(session)


def _copy_step(session: TrialSession, earlier: StepRecord, files: Path) -> None:
    kept = StepRecord(earlier.name)
    own, later = earlier.errors[: earlier.agent_errors], earlier.errors[earlier.agent_errors :]
    kept.errors = own + [error for error in later if error.kind.is_forfeit]
    kept.agent_errors, kept.agent_usage = len(kept.errors), earlier.agent_usage
    kept.timings = {phase: times for phase, times in earlier.timings.items() if phase != "verifier"}
    session.record.steps.append(kept)
    session.record.usage = total_usage([session.record.usage, earlier.agent_usage])
    intake = Intake(session.secrets, sys.maxsize, sys.maxsize, "artifact")
    for name in ("instruction.md", "agent", "artifacts"):
        intake.receive(from_disk(str(files / name)), name, session.directory.step(earlier.name) / name)
