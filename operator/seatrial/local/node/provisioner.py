"""The default storage class: gives each claim a folder on the node, and removes it when the claim has gone."""

import asyncio
import contextlib
import shutil
from pathlib import Path

from seatrial.kube.api import Api
from seatrial.kube.errors import ApiError
from seatrial.kube.resources import CLAIMS, VOLUMES, Manifest
from seatrial.local import layout
from seatrial.local.node import services
from seatrial.local.node.api import connect, mirror

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def volume_for(claim: Manifest) -> Manifest:
    reference = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    this_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [services.NODE_NAME]}
    return {
        "metadata": {"name": f"pvc-{reference['uid']}", "annotations": {_PROVISIONED_BY: services.PROVISIONER}},
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "claimRef": reference,
            "hostPath": {"path": str(layout.VOLUMES.joinpath(*reference.values())), "type": "Directory"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": claim["spec"]["storageClassName"],
        },
    }


def _make_folder(folder: Path) -> None:
    rescued = layout.RESCUED_VOLUMES / folder.parent.relative_to(layout.VOLUMES)
    folder.mkdir(parents=True, exist_ok=True)
    if rescued.exists():
        rescued.rename(folder)
    folder.chmod(0o777)


async def _provision(api: Api) -> None:
    async for claims in mirror(api, CLAIMS):
        for claim in claims.values():
            provisioner = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
            if provisioner == services.PROVISIONER and not claim["spec"].get("volumeName"):
                volume = volume_for(claim)
                _make_folder(Path(volume["spec"]["hostPath"]["path"]))
                with contextlib.suppress(ApiError):  # a conflict means that it is there already
                    await api.create(VOLUMES, volume)


async def _reclaim(api: Api) -> None:
    async for volumes in mirror(api, VOLUMES):
        for volume in volumes.values():
            metadata, spec = volume["metadata"], volume["spec"]
            ours = metadata.get("annotations", {}).get(_PROVISIONED_BY) == services.PROVISIONER
            unwanted = volume["status"].get("phase") == "Released" and spec["persistentVolumeReclaimPolicy"] == "Delete"
            folder = Path(spec.get("hostPath", {}).get("path", ""))
            if ours and unwanted and folder.resolve().is_relative_to(layout.VOLUMES.resolve()):
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
                with contextlib.suppress(OSError):
                    folder.parent.rmdir()
                    folder.parent.parent.rmdir()
                await api.delete(VOLUMES, None, metadata["name"], metadata["uid"])


async def main() -> None:
    api = connect()
    async with api.session:
        await asyncio.gather(_provision(api), _reclaim(api))


if __name__ == "__main__":
    asyncio.run(main())
