import random
from collections import deque

import pytest

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.identity import Cell, WantedTrial
from seatrial.api.status import EvalJobStatus, TrialCounts
from seatrial.api.trial import TrialStatus
from seatrial.controller.context import Context
from seatrial.controller.job import admission
from seatrial.controller.pods.common import Job
from seatrial.controller.settings import Settings
from seatrial.controller.state import Experiment, JobState, Run
from seatrial.controller.work_queue import WorkQueue
from seatrial.protocol.errors import Error


@pytest.fixture(autouse=True)
def no_timers(monkeypatch):
    monkeypatch.setattr(WorkQueue, "add_after", lambda *_: None)


def operator(cap=0):
    return Context(None, Settings(image="i", max_running_trials=cap))


def add_job(context, name, sizes, **fields):
    spec = EvalJobSpec.model_validate({"tasks": [{"dataset": "x"}], **fields})
    wanted = {}
    for number, cpus in enumerate(sizes):
        plan = {"steps": [], "environment": {"services": [], "resources": {"cpus": cpus}}}
        wanted[f"{name}-{number}"] = WantedTrial(Cell({"plan": plan}, spec.agents[0], None, None, "", ""), 1, "")
    experiment = Experiment(
        digest="", job=Job("n", name, name, spec), plan={}, wanted=wanted, images={}, backlog=deque(wanted)
    )
    job = JobState(lane=name, namespace=context.namespace("n"), name=name, uid=name, status=EvalJobStatus(), spec=spec)
    job.run = Run(experiment=experiment)
    context.running.add(job)
    admission.fill(context, job)
    return job


def stick(job, reason):
    for trial in job.run.active:
        trial.status, trial.admitted_at = TrialStatus(reason=reason), -1e9
        if trial.lacks_room:
            job.run.blocked.add(trial)


def remove_withdrawn(context, job):
    for trial in [each for each in job.run.active if each.withdrawn]:
        admission.forget(context, trial)


@pytest.mark.parametrize("seed", range(30))
def test_in_any_order_of_endings_limits_hold_and_every_trial_runs_once(seed):
    chance = random.Random(seed)
    context = operator(cap=chance.choice([0, 1, 5]))
    jobs = [add_job(context, name, [1] * chance.randint(1, 12), parallelism=chance.randint(1, 4)) for name in "abc"]
    ended = []
    while active := sorted((trial for job in jobs for trial in job.run.active), key=lambda trial: trial.name):
        assert all(len(job.run.active) <= job.spec.parallelism for job in jobs)
        assert len(active) <= (context.settings.max_running_trials or 99)
        trial = chance.choice(active)
        trial.status = TrialStatus(phase="Scored")
        ended.append(trial.name)
        admission.release(context, trial)
    assert sorted(ended) == sorted(name for job in jobs for name in job.run.experiment.wanted)


def test_a_job_whose_pods_are_refused_gives_up_even_the_only_slot():
    context = operator(cap=1)
    broken = add_job(context, "broken", [1, 1])
    stick(broken, "PodRefused")
    healthy = add_job(context, "healthy", [1])
    remove_withdrawn(context, broken)
    assert (len(broken.run.active), len(healthy.run.active)) == (0, 1)


def test_the_cap_counts_jobs_that_a_restart_has_yet_to_read():
    context = operator(cap=3)
    status = EvalJobStatus(trials=TrialCounts(running=2))
    context.unread.add(JobState(lane="", namespace=context.namespace("n"), name="old", uid="old", status=status))
    assert len(add_job(context, "new", [1] * 4).run.active) == 1


def test_a_task_that_is_too_large_makes_way_for_the_others():
    context = operator()
    job = add_job(context, "j", [99, 99, 1], parallelism=1)
    stick(job, "QuotaExceeded")
    admission.make_way(context, job.run, job.run.experiment)
    remove_withdrawn(context, job)
    assert [trial.name for trial in job.run.active] == ["j-2"]


def test_a_trial_that_is_asked_for_again_as_it_ends_is_not_dropped():
    context = operator()
    job = add_job(context, "j", [1])
    (trial,) = job.run.active
    trial.status = TrialStatus(phase="Cancelled", error=Error(type="CancelledError"))
    admission.release(context, trial)
    assert (job.run.active, trial.status.run) == ({trial}, 2)
