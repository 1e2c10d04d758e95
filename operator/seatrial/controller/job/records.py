"""A job's ConfigMaps: its plan and its builds' outcomes, so that a restarted operator needs only the API server."""

import asyncio
import base64
import gzip
import json
from typing import Any

from seatrial.controller.context import Context
from seatrial.controller.pod_state import Waiting
from seatrial.controller.pods.common import Job, is_owned_by
from seatrial.controller.state import Blocked, JobState, Run
from seatrial.kube.api import CONFIGMAPS, ApiError, Manifest
from seatrial.protocol import names, wire

# A ConfigMap holds 1 MiB.
CHUNK_BYTES = 700_000
_EXPERIMENT = f"{names.GROUP}/experiment"


async def load(context: Context, job: JobState, run: Run) -> None:
    selector = f"{names.JOB_LABEL}={job.name},{_EXPERIMENT}"
    async for found in context.api.items(CONFIGMAPS, job.namespace.name, labelSelector=selector):
        if is_owned_by(found, job.uid):
            run.maps[found["metadata"]["name"]] = found


def read(job: Job, run: Run, digest: str, subject: str) -> Any:
    """Returns None unless every chunk is there."""
    first = run.maps.get(_name(job, digest, subject, 0))
    if first is None:
        return None
    chunks = [run.maps.get(_name(job, digest, subject, number)) for number in range(int(first["data"]["chunks"]))]
    packed = b"".join(base64.b64decode(chunk["binaryData"]["json.gz"]) for chunk in chunks if chunk)
    return json.loads(gzip.decompress(packed)) if all(chunks) else None


async def write(context: Context, job: Job, run: Run, digest: str, subject: str, value: Any) -> None:
    packed = await asyncio.to_thread(lambda: gzip.compress(wire.encode(value).encode(), compresslevel=3, mtime=0))
    starts = range(0, len(packed), CHUNK_BYTES)
    labels = job.labels("plan" if subject == "plan" else "image") | {_EXPERIMENT: digest}
    # The first chunk goes last, and so marks the whole. Any others are from a write that was cut short.
    for number, start in reversed(list(enumerate(starts))):
        name = _name(job, digest, subject, number)
        metadata = {"name": name, "namespace": job.namespace, "labels": labels, "ownerReferences": [job.owner]}
        content = {"json.gz": base64.b64encode(packed[start : start + CHUNK_BYTES]).decode()}
        manifest = {
            "metadata": metadata,
            "immutable": True,
            "data": {"chunks": str(len(starts))},
            "binaryData": content,
        }
        try:
            found = await context.api.ensure(CONFIGMAPS, manifest)
        except ApiError as error:
            raise Blocked(Waiting("ConfigMapRefused", error.message)) from error
        if found.get("binaryData") != content:
            await _delete(context, found)
            found = await context.api.create(CONFIGMAPS, manifest)
        run.maps[name] = found


async def prune(context: Context, run: Run, digest: str) -> None:
    for name, found in list(run.maps.items()):
        if found["metadata"]["labels"][_EXPERIMENT] != digest:
            await _delete(context, found)
            del run.maps[name]


def _name(job: Job, digest: str, subject: str, number: int) -> str:
    return f"{job.name}-{job.uid[:8]}-{digest[:10]}-{subject}-{number}"


async def _delete(context: Context, found: Manifest) -> None:
    metadata = found["metadata"]
    await context.api.delete(CONFIGMAPS, metadata["namespace"], metadata["name"], metadata["uid"])
