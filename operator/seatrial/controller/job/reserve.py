"""Keeps agent pods that wait between steps from filling the room that their verifiers need.

A job with such tasks first places one idle pod, the size of its largest verifier, and makes agent pods only while that
pod has a node. When a verifier finds no room, the idle pod and the agent pods that have no node yet give way to it.
"""

import time

from seatrial.controller import namespaces
from seatrial.controller.context import Context
from seatrial.controller.pod_state import Waiting
from seatrial.controller.pods.trial import reserve_pod
from seatrial.controller.state import Experiment, JobState, Run

# Kubernetes counts a quota afresh after each deletion, and can miss a pod that is made at that very moment. The idle
# pod is wanted just when another has gone, and if it went uncounted, giving it up would free nothing.
QUOTA_RECOUNT_SEC = 1.0


async def reconcile(context: Context, job: JobState, run: Run, experiment: Experiment) -> Waiting | None:
    name = f"{job.name}-reserve-{job.uid[:8]}"
    pod = job.namespace.pods.get(name)
    verifier_waits = any(trial.status.verifier_step is not None for trial in run.blocked)
    wanted = bool(experiment.interim_verifiers and run.active) and not verifier_waits
    had_reserve = run.has_reserve
    run.has_reserve = bool(wanted and pod and pod.scheduled and not (pod.ended or pod.deleting))
    if run.has_reserve and not had_reserve:
        for trial in run.active:
            context.queue.add(trial)
    if verifier_waits and experiment.interim_verifiers:
        for trial in list(run.active):
            for each in list(context.trial_pods.get(trial.uid or "", {}).values()):
                if each.role == "agent" and not each.scheduled:
                    await namespaces.delete_pod(context, each)
    now = time.monotonic()
    run.reserve_due = (run.reserve_due or now + QUOTA_RECOUNT_SEC) if wanted and pod is None else None
    if pod and (pod.ended or not wanted):
        await namespaces.delete_pod(context, pod, at_once=True)
    elif run.reserve_due and now < run.reserve_due:
        context.queue.add_after(job, run.reserve_due - now)
    elif run.reserve_due:
        manifest = reserve_pod(experiment.job, name, experiment.interim_verifiers, context.settings)
        await namespaces.create_pod(context, manifest)
    return pod.waiting if pod else None
