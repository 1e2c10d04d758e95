"""Both sides of grading a step in a pod of its own. They meet in the trial's directory."""

import time
from dataclasses import replace

from seatrial.backoff import Backoff
from seatrial.harbor.trial_writer import RESULT
from seatrial.protocol import wire
from seatrial.protocol.errors import Error, ErrorType, TrialError, storing
from seatrial.protocol.report import TrialReport
from seatrial.protocol.result import TrialResult
from seatrial.protocol.run_record import StepRecord, decisive, timed
from seatrial.runner import artifacts, verification
from seatrial.runner.directory import AGENT_BEGAN, INTERRUPTED
from seatrial.runner.pod import Pod
from seatrial.trees.writing import remove


def stored_result(pod: Pod) -> TrialReport | None:
    """What an earlier pod earned and did not get to report."""
    stored = pod.directory.stored_record()
    if stored is None or stored.run < pod.order["first_wanted_run"]:
        return None
    pod.record = stored
    outcome = wire.convert(TrialResult, pod.directory.read(RESULT)["seatrial"]["outcome"])
    return {"stage": "done", "step": pod.step_number, "outcome": outcome, "replayed": True}


def stored_handover(pod: Pod) -> TrialReport | None:
    progress = pod.directory.progress()
    if progress is None or not progress.handed_over or progress.run < pod.order["first_wanted_run"]:
        return None
    pod.record = progress
    return {"stage": "handed-over", "step": pod.step_number}


def leave_record(pod: Pod) -> None:
    """If this agent pod is being evicted for its own excess, the pod that stores the forfeit will want its record."""
    if pod.order["role"] == "agent" and pod.record.steps and pod.exposed:
        pod.settle()
        pod.directory.confirm(pod.record.run)
        pod.directory.write(INTERRUPTED, pod.record)


def store_forfeit(pod: Pod, error: Error) -> TrialReport:
    if not pod.directory.read(AGENT_BEGAN):
        raise TrialError(ErrorType.ENVIRONMENT_START, f"before any of the agent's code ran: {error.message}")
    pod.record = pod.directory.interrupted() or pod.directory.progress() or pod.record
    if not pod.record.steps:
        pod.record.steps.append(StepRecord(pod.plan["steps"][0]["name"]))
    pod.step.errors, pod.step.agent_errors = [error], 1
    return pod.conclude()


def hand_over(pod: Pod) -> TrialReport:
    """For the last step: the agent pod ends, and leaves the trial to the verifier pod."""
    pod.settle()
    pod.keep_service_output()
    pod.directory.pass_on(replace(pod.record, handed_over=True))
    return {"stage": "handed-over", "step": pod.step_number}


def await_verdict(pod: Pod) -> None:
    """No timeout runs meanwhile. If no verdict can ever come, the operator deletes this pod."""
    pod.settle()
    pod.directory.pass_on(pod.record)
    pod.reporter.tell({"stage": "waiting", "step": pod.step_number})
    pauses = Backoff(0.05, 1, factor=1.02).pauses()
    while (verdict := pod.directory.verdict(pod.step_number)) is None:
        time.sleep(next(pauses))
    pod.adopt(verdict)


def run_verifier_pod(pod: Pod) -> TrialReport:
    number = pod.order["step"]
    if replayed := stored_result(pod):
        return replayed
    if verdict := pod.directory.verdict(number):
        pod.record = verdict
        return {"stage": "graded", "step": number}
    progress = pod.directory.progress()
    if progress is None or len(progress.steps) != number + 1:
        raise TrialError(ErrorType.STORE, "the store lacks what the agent pod left for this verification")
    pod.record = progress
    with timed(pod.step.timings, "verifier"), pod.recording():
        _grade(pod, number)
    cause = decisive(pod.step.errors)
    if progress.handed_over or (cause and cause.kind.is_infrastructure):
        return pod.conclude()
    pod.settle()
    pod.keep_service_output()
    pod.directory.write_verdict(number, pod.record)
    return {"stage": "graded", "step": number}


def _grade(pod: Pod, number: int) -> None:
    step = pod.plan["steps"][number]
    phase, stored = step["verifier"], pod.directory.step(step["name"])
    assert phase
    assert phase["environment"]
    pod.step.mode = "separate"
    with storing():
        # A verifier pod that was lost may have left some.
        remove(stored / "verifier")
    pod.note("Verifying in a pod of its own")
    pod.start(phase["environment"])
    pod.logs.stored = stored
    artifacts.deliver(step, stored, pod.services.main)
    verification.verify(pod, step, phase)
