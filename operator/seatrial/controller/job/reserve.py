"""Keeps agent pods that wait between steps from filling the room that their verifiers need.

A job with such tasks first places one idle pod, the size of its largest verifier, and makes agent pods only while that
pod has a node. When a verifier finds no room, the idle pod and the agent pods that have no node yet give way to it.

Neither kind is made while a quota is being recounted: if one went uncounted, giving up the idle pod would free nothing.
"""

from seatrial.controller.job.decision import JobDecision, JobObservation
from seatrial.controller.job.experiment import Experiment
from seatrial.controller.pod_state import Waiting
from seatrial.controller.pods.trial import reserve_pod
from seatrial.controller.quota import RECOUNT_SEC


def decide(seen: JobObservation, experiment: Experiment, decision: JobDecision) -> Waiting | None:
    active, name = seen.active, f"{seen.job.name}-reserve-{seen.job.uid[:8]}"
    pod = seen.state.namespace.pods.get(name)
    needed = bool(experiment.interim_verifiers and (active.admitted or decision.start))
    verifier_waits = needed and any(trial.status.verifier_step is not None for trial in active.blocked)
    wanted = needed and not verifier_waits
    held = bool(wanted and pod and pod.scheduled and not (pod.ended or pod.deleting))
    if held and not decision.memory.has_reserve:
        decision.wake += active.admitted
    for trial in active.admitted if verifier_waits else ():
        for each in seen.trial_pods.get(trial.uid or "", {}).values():
            if each.role == "agent" and not each.scheduled:
                decision.delete(each, at_once=False)
    due = (decision.memory.reserve_due or seen.now + RECOUNT_SEC) if wanted and pod is None else None
    decision.memory = decision.memory._replace(has_reserve=held, reserve_due=due)
    if pod and (pod.ended or not wanted):
        decision.delete(pod)
    elif due and (wait := max(due - seen.now, seen.state.namespace.quota.seconds_left(seen.now))):
        decision.look_again(wait)
    elif due:
        decision.create_pods.append((reserve_pod(seen.job, name, experiment.interim_verifiers, seen.settings), []))
    return pod.waiting if pod else None
