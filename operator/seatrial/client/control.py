"""Edits that cancel a job or run it again. The operator does the rest."""

from datetime import UTC, datetime

from seatrial.client.connection import Connection
from seatrial.client.follow import has_ended
from seatrial.kube.resources import EVALJOBS, Manifest


def cancel(cluster: Connection, name: str) -> Manifest | None:
    """None if the job has already finished."""
    return None if has_ended(cluster.live_job(name)) else cluster.api.patch(EVALJOBS, name, {"spec": {"cancel": True}})


def retry(cluster: Connection, name: str, everything: bool = False) -> tuple[Manifest, int | None]:
    """Returns the job, and how many of its trials run again. None is all of them."""
    job = cluster.live_job(name)
    again = None if everything else _unscored(job)
    if again != 0:
        edit = {"cancel": False, "rerun" if everything else "retryErrored": _token()}
        job = cluster.api.patch(EVALJOBS, name, {"spec": edit})
    return job, again


def _token() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _unscored(job: Manifest) -> int | None:
    """None if the job ended before it had trials."""
    status = job.get("status", {})
    counts = status.get("trials", {})
    if not counts.get("total") and (status.get("phase") == "Failed" or job["spec"].get("cancel")):
        return None
    stopping = counts.get("running", 0) + counts.get("pending", 0) if job["spec"].get("cancel") else 0
    return int(counts.get("errored", 0) + counts.get("cancelled", 0) + stopping)
