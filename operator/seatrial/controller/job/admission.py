"""Which trials start, and when: within a job's parallelism, and a fair share of the operator's cap."""

import time
from collections import deque
from collections.abc import Iterator

from seatrial.api.identity import WantedTrial
from seatrial.controller.context import Context
from seatrial.controller.state import Experiment, JobState, Run, TrialState
from seatrial.controller.trial import rules
from seatrial.protocol.errors import Error, ErrorType
from seatrial.protocol.plan import Environment, TaskPlan
from seatrial.protocol.result import Role

# This many trials in a row that a wrong key or model ends stop that agent's others.
MISCONFIGURED_STREAK = 3
# How long a trial that cannot start keeps its slot from another job, and from its own job's trials of another size.
SLOT_PATIENCE_SEC = 3
SIZE_PATIENCE_SEC = 30


def fill(context: Context, job: JobState) -> None:
    cap = context.settings.max_running_trials
    if not cap:
        while _has_room(job) and _start_next(context, job):
            pass
        return
    jobs = [each for each in context.running if each.run]
    free = cap - sum(map(_active, jobs)) - sum(each.status.trials.running for each in context.unread)
    while needy := [each for each in jobs if _has_room(each)]:
        neediest = min(needy, key=lambda each: (_active(each), each.run.last_start if each.run else 0))
        if free <= 0:
            _reclaim_idle_slot(context, neediest)
            return
        free -= _start_next(context, neediest)


def release(context: Context, trial: TrialState) -> None:
    run, job = trial.run, trial.job
    run.active.discard(trial)
    run.blocked.discard(trial)
    if trial.finished and trial.status.started_at and run.experiment and trial.name in run.experiment.wanted:
        count_streak(run, run.experiment.wanted[trial.name], trial.status.error)
    # An edit may have asked for it again while its end was being written.
    if job.spec and run.experiment and trial.name in run.trials and rules.wants_reopening(trial.status, job.spec):
        run.experiment.backlog.appendleft(trial.name)
    fill(context, job)
    context.queue.add_after(job, 1 if run.active else 0)


def forget(context: Context, trial: TrialState) -> None:
    experiment = trial.run.experiment
    del trial.run.trials[trial.name]
    if experiment and trial.name in experiment.wanted:
        experiment.backlog.append(trial.name)
    release(context, trial)


def count_streak(run: Run, wanted: WantedTrial, error: Error | None) -> None:
    key = wanted.cell.agent.key
    streak = run.misconfigured[key][0] if key in run.misconfigured else 0
    if error and error.kind.stops_agent:
        run.misconfigured[key] = (streak + 1, error)
    elif streak < MISCONFIGURED_STREAK:
        run.misconfigured.pop(key, None)


def stopped_agents(run: Run) -> dict[str, Error]:
    return {key: error for key, (streak, error) in run.misconfigured.items() if streak >= MISCONFIGURED_STREAK}


def obstacle(run: Run, experiment: Experiment, wanted: WantedTrial) -> Error | None:
    """Why the trial ends with no pod."""
    cell = wanted.cell
    if known := cell.task["error"] or (cell.recorded and cell.recorded["error"]):
        return known
    for image in needed_images(wanted):
        if image in experiment.build_errors:
            return experiment.build_errors[image]
    if cause := stopped_agents(run).get(cell.agent.key):
        return Error(cause.type, f"Not run, as this agent's earlier trials ended so: {cause.message}")
    calls_model = cell.agent.model or experiment.job.spec.verifier.judge
    if calls_model and (exhausted := run.spending.exhausts(experiment.job.spec.budget.job)):
        return Error(ErrorType.BUDGET_EXCEEDED, f"Not run. {exhausted}")
    return None


def needed_images(wanted: WantedTrial) -> Iterator[str]:
    plan = wanted.cell.task["plan"]
    if plan is None:
        return
    environments = separate_environments(plan) + ([] if wanted.cell.recorded else [plan["environment"]])
    yield from (service["image"] for environment in environments for service in environment["services"])


def separate_environments(plan: TaskPlan, *, interim: bool = False) -> list[Environment]:
    """With `interim`, only those for which the agent pod stays up."""
    verifiers = [step["verifier"] for step in (plan["steps"][:-1] if interim else plan["steps"])]
    return [verifier["environment"] for verifier in verifiers if verifier and verifier["environment"]]


def holds_back(trial: TrialState, role: Role) -> bool:
    """Agent pods may not take the room that verifiers need. See `reserve`."""
    experiment = trial.run.experiment
    if role == "verifier" or trial.status.forfeit or experiment is None:
        return False
    unbuilt = any(image in experiment.builds for image in needed_images(experiment.wanted[trial.name]))
    return unbuilt or (bool(experiment.interim_verifiers) and not trial.run.has_reserve)


def _active(job: JobState) -> int:
    return len(job.run.active) if job.run else 0


def _has_room(job: JobState) -> bool:
    run, spec = job.run, job.spec
    if not (run and spec and run.experiment and run.experiment.digest == job.digest and run.experiment.backlog):
        return False
    # A queue decides for itself, but a quota or a full cluster would only turn more pods away.
    crowded = any(trial.status.reason == "QuotaExceeded" for trial in run.blocked)
    return len(run.active) < spec.parallelism and not (spec.suspend or spec.cancel or job.invalid or crowded)


def _start_next(context: Context, job: JobState) -> bool:
    run = job.run
    assert run and run.experiment
    experiment = run.experiment
    while experiment.backlog:
        name = experiment.backlog.popleft()
        trial = run.trials.get(name)
        if unbuilt := next(
            (each for each in needed_images(experiment.wanted[name]) if each in experiment.builds), None
        ):
            experiment.awaiting_image.setdefault(unbuilt, []).append(name)
            continue
        if trial is None:
            trial = run.trials[name] = TrialState(lane=job.lane, job=job, run=run, name=name)
        elif trial.finished and trial not in run.active and rules.wants_reopening(trial.status, experiment.job.spec):
            trial.status, trial.refusals = rules.reopened(name, trial.status, time.time()), 0
        else:
            continue
        run.active.add(trial)
        run.last_start = time.monotonic()
        context.queue.add(trial)
        return True
    return False


def _reclaim_idle_slot(context: Context, neediest: JobState) -> None:
    """A job whose pods cannot start would otherwise keep more than its share for ever."""
    context.queue.add_after(neediest, SLOT_PATIENCE_SEC)
    least = _active(neediest) + 2 if _active(neediest) else 1
    for job in context.running:
        if job.run and _active(job) >= least:
            stuck = [each for each in job.run.active if each.withdrawn or each.is_stuck_for(SLOT_PATIENCE_SEC)]
            if stuck:
                _withdraw(context, max(stuck, key=lambda each: each.withdrawn))
                return


def make_way(context: Context, run: Run, experiment: Experiment) -> bool:
    """Trials that are too large for the quota or the nodes go behind the others. Returns whether any lack room."""

    def size(name: str) -> str:
        plan = experiment.wanted[name].cell.task["plan"]
        return str(plan and plan["environment"]["resources"])

    def is_too_large(trial: TrialState) -> bool:
        return trial.is_stuck_for(SIZE_PATIENCE_SEC) and trial.status.reason != "Queued" and not trial.withdrawn

    if run.blocked and run.blocked == run.active and all(map(is_too_large, run.blocked)):
        sizes = {size(trial.name) for trial in run.blocked}
        if any(size(name) not in sizes for name in experiment.backlog):
            experiment.backlog = deque(sorted(experiment.backlog, key=lambda name: size(name) in sizes))
            for trial in run.blocked:
                _withdraw(context, trial)
        else:
            for trial in run.blocked:
                trial.admitted_at = time.monotonic()
    return bool(run.blocked)


def _withdraw(context: Context, trial: TrialState) -> None:
    trial.withdrawn = True
    context.queue.add(trial)
