"""The pods that work on the store itself: the one that serves it to clients, and the one that expires a job's files."""

from seatrial.controller.pods import common
from seatrial.controller.pods.common import STORE_VOLUME, JobSnapshot, bare_spec, job_pod, managed_labels, own_container
from seatrial.controller.settings import Settings
from seatrial.kube.api import Manifest
from seatrial.protocol import names

# The server leaves once it is idle. This only bounds one that hangs, or that a forgotten viewer keeps busy.
_SERVE_SECONDS = 24 * 3600
_EXPIRE_SECONDS = 3600
_MOUNTS = [common.STORE_MOUNT]


def store_pod(namespace: str, claim_uid: str, settings: Settings) -> Manifest:
    """It listens on loopback alone, so only someone who may port-forward to it can reach it."""
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": names.STORE_NAME, "uid": claim_uid}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": names.STORE_NAME,
            "namespace": namespace,
            "labels": managed_labels("store") | {"sidecar.istio.io/inject": "false"},
            "annotations": {"linkerd.io/inject": "disabled"},
            "ownerReferences": [claim | {"controller": True}],
        },
        "spec": {
            **bare_spec(_SERVE_SECONDS),
            "containers": [own_container(settings, "seatrial.store_service", volumeMounts=_MOUNTS)],
            "volumes": [STORE_VOLUME],
        },
    }


def expire_pod(job: JobSnapshot, name: str, settings: Settings) -> Manifest:
    """It succeeds once the job's directory is gone."""
    container = own_container(settings, "seatrial.store_service.expire", args=[job.directory], volumeMounts=_MOUNTS)
    return job_pod(job, name, "expire", _EXPIRE_SECONDS, containers=[container], volumes=[STORE_VOLUME])
