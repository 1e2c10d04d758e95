"""Gets a job its plan from a prepare pod, and works out which trials follow from it."""

import asyncio
import time
from collections import deque

from seatrial.api.identity import digest as digest_of
from seatrial.api.identity import wanted_trials
from seatrial.controller import namespaces
from seatrial.controller.context import Context
from seatrial.controller.job import admission, builds, records
from seatrial.controller.pod_state import Pod, Waiting
from seatrial.controller.pods.common import Job
from seatrial.controller.pods.prepare import prepare_pod
from seatrial.controller.state import Blocked, Experiment, JobState, Run
from seatrial.controller.trial import rules
from seatrial.kube.api import EVENTS
from seatrial.protocol import names, wire
from seatrial.protocol.errors import ErrorType
from seatrial.protocol.plan import JobPlan
from seatrial.protocol.report import PrepareReport

MOST_LOST_PODS = 3
# A volume that cannot be mounted shows only in Events, which are read once a pod has been slow for this long.
SLOW_START_SEC = 4


def pod_name(job: JobState, digest: str) -> str:
    return f"{job.name}-prepare-{digest_of([job.uid, digest])[:8]}"


async def outcome(context: Context, state: JobState, run: Run, job: Job, digest: str) -> PrepareReport:
    """The plan or the failure. Raises Blocked until there is one."""
    if run.prepared is None or run.prepared[0] != digest:
        stored = wire.convert(PrepareReport, records.read(job, run, digest, "plan") or {})
        run.prepared, run.prepared_is_stored, run.prepare_losses = (digest, stored), bool(stored), 0
    report = run.prepared[1]
    if "plan" not in report and "failure" not in report:
        report = await _drive_pod(context, state, run, job, digest)
    if not run.prepared_is_stored:
        await records.write(context, job, run, digest, "plan", report)
        run.prepared, run.prepared_is_stored = (digest, report), True
    return report


async def clean_up(context: Context, state: JobState, keep: str | None = None) -> None:
    for pod in state.owned("prepare"):
        if pod.name != keep:
            await namespaces.delete_pod(context, pod, at_once=keep is None)


async def _drive_pod(context: Context, state: JobState, run: Run, job: Job, digest: str) -> PrepareReport:
    assert run.prepared
    name = pod_name(state, digest)
    await clean_up(context, state, keep=name)
    # Two of them would write the same files.
    if any(pod.name != name for pod in state.owned("prepare")):
        raise Blocked(Waiting("Preparing", "Waiting for an earlier preparation to stop."))
    pod = state.namespace.pods.get(name)
    if pod is None:
        _require_regraded_job(state, job)
        await namespaces.create_pod(context, prepare_pod(job, name, context.settings))
        run.prepare_started = time.monotonic()
    elif pod.fault and not pod.deleting:
        if run.prepare_losses >= MOST_LOST_PODS or pod.fault.type == ErrorType.TRIAL_TIMEOUT:
            return {"reason": "PrepareFailed", "failure": pod.fault.message}
        await namespaces.delete_pod(context, pod, at_once=True)
        run.prepare_losses += pod.started
    report = run.prepared[1]
    if "waiting" in report:
        raise Blocked(Waiting(report.get("reason", "Preparing"), report["waiting"]))
    slow = pod and not pod.started and time.monotonic() - run.prepare_started > SLOW_START_SEC
    warning = await _last_warning(context, pod) if pod and slow else None
    raise Blocked(warning or (pod and pod.waiting) or Waiting("Preparing", "Reading the tasks."))


def _require_regraded_job(state: JobState, job: Job) -> None:
    source = job.spec.regrade and state.namespace.jobs.get(job.spec.regrade.job)
    if source and source is not state and not source.status.finished_at:
        raise Blocked(Waiting("WaitingForJob", f"Waiting for {source.name} to finish, to regrade it."))


async def _last_warning(context: Context, pod: Pod) -> Waiting | None:
    claim = context.namespace(pod.namespace).claim
    subjects = [(pod.uid, "")]
    if claim and not pod.scheduled:
        subjects.insert(0, (claim["metadata"]["uid"], f"The claim {names.STORE_NAME} is not bound: "))
    for uid, prefix in subjects:
        selector = f"involvedObject.uid={uid}" + ("" if prefix else ",type=Warning")
        events = [event async for event in context.api.items(EVENTS, pod.namespace, fieldSelector=selector)]
        failures = [event for event in events if "Failed" in event["reason"]]
        if failures and (prefix or not pod.waiting):
            return Waiting(failures[-1]["reason"], prefix + failures[-1]["message"])
    return None


async def adopt(context: Context, run: Run, job: Job, digest: str, plan: JobPlan) -> Experiment:
    """Makes this plan the job's. Trials that it does not want are withdrawn."""
    wanted = await asyncio.to_thread(
        lambda: {each.object_name(job.name): each for each in wanted_trials(job.spec, plan)}
    )
    experiment = Experiment(digest=digest, job=job, plan=plan, wanted=wanted, images=dict(plan["images"]))
    plans = [task["plan"] for task in plan["tasks"] if task["plan"]]
    interim = [each for one in plans for each in admission.separate_environments(one, interim=not job.spec.regrade)]
    experiment.interim_verifiers = interim if any(len(one["steps"]) > 1 for one in plans) else []
    run.misconfigured.clear()
    for trial in sorted(run.trials.values(), key=lambda each: each.status.finished_at or ""):
        trial.withdrawn = trial.name not in wanted
        if trial.withdrawn:
            run.active.add(trial)
        elif trial.finished and trial.status.started_at and not rules.wants_reopening(trial.status, job.spec):
            admission.count_streak(run, wanted[trial.name], trial.status.error)
    run.experiment = experiment
    queue_trials(context, run, experiment)
    builds.list_missing(run, experiment)
    return experiment


def queue_trials(context: Context, run: Run, experiment: Experiment) -> None:
    """After any edit: lists what is left to start, and has the trials under way look at the new spec."""
    spec = experiment.job.spec
    experiment.awaiting_image.clear()
    experiment.backlog = deque(
        name
        for name in experiment.wanted
        if name not in run.trials or rules.wants_reopening(run.trials[name].status, spec)
    )
    for trial in run.active:
        context.queue.add(trial)
