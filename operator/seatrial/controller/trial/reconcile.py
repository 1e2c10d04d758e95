"""Carries out what the rules decide for one trial."""

import logging
import math
import random
import time
from dataclasses import replace

from seatrial.api.identity import WantedTrial
from seatrial.api.trial import Identity, TrialAgent, TrialSpec, TrialStatus
from seatrial.controller import clock, metrics, namespaces
from seatrial.controller.context import Context
from seatrial.controller.job import admission
from seatrial.controller.network import widening_policy
from seatrial.controller.pod_state import widened
from seatrial.controller.pods.common import Job, is_owned_by
from seatrial.controller.pods.order import Launch
from seatrial.controller.pods.trial import trial_pod
from seatrial.controller.state import Blocked, Experiment, TrialState
from seatrial.controller.trial import rules
from seatrial.controller.work_queue import BACKOFF
from seatrial.kube.api import TRIALS, ApiError, Manifest
from seatrial.protocol import names
from seatrial.protocol.errors import Error, ErrorType, TrialError
from seatrial.protocol.plan import task_ref
from seatrial.protocol.result import Role

# Progress may wait this long to be written, so that a short trial costs one write. Ends and retries never wait.
PROGRESS_DELAY_SEC = 2.0
# Usage changes with every model call.
USAGE_DELAY_SEC = 30.0
# However many trials a quota turns away, a job asks again only about this often.
PROBE_INTERVAL_SEC = 0.2

log = logging.getLogger(__name__)


async def reconcile(context: Context, trial: TrialState) -> None:
    if trial.job.run is not trial.run or trial.run.trials.get(trial.name) is not trial:
        return
    if trial.withdrawn:
        await _remove(context, trial)
    elif trial.uid or await _create_trial(context, trial):
        await _advance(context, trial)


async def _advance(context: Context, trial: TrialState) -> None:
    assert trial.uid and trial.job.spec
    listeners = list(trial.listeners)
    pods = dict(context.trial_pods.get(trial.uid, {}))
    gone = [pod for pod in pods.values() if pod.gone]
    decision = rules.decide(trial.name, trial.status, pods, trial.reports, trial.job.spec, time.time())
    _set_status(context, trial, decision.status)
    urgent = listeners or decision.delete or trial.finished or _retried(trial)
    if not await _write_status(context, trial, at_once=bool(urgent)):
        return
    for listener in listeners:
        trial.listeners.remove(listener)
        if not listener.done():
            listener.set_result(None)
    for pod in gone:
        context.drop_pod(pod)
        trial.reports.pop(pod.name, None)
    for pod in decision.delete:
        report = trial.reports.get(pod.name)
        has_stored_all = pod.ended or (report is not None and report["stage"] in rules.LAST_STAGES)
        await namespaces.delete_pod(context, pod, at_once=has_stored_all)
    if decision.create:
        await _launch(context, trial, decision.create)
    if decision.wake_after:
        context.queue.add_after(trial, decision.wake_after)
    if trial.finished and trial in trial.run.active:
        _note_end(trial)
        admission.release(context, trial)


def _retried(trial: TrialState) -> bool:
    return len(trial.status.retries) != (len(trial.written.retries) if trial.written else 0)


def _set_status(context: Context, trial: TrialState, status: TrialStatus) -> None:
    before, run = trial.status, trial.run
    if status == before:
        return
    trial.status = status
    run.spending.count(before, -1)
    run.spending.count(status)
    for record in status.retries[len(before.retries) :]:
        metrics.TRIAL_RETRIES.labels(record.error.type).inc()
    was_blocked = trial in run.blocked
    (run.blocked.add if trial.lacks_room else run.blocked.discard)(trial)
    if was_blocked != trial.lacks_room:
        context.queue.add(trial.job, first=True)
    elif (status.phase, status.reason) != (before.phase, before.reason):
        context.queue.add_after(trial.job, 1)


async def _write_status(context: Context, trial: TrialState, *, at_once: bool) -> bool:
    """Returns False if the Trial turns out to be gone."""
    assert trial.uid
    status, now = trial.status, time.monotonic()
    if status is trial.written or status == (trial.written or TrialStatus()):
        return True
    only_usage = trial.written and replace(status, usage=trial.written.usage) == trial.written
    trial.write_by = min(trial.write_by or math.inf, now + (USAGE_DELAY_SEC if only_usage else PROGRESS_DELAY_SEC))
    if not at_once and now < trial.write_by:
        context.queue.add_after(trial, trial.write_by - now)
        return True
    stated = status.manifest()
    if not await context.api.write_status(TRIALS, trial.job.namespace.name, trial.name, trial.uid, stated):
        await _remove(context, trial)
        return False
    trial.written, trial.write_by = status, None
    return True


async def _create_trial(context: Context, trial: TrialState) -> bool:
    experiment = trial.run.experiment
    assert experiment
    manifest = _trial_manifest(experiment.job, trial.name, experiment.wanted[trial.name])
    try:
        found = await context.api.ensure(TRIALS, manifest)
    except ApiError as error:
        _set_status(context, trial, TrialStatus(reason="TrialRefused", message=error.message))
        raise
    _set_status(context, trial, TrialStatus())
    metadata = found["metadata"]
    if not is_owned_by(found, trial.job.uid):
        # It belongs to a deleted job of the same name, and the garbage collector has not reached it yet.
        await context.api.delete(TRIALS, metadata["namespace"], trial.name, metadata["uid"])
        context.queue.add_after(trial, 0.2)
        return False
    trial.uid = metadata["uid"]
    return True


def _trial_manifest(job: Job, name: str, wanted: WantedTrial) -> Manifest:
    cell = wanted.cell
    spec = TrialSpec(
        task=task_ref(cell.task),
        agent=TrialAgent(name=cell.agent.name, model=cell.agent.model),
        variant=cell.variant,
        attempt=wanted.attempt,
        identity=Identity(agent=cell.agent_identity, verifier=cell.verifier_identity),
        directory=f"{job.directory}/{wanted.directory_name()}",
    )
    labels = {names.MANAGED_LABEL: names.MANAGED_VALUE, names.JOB_LABEL: job.name}
    metadata = {"name": name, "namespace": job.namespace, "labels": labels, "ownerReferences": [job.owner]}
    return {"apiVersion": names.API_VERSION, "kind": "Trial", "metadata": metadata, "spec": spec.manifest()}


async def _launch(context: Context, trial: TrialState, role: Role) -> None:
    experiment, now = trial.run.experiment, time.monotonic()
    if experiment is None or trial.name not in experiment.wanted or admission.holds_back(trial, role):
        return
    if now < trial.not_before:
        context.queue.add_after(trial, trial.not_before - now)
        return
    status = replace(trial.status)
    try:
        await _create_pod(context, trial, experiment, role)
        if status.reason == "QuotaExceeded":
            status.reason = status.message = None
            context.offer_room(trial.job.namespace)
    except TrialError as error:
        rules.finish(status, "Errored", Error(error.kind, error.message), experiment.job.spec, time.time())
    except Blocked as blocked:
        status.reason, status.message = blocked.waiting
        if blocked.waiting.reason == "PodInvalid":
            error_found = Error(ErrorType.INVALID_POD, blocked.waiting.message)
            rules.finish(status, "Errored", error_found, experiment.job.spec, time.time())
    # Also after a success, as the kubelet may turn the pod away each time.
    trial.refusals += 1
    crowd_pause = random.uniform(0, 2 * PROBE_INTERVAL_SEC * len(trial.run.blocked)) if role == "agent" else 0
    trial.not_before = now + BACKOFF.pause(trial.refusals) + crowd_pause if trial.refusals > 1 or status.reason else 0
    _set_status(context, trial, status)
    context.queue.add(trial)


async def _create_pod(context: Context, trial: TrialState, experiment: Experiment, role: Role) -> None:
    assert trial.uid
    status, wanted = trial.status, experiment.wanted[trial.name]
    if role == "agent" and not status.forfeit and (error := admission.obstacle(trial.run, experiment, wanted)):
        raise TrialError(error.kind, error.message)
    launch = Launch(
        job=experiment.job,
        plan=experiment.plan,
        trial=wanted,
        trial_name=trial.name,
        trial_uid=trial.uid,
        pod_name=rules.pod_name(trial.name, status, role),
        role=role,
        step=status.verifier_step or 0,
        run=status.run,
        first_wanted_run=status.first_wanted_run,
        images=experiment.images,
        forfeit=status.forfeit,
    )
    manifest, policies = trial_pod(launch, context.settings)
    if widening := widening_policy(manifest["metadata"]["labels"], trial.job.namespace.policies.values()):
        error = widened(widening)
        raise TrialError(error.kind, error.message)
    await namespaces.create_pod(context, manifest, policies)


async def _remove(context: Context, trial: TrialState) -> None:
    """The trial is no longer wanted, or someone deleted its Trial. Its files stay in the store."""
    if trial.uid:
        await context.api.delete(TRIALS, trial.job.namespace.name, trial.name, trial.uid)
        for pod in list(context.trial_pods.get(trial.uid, {}).values()):
            await namespaces.delete_pod(context, pod)
            if pod.gone:
                context.drop_pod(pod)
    admission.forget(context, trial)


def _note_end(trial: TrialState) -> None:
    status = trial.status
    metrics.TRIALS_FINISHED.labels(status.phase, status.reason or "").inc()
    if status.started_at:
        metrics.TRIAL_SECONDS.observe(time.time() - clock.seconds(status.started_at))
    if status.phase == "Errored":
        log.info("trial errored", extra={"job": trial.lane, "trial": trial.name, "error": status.reason})
