"""A job as its directory tells it. In a cluster this runs in the store pod, beside the files."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from seatrial.api.trial import TrialPhase
from seatrial.harbor import trial_reader
from seatrial.harbor.trial_reader import HarborStruct
from seatrial.harbor.trial_writer import CONFIG, RESULT
from seatrial.protocol.errors import Error, ErrorType
from seatrial.protocol.result import TaskRef
from seatrial.protocol.trial_index import IndexedTrial, TrialIndex
from seatrial.results.records import JobRecord, TrialRecord, row_label, scores
from seatrial.results.statistics import RowKey, count_phases, result_rows, spent
from seatrial.store import layout
from seatrial.store.files import FileReader, LocalFiles
from seatrial.trees.entries import Entry

# Beyond this a file is not a trial's result, whatever its name.
MAX_BYTES = 256 * 1024**2

Shape = TypeVar("Shape")


class UnreadableJob(ValueError):
    """A file that says which trials a job has cannot be read, so no figure could be trusted."""


class JobEnding(HarborStruct):
    """How the EvalJob stood when it was pulled."""

    phase: str
    message: str = ""


class JobResult(HarborStruct):
    n_total_trials: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    seatrial: JobEnding | None = None


class StoredJob(msgspec.Struct):
    result: JobResult
    trials: list[TrialRecord]


def inside(directory: str, *names: str) -> str:
    return "/".join(part for part in (directory, *names) if part)


def read_json(files: FileReader, path: str, shape: type[Shape]) -> Shape | None:
    try:
        return msgspec.json.decode(files.read(path, 0, MAX_BYTES), type=shape)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError) as error:
        raise UnreadableJob(f"{path} cannot be read: {error}") from None


def read_index(files: FileReader, job: str) -> list[IndexedTrial] | None:
    path = inside(job, layout.TRIAL_INDEX)
    index = read_json(files, path, TrialIndex)
    if index and index.format > layout.FORMAT_VERSION:
        raise UnreadableJob(f"{path} has format {index.format}, from a newer release. Upgrade seatrial.")
    return index.trials if index else None


def read_job(files: LocalFiles, path: str, entries: Sequence[Entry]) -> StoredJob:
    """`entries` is the listing of `path`."""
    # Listing has shown that no link leads here, and a nearer root saves opening each parent for each trial.
    job = LocalFiles(files.root / path)
    index = read_index(files, path)
    if index is None:
        found = (
            read_trial(job, entry.name) or _started(job, entry.name) for entry in entries if entry.kind == "directory"
        )
        trials = _numbered([trial for trial in found if trial])
    else:
        begun = {entry.name for entry in entries}
        trials = [_indexed(job, entry, entry.directory in begun) for entry in index]
    try:
        result = read_json(job, RESULT, JobResult)
    except UnreadableJob:  # Harbor rewrites it in place while the job runs
        result = None
    return StoredJob(result or JobResult(), trials)


def read_trial(files: LocalFiles, directory: str) -> TrialRecord | None:
    try:
        with files.open(f"{directory}/{RESULT}") as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES))
        return trial_reader.finished_trial(directory, trial_reader.decode_result(content))
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError, PermissionError) as error:
        known = _started(files, directory) or TrialRecord(name=directory, task_ref=TaskRef(directory), agent="unknown")
        fault = Error(ErrorType.UNREADABLE_RESULT, f"{directory}/{RESULT}: {error}")
        return replace(known, phase="Errored", error=fault)


def summarise(directory: str, path: str, stored: StoredJob) -> JobRecord:
    result, trials = stored.result, stored.trials
    counts = count_phases((trial.phase for trial in trials), result.n_total_trials)
    rows = result_rows(scores(trials), dict.fromkeys(trial.row for trial in trials))
    over = result.finished_at is not None or 0 < counts.total == counts.scored + counts.errored + counts.cancelled
    ends = (trial.finished_at.timestamp() for trial in trials if trial.finished_at)
    last = max(ends, default=None) if over and not result.finished_at else None
    finished_at = result.finished_at or (datetime.fromtimestamp(last) if last else None)
    return JobRecord(
        id=directory,
        name=directory,
        path=path,
        phase=result.seatrial.phase if result.seatrial else "Completed" if over else "Running",
        message=result.seatrial.message if result.seatrial else "",
        counts=counts,
        rows=rows,
        datasets=sorted({trial.dataset for trial in trials if trial.dataset}),
        usage=spent(row.usage for row in rows),
        judge_usage=spent(row.judge_usage for row in rows),
        # Harbor writes a job's times in the local zone, with no offset.
        started_at=result.started_at.astimezone() if result.started_at else None,
        finished_at=finished_at.astimezone() if finished_at else None,
    )


def unfinished(entry: IndexedTrial, phase: TrialPhase, error: Error | None = None) -> TrialRecord:
    """A trial that has stored no result."""
    return TrialRecord(name=entry.directory, phase=phase, error=error, **_labels(entry))


def _labels(entry: IndexedTrial) -> dict[str, Any]:
    same = {name: getattr(entry, name) for name in ("task_ref", "agent", "model", "variant", "attempt")}
    return same | {"object_name": entry.trial}


def _indexed(job: LocalFiles, entry: IndexedTrial, begun: bool) -> TrialRecord:
    if begun and (trial := read_trial(job, entry.directory)):
        vars(trial).update(_labels(entry))  # copying each record would slow a large job
        return trial
    if entry.error:
        return unfinished(entry, phase="Errored", error=entry.error)
    return unfinished(entry, phase="Running" if begun else "Pending")


def _started(files: FileReader, directory: str) -> TrialRecord | None:
    try:
        config = read_json(files, f"{directory}/{CONFIG}", trial_reader.ConfigFile)
    except (UnreadableJob, PermissionError):
        return None
    return trial_reader.started_trial(directory, config) if config else None


def _numbered(trials: list[TrialRecord]) -> list[TrialRecord]:
    """Harbor does not number attempts, so they count up in the order that they began."""
    seen: Counter[tuple[str | None, str, RowKey]] = Counter()
    trials.sort(key=lambda trial: trial.started_at.timestamp() if trial.started_at else float("inf"))
    for trial in trials:
        seen[cell := (trial.dataset, trial.task, trial.row)] += 1
        trial.attempt = trial.attempt or seen[cell]
    labels = {row: row_label(row) for _, _, row in seen}
    return sorted(trials, key=lambda trial: labels[trial.row])


QUERIES: dict[str, Callable[[LocalFiles, str], bytes]] = {
    "job": lambda files, path: msgspec.json.encode(read_job(files, path, files.list(path))),
}
