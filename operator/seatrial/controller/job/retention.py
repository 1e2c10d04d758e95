"""Expires a finished job's Trials and files. The job and its results stay."""

from seatrial.api.status import EvalJobStatus
from seatrial.controller import clock
from seatrial.controller.job.decision import JobDecision, JobObservation
from seatrial.controller.pods.store import expire_pod

RETRY_SEC = 60


def decide(seen: JobObservation, status: EvalJobStatus, decision: JobDecision) -> None:
    assert status.finished_at
    job, age = seen.job, seen.now - clock.seconds(status.finished_at)
    trials, files = job.spec.retention.trials_seconds, job.spec.retention.files_seconds
    for limit in (trials, files):
        if limit is not None and age < limit:
            decision.look_again(limit - age)
    if trials is not None and age >= trials and "trials" not in status.expired:
        decision.delete_trials = True
        status.expired = [*status.expired, "trials"]

    pod = next(iter(seen.own_pods("expire")), None)
    due = files is not None and age >= files and "files" not in status.expired
    if pod is None:
        if due:
            decision.create_pods.append((expire_pod(job, f"{job.name}-expire-{job.uid[:8]}", seen.settings), []))
    elif pod.succeeded and "files" not in status.expired:
        # The pod is the only evidence, so it stays until this is on record.
        status.expired = [*status.expired, "files"]
        decision.look_again(0)
    elif not due:
        stop(seen, decision)
    elif pod.ended and seen.now < pod.created_at + RETRY_SEC:
        # The failed pod stays to be looked at until the next try.
        decision.look_again(pod.created_at + RETRY_SEC - seen.now)
    elif pod.ended:
        decision.delete(pod)


def stop(seen: JobObservation, decision: JobDecision) -> bool:
    """Returns whether a pod that may still remove the job's files has yet to go."""
    pods = seen.own_pods("expire")
    for pod in pods:
        decision.delete(pod, at_once=pod.ended)
    return bool(pods)
