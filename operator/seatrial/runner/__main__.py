"""The runner's entry point."""

import itertools
import os
from contextlib import suppress

from seatrial.harbor.trial_writer import CONFIG, LOCK
from seatrial.protocol import mounts, wire
from seatrial.protocol.errors import TrialError
from seatrial.protocol.order import Order
from seatrial.protocol.report import TrialReport
from seatrial.runner import clock, handover
from seatrial.runner.pod import Pod
from seatrial.runner.reporter import TERMINATION_MESSAGE


def read_order() -> Order:
    parts = (os.environ.pop(mounts.order_variable(part), "") for part in itertools.count())
    return wire.decode(Order, "".join(itertools.takewhile(bool, parts)))


def conduct(pod: Pod) -> TrialReport:
    with pod.recording():
        return handover.run_verifier_pod(pod) if pod.order["role"] == "verifier" else _run_agent_pod(pod)
    return pod.conclude()


def _run_agent_pod(pod: Pod) -> TrialReport:
    if replayed := handover.stored_result(pod) or handover.stored_handover(pod):
        return replayed
    forfeit = pod.order["forfeit"]
    if not (forfeit and pod.directory.started_run() == pod.order["run"]):
        pod.directory.begin(pod.order["run"])
    pod.directory.write(CONFIG, pod.files.config())
    pod.directory.write(LOCK, pod.files.lock())
    if forfeit:
        return handover.store_forfeit(pod, forfeit)
    for warning in pod.order["task"]["warnings"]:
        with suppress(TrialError):
            pod.note(f"Warning: {warning}")
    if pod.order["regrade"]:
        from seatrial.runner.regrade import regrade

        return regrade(pod)
    from seatrial.runner.agent_pod import AgentPod

    return AgentPod(pod).run()


def main() -> int:
    clock.raise_on_sigterm()
    order = read_order()
    if order["version"] != wire.VERSION:
        TERMINATION_MESSAGE.write_text("The runner's image is from another release than the operator's.")
        return 1
    pod = Pod(order)
    try:
        report = conduct(pod)
    except clock.Terminated:
        print("The pod was stopped before the trial ended.", flush=True)
        with suppress(TrialError, clock.Terminated):
            handover.leave_record(pod)
        return 143
    with suppress(TrialError):
        report["stored_run"] = pod.directory.started_run() or 0
    with suppress(clock.Terminated):
        pod.reporter.finish(report)
    return 0


if __name__ == "__main__":
    # Nothing is left to tidy, and a thread of the proxy or an agent must not hold the pod up.
    os._exit(main())
