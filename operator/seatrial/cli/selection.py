"""Which job and which trials the user's words mean."""

from fnmatch import fnmatchcase
from os.path import isdir
from pathlib import Path

from seatrial.cli.options import cluster_source, command_line
from seatrial.cli.output import BadInput, Failure
from seatrial.client.cluster_source import ClusterSource, trial_record
from seatrial.client.sources import DirectorySource, Source
from seatrial.kube.blocking import BlockingApi
from seatrial.kube.resources import EVALJOBS, TRIALS, Manifest
from seatrial.protocol import names
from seatrial.results.records import JobRecord, TrialRecord


def find_job(written: str) -> tuple[Source, JobRecord]:
    """A job's name has no slash, so a path has to have one unless it leads to a job's directory."""
    is_path = "/" in written or written in (".", "..")
    if not is_path and not (isdir(written) and Path(written, "config.json").exists()):
        cluster = cluster_source()
        return cluster, cluster.job(written)
    directory = DirectorySource(Path(written))
    jobs = directory.jobs()
    if len(jobs) != 1:
        held = f"It holds: {', '.join(job.name for job in jobs[:10])}" if jobs else "It has no config.json."
        raise BadInput(f"{written} is not one job's directory. {held}")
    return directory, directory.job(jobs[0].id)


def job_and_trial(kube: BlockingApi, source: ClusterSource, first: str, second: str | None) -> tuple[JobRecord, str]:
    """`JOB`, `JOB TRIAL`, or a Trial's name alone. Returns the job and a pattern for `matches`."""
    if second is None and not kube.get(EVALJOBS, first) and (trial := kube.get(TRIALS, first)):
        first, second = trial["metadata"]["labels"][names.JOB_LABEL], first
    return source.job(first), second or "*"


def matches(trial: TrialRecord, pattern: str) -> bool:
    known_as = (trial.name, trial.task, trial.task.rpartition("/")[2])
    return pattern in (*known_as, trial.object_name) or any(fnmatchcase(name, pattern) for name in known_as)


def is_of(trial: Manifest, job: JobRecord) -> bool:
    """An earlier job of the same name can leave Trials that are on their way out."""
    return bool(trial["spec"]["directory"].startswith(f"{job.path}/"))


def no_such_trial(job: JobRecord, pattern: str) -> Failure:
    if not job.counts.total:
        return Failure(f"{job.name} has no trials. {job.message}")
    return Failure(f"No trial of {job.name} matches {pattern!r}. See: {command_line('status', job.name, '--trials')}")


def running_trial(kube: BlockingApi, job: JobRecord, pattern: str) -> TrialRecord:
    trials = [
        trial_record(each)
        for each in kube.items(TRIALS, labelSelector=f"{names.JOB_LABEL}={job.name}")
        if is_of(each, job)
    ]
    running = [trial for trial in trials if trial.phase in ("Running", "Verifying") and matches(trial, pattern)]
    if not running:
        which = "" if pattern == "*" else f" that matches {pattern!r}"
        raise Failure(f"{job.name} has no running trial{which}. See: {command_line('status', job.name, '--trials')}")
    if len(running) > 1:
        raise BadInput(f"{len(running)} trials are running. Name one: {', '.join(each.name for each in running[:20])}")
    return running[0]
