"""Following a job to its end: sending the files that it waits for, showing progress, and reporting the result."""

import importlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.cli.options import cluster_source, command_line
from seatrial.cli.output import Exit, Failure, remark, say_json
from seatrial.cli.progress import Progress, progress
from seatrial.kube.blocking import BlockingApi
from seatrial.kube.errors import ClusterError
from seatrial.kube.resources import EVALJOBS, Manifest
from seatrial.store import layout

if TYPE_CHECKING:
    from seatrial.client.upload import Upload

# The operator speaks of a manifest's fields. Someone who gave flags is told the flag.
_FLAGS = {
    "spec.variables": "--var NAME=VALUE",
    "spec.verifier.mode": "--separate-verifier",
    "spec.verifier.allowSecretsInShared": "--allow-secrets-in-shared",
}


@dataclass(frozen=True)
class Wishes:
    quiet: bool = False
    as_json: bool = False
    detach: bool = False
    download_to: Path | None = None
    # None leaves uploads to whoever made the job.
    uploads: Mapping[str, "Upload"] | None = None


def is_observed(job: Manifest) -> bool:
    return bool(job.get("status", {}).get("observedGeneration") == job["metadata"]["generation"])


def has_ended(job: Manifest) -> bool:
    return is_observed(job) and job["status"]["phase"] in ("Completed", "Failed")


def reason(job: Manifest, condition: str) -> str | None:
    """Why the condition holds, if it does."""
    conditions = job["status"].get("conditions", []) if is_observed(job) else []
    return next((each["reason"] for each in conditions if (each["type"], each["status"]) == (condition, "True")), None)


def exit_status(job: Manifest) -> Exit:
    stalled = reason(job, "Stalled")
    return Exit.SUCCESS if stalled is None else Exit.GATE_FAILED if stalled == "GateFailed" else Exit.FAILED


def changes(kube: BlockingApi, job: Manifest) -> Iterator[Manifest]:
    """The job as it is now, and after each change. It raises if the job is deleted."""
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    for event, current in kube.watch(EVALJOBS, [job], fieldSelector=f"metadata.name={name}"):
        if event == "DELETED" or current["metadata"]["uid"] != uid:
            raise Failure(f"The job {name} was deleted. `{command_line('pull', name)}` fetches what it had stored.")
        yield current


def follow(kube: BlockingApi, job: Manifest, wishes: Wishes) -> Exit:
    name = job["metadata"]["name"]
    waiting = _Waiting(kube, wishes)
    try:
        with progress(wishes.quiet) as shown:
            job = waiting.until_end(job, shown)
    except KeyboardInterrupt:
        remark("")
        if not (waiting.may_owe_files and _abandon(kube, name)):
            _say_how_to_return(name, f"Detached. The job {name} goes on.")
        return Exit.INTERRUPTED
    except Exception:
        if waiting.may_owe_files:
            _abandon(kube, name)
        raise
    if not has_ended(job):
        if wishes.as_json:
            say_json({"name": name, "namespace": kube.namespace})
        if not wishes.quiet:
            _say_how_to_return(name, f"The job {name} is under way.")
        return Exit.SUCCESS
    _report(kube, job, wishes)
    return exit_status(job)


def _abandon(kube: BlockingApi, name: str) -> bool:
    """A new job that lacks its files is cancelled. Left alone, it would start beside the next one that sends them."""
    with suppress(ClusterError):
        job = kube.get(EVALJOBS, name)
        if job and job["metadata"]["generation"] == 1 and reason(job, "Reconciling") == "AwaitingUpload":
            kube.patch(EVALJOBS, name, {"spec": {"cancel": True}})
            remark(f"The job {name} did not get its files, and is cancelled. No trial ran.")
            return True
    remark(f"If {name} turns out to lack your files, run this again with --job-name {name}.")
    return False


class _Waiting:
    def __init__(self, kube: BlockingApi, wishes: Wishes) -> None:
        self._kube, self._wishes = kube, wishes
        self.may_owe_files = bool(wishes.uploads)

    def until_end(self, job: Manifest, shown: Progress) -> Manifest:
        if self._wishes.detach and not self.may_owe_files:
            return job
        uploads = self._wishes.uploads
        for current in changes(self._kube, job):
            if has_ended(current):
                return current
            if uploads is None or reason(current, "Reconciling") != "AwaitingUpload":
                _show(current, shown)
                self.may_owe_files &= not (is_observed(current) and current["status"].get("trials", {}).get("total"))
            else:
                self.may_owe_files = True
                _send_files(self._kube, current, uploads, shown)
                self.may_owe_files = False
            if self._wishes.detach and not self.may_owe_files:
                return current
            if reason(current, "Reconciling") == "Running":
                importlib.import_module("seatrial.cli.report")  # what the end needs is loaded while there is time
                importlib.import_module("seatrial.client.cluster_source")
                importlib.import_module("seatrial.results.export")
        raise AssertionError("a watch does not end")


def _show(job: Manifest, shown: Progress) -> None:
    if not is_observed(job):
        shown.show("Pending", detail="Waiting for the operator. If this lasts, try `seatrial doctor`.")
        return
    status = job["status"]
    counts = status.get("trials", {})
    total, done = counts.get("total", 0), sum(counts.get(each, 0) for each in ("scored", "errored", "cancelled"))
    figures = [f"{done}/{total} done"] if total else []
    figures += [f"{counts[each]} {each}" for each in ("running", "errored") if counts.get(each)]
    figures += [f"mean {status['mean']}"] if status.get("mean") else []
    detail = re.sub(r"^\d+ of \d+ trials have finished\. ?", "", status.get("message", ""))
    shown.show(status["phase"], done, total, ", ".join(figures) + ("." if figures and detail else ""), detail)


def _send_files(kube: BlockingApi, job: Manifest, uploads: Mapping[str, "Upload"], shown: Progress) -> None:
    from seatrial.client.store import RemoteStore

    store, spec = RemoteStore(kube), job["spec"]
    sources = [*spec["tasks"], spec.get("verifier", {}).get("overlay", {})]
    sources += [variant.get("files", {}) for variant in spec.get("variants", [])]
    for wanted in (source["upload"] for source in sources if "upload" in source):
        try:
            store.stat(f"{layout.UPLOADS}/{wanted['digest']}")
        except FileNotFoundError:
            if wanted["digest"] not in uploads:
                raise Failure(
                    f"The job waits for the upload {wanted['name']}, which the namespace {kube.namespace} has never "
                    f"had. Run this again with -p DIR --job-name {job['metadata']['name']} --update."
                ) from None
            files = uploads[wanted["digest"]]
            store.upload(files.digest, files.size, _counting(files, shown))
            shown.show("Preparing", detail="Reading the tasks.")


def _counting(files: "Upload", shown: Progress) -> Iterator[bytes]:
    from rich.filesize import decimal

    size = decimal(files.size)
    sent = last_shown = 0
    for piece in files.stream():
        yield piece
        sent += len(piece)
        if not last_shown or sent - last_shown > 100_000:
            last_shown = sent
            shown.show("Uploading", sent, files.size, f"{files.name}, {100 * sent // files.size}% of {size}")


def _report(kube: BlockingApi, ended: Manifest, wishes: Wishes) -> None:
    from seatrial.cli import report
    from seatrial.client.cluster_source import job_record

    source, job = cluster_source(kube), job_record(ended)
    if wishes.as_json:
        from seatrial.results.export import job_document

        say_json(job_document(job))
    else:
        report.print_job(job, source.trials(job) if report.needs_trials(job) else [])
    if flags := [flag for name, flag in _FLAGS.items() if name in job.message]:
        remark(f"On the command line: {' or '.join(flags)}")
    if wishes.download_to and job.counts.total:
        from seatrial.cli.download import download

        download(source, job, wishes.download_to, wishes.quiet)
    elif job.counts.total and not wishes.quiet and not wishes.as_json:
        remark(f"Output: {command_line('logs', job.name)}\nBrowse: {command_line('view')}", dim=True)


def _say_how_to_return(name: str, heading: str) -> None:
    remark(heading)
    remark(f"  Follow it:  {command_line('status', name, '--watch')}")
    remark(f"  Cancel it:  {command_line('cancel', name)}")
