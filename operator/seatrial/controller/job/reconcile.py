"""Reconciles one EvalJob: prepare, build, start trials, and write status once at the end."""

import asyncio
import contextlib
import logging
import time

from seatrial.api.base import Reference
from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.status import EvalJobStatus, StoreStatus
from seatrial.api.trial import TrialStatus
from seatrial.controller import clock, namespaces
from seatrial.controller.context import Context
from seatrial.controller.job import admission, builds, preparation, records, reserve, retention, summary
from seatrial.controller.job.summary import Standing
from seatrial.controller.pod_state import Waiting
from seatrial.controller.pods.common import Job, is_owned_by
from seatrial.controller.state import Blocked, Experiment, JobState, Run, TrialState
from seatrial.kube.api import EVALJOBS, EVENTS, REQUEST_ERRORS, SERVICE_ACCOUNTS, TRIALS
from seatrial.protocol import names

RECHECK_SEC = 2.0
# A summary takes time in proportion to the job, so larger jobs get one less often.
SUMMARY_SHARE_OF_TIME = 0.02

log = logging.getLogger(__name__)


async def reconcile(context: Context, state: JobState) -> None:
    if state.deleted:
        return
    # An edit may arrive at any await, so this turn keeps to the generation that it began with.
    generation, digest, spec = state.generation, state.digest, state.spec
    status = state.status.model_copy()
    status.started_at = status.started_at or clock.stamp(time.time())
    standing: Standing | None
    if state.invalid or spec is None:
        standing = Standing("Failed", "InvalidSpec", state.invalid)
        context.unread.discard(state)
    elif state.run is None and _is_finished(status, spec, digest):
        standing = await _review(context, state, spec, status, generation)
    else:
        try:
            standing = await _advance(context, state, spec, status, generation, digest)
        except Blocked as blocked:
            summary.clear_results(status)
            standing = Standing("Preparing", *blocked.waiting)
            context.queue.add_after(state, RECHECK_SEC)
    if standing and not state.deleted:
        summary.set_standing(status, standing, generation, time.time())
        await _publish(context, state, status)


def _is_finished(status: EvalJobStatus, spec: EvalJobSpec, digest: str) -> bool:
    reason = summary.current_standing(status).reason
    resumed = reason == "Cancelled" and not spec.cancel
    # A mended spec has its verdict worked out from the Trials again, unless they have expired.
    mended = reason == "InvalidSpec" and not status.expired
    return status.finished_at is not None and status.experiment == digest and not (resumed or mended)


async def _review(
    context: Context, state: JobState, spec: EvalJobSpec, status: EvalJobStatus, generation: int
) -> Standing:
    """A finished job is judged from its status alone, since its Trials may have expired."""
    with contextlib.suppress(Blocked):
        await retention.reconcile(context, state, _job(state, spec, []), status)
    await _clean_up(context, state)
    standing = summary.current_standing(status)
    edited = status.observed_generation != generation
    mended = standing.reason == "InvalidSpec" and status.trials.scored and not status.trials.cancelled
    if standing.reason in summary.UNDECIDED or (edited and standing.reason in summary.JUDGED) or mended:
        return _judge(state, spec, status)
    return standing


async def _advance(
    context: Context, state: JobState, spec: EvalJobSpec, status: EvalJobStatus, generation: int, digest: str
) -> Standing | None:
    status.finished_at, status.experiment, status.expired = None, digest, []
    run = state.run or await _load(context, state)
    if run.generation != generation:
        await _read_surroundings(context, state, run, spec)
    job = _job(state, spec, run.pull_secrets)
    assert state.namespace.claim
    placement = "AnyNode" if namespaces.store_is_shared(state.namespace.claim) else "OneNode"
    status.store = StoreStatus.model_validate(
        {"claimName": names.STORE_NAME, "path": job.directory, "placement": placement}
    )
    experiment, edited = run.experiment, run.generation != generation
    run.generation = generation
    if edited:
        for trial in run.active:
            context.queue.add(trial)
    if experiment is None or experiment.digest != digest:
        if spec.cancel and records.read(job, run, digest, "plan") is None:
            return _end_early(run, status, "Cancelled", "The job was cancelled before it was prepared.")
        report = await preparation.outcome(context, state, run, job, digest)
        if "plan" not in report:
            return _end_early(run, status, report.get("reason", "PrepareFailed"), report["failure"])
        experiment = await preparation.adopt(context, run, job, digest, report["plan"])
    elif edited:
        experiment.job = job
        preparation.queue_trials(context, run, experiment)
        builds.list_missing(run, experiment)
    waiting = await _start_work(context, state, run, experiment)
    return _summarise(context, state, run, experiment, status, waiting, urgent=status.observed_generation != generation)


async def _start_work(context: Context, state: JobState, run: Run, experiment: Experiment) -> Waiting | None:
    spec, waiting = experiment.job.spec, None
    admission.fill(context, state)
    await preparation.clean_up(context, state)
    await records.prune(context, run, experiment.digest)
    try:
        waiting = await builds.reconcile(context, run, experiment, may_start=not (spec.suspend or spec.cancel))
    except Blocked as blocked:
        waiting = blocked.waiting
    admission.fill(context, state)
    try:
        waiting = await reserve.reconcile(context, state, run, experiment) or waiting
    except Blocked as blocked:
        waiting = blocked.waiting
    if admission.make_way(context, run, experiment) or waiting:
        context.queue.add_after(state, RECHECK_SEC)
    return waiting


def _summarise(
    context: Context,
    state: JobState,
    run: Run,
    experiment: Experiment,
    status: EvalJobStatus,
    waiting: Waiting | None,
    *,
    urgent: bool,
) -> Standing | None:
    spec, now = experiment.job.spec, time.monotonic()
    over = not run.active and (spec.cancel or not (experiment.backlog or experiment.awaiting_image))
    if not (over or urgent) and now < run.summary_due:
        context.queue.add_after(state, run.summary_due - now)
        return None
    cpu = time.thread_time()
    summary.add_results(status, run, experiment)
    run.summary_due = now + max(1, (time.thread_time() - cpu) / SUMMARY_SHARE_OF_TIME)
    if over and status.trials.pending:
        preparation.queue_trials(context, run, experiment)
        context.queue.add_after(state, 1)
    if not over or status.trials.pending:
        return summary.under_way(status, run, experiment, waiting)
    status.finished_at = clock.stamp(time.time())
    return summary.failure(status, run, experiment) or _judge(state, spec, status)


def _end_early(run: Run, status: EvalJobStatus, reason: str, message: str) -> Standing:
    """Trials from before a bad edit are left to finish, so that mending it loses nothing."""
    summary.clear_results(status)
    status.finished_at = None if run.active else clock.stamp(time.time())
    return Standing("Failed", reason, message)


def _judge(state: JobState, spec: EvalJobSpec, status: EvalJobStatus) -> Standing:
    baseline = state.namespace.jobs.get(spec.gate.baseline.job) if spec.gate and spec.gate.baseline else None
    return summary.judge(status, spec, baseline)


def _job(state: JobState, spec: EvalJobSpec, pull_secrets: list[str]) -> Job:
    # A pod that names pull secrets does not get its service account's, and our own pods read registries too.
    named = dict.fromkeys([*(each.name for each in spec.pod.image_pull_secrets), *pull_secrets])
    pod = spec.pod.model_copy(update={"image_pull_secrets": [Reference(name=name) for name in named]})
    return Job(state.namespace.name, state.name, state.uid, spec.model_copy(update={"pod": pod}))


async def _read_surroundings(context: Context, state: JobState, run: Run, spec: EvalJobSpec) -> None:
    account, _ = await asyncio.gather(
        context.api.get(SERVICE_ACCOUNTS, state.namespace.name, spec.pod.service_account_name or "default"),
        namespaces.ensure_store(context, state.namespace),
    )
    run.pull_secrets = [each["name"] for each in (account or {}).get("imagePullSecrets", [])]


async def _load(context: Context, state: JobState) -> Run:
    run = Run()
    await asyncio.gather(records.load(context, state, run), _load_trials(context, state, run))
    if state.status.usage:
        run.spending.at_least(state.status.usage)
    if not state.deleted:
        state.run = run
        context.running.add(state)
    context.unread.discard(state)
    for trial in run.trials.values():
        if trial.uid in context.trial_pods:
            context.queue.add(trial)
    return run


async def _load_trials(context: Context, state: JobState, run: Run) -> None:
    async for found in context.api.items(TRIALS, state.namespace.name, labelSelector=f"{names.JOB_LABEL}={state.name}"):
        metadata = found["metadata"]
        if is_owned_by(found, state.uid):
            status = TrialStatus.read(found["status"])
            trial = run.trials[metadata["name"]] = TrialState(
                lane=state.lane,
                job=state,
                run=run,
                name=metadata["name"],
                uid=metadata["uid"],
                status=status,
                written=status,
            )
            run.spending.count(status)
            if not trial.finished:
                run.active.add(trial)
            if trial.lacks_room:
                run.blocked.add(trial)


async def _publish(context: Context, state: JobState, status: EvalJobStatus) -> None:
    before = state.status
    if status != before:
        await context.api.write_status(EVALJOBS, state.namespace.name, state.name, state.uid, status.manifest())
        state.status = status
    if status.finished_at and state.run:
        state.run = None
        context.running.discard(state)
        context.queue.add(state.namespace)
        context.queue.add(state)
    if status.phase != before.phase:
        # One of them may have this job as its baseline.
        for job in state.namespace.jobs.values():
            if summary.current_standing(job.status).reason in summary.UNDECIDED:
                context.queue.add(job)
    if status.phase != before.phase and status.phase != "Preparing":
        await _announce(context, state, status)


async def _clean_up(context: Context, state: JobState) -> None:
    await preparation.clean_up(context, state)
    await builds.clean_up(context, state.namespace)
    for pod in state.owned("reserve"):
        await namespaces.delete_pod(context, pod, at_once=True)


async def _announce(context: Context, state: JobState, status: EvalJobStatus) -> None:
    _, reason, message = summary.current_standing(status)
    log.info("job is %s", status.phase.lower(), extra={"job": state.lane, "reason": reason})
    subject = {"apiVersion": names.API_VERSION, "kind": "EvalJob", **state.manifest["metadata"]}
    subject.pop("creationTimestamp")
    now = clock.stamp(time.time())
    event = {
        "metadata": {"generateName": f"{state.name}.", "namespace": state.namespace.name},
        "involvedObject": subject,
        "type": "Warning" if status.phase == "Failed" else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "seatrial"},
        "firstTimestamp": now,
        "lastTimestamp": now,
    }
    with contextlib.suppress(*REQUEST_ERRORS):
        await context.api.create(EVENTS, event)
