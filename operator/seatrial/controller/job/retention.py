"""Expires a finished job's Trials and files. The job and its results stay."""

import time

from seatrial.api.status import EvalJobStatus
from seatrial.controller import clock, namespaces
from seatrial.controller.context import Context
from seatrial.controller.pods.common import Job
from seatrial.controller.pods.store import expire_pod
from seatrial.controller.state import JobState
from seatrial.kube.api import TRIALS
from seatrial.protocol import names

RETRY_SEC = 60


async def reconcile(context: Context, state: JobState, job: Job, status: EvalJobStatus) -> None:
    assert status.finished_at
    age = time.time() - clock.seconds(status.finished_at)
    trials, files = job.spec.retention.trials_seconds, job.spec.retention.files_seconds
    for limit in (trials, files):
        if limit is not None and age < limit:
            context.queue.add_after(state, limit - age)
    if trials is not None and age >= trials and "trials" not in status.expired:
        await context.api.request(
            "DELETE", TRIALS.path(job.namespace), query={"labelSelector": f"{names.JOB_LABEL}={job.name}"}
        )
        status.expired = [*status.expired, "trials"]
    pod = next(iter(state.owned("expire")), None)
    due = files is not None and age >= files and "files" not in status.expired
    if pod and pod.ended and not pod.deleting:
        if pod.succeeded and due:
            status.expired = [*status.expired, "files"]
        elif due and int(age) % RETRY_SEC:
            # The failed pod stays to be looked at until the next try.
            context.queue.add_after(state, RETRY_SEC - age % RETRY_SEC)
            return
        await namespaces.delete_pod(context, pod, at_once=True)
    elif due and pod is None:
        await namespaces.create_pod(context, expire_pod(job, f"{job.name}-expire-{job.uid[:8]}", context.settings))
