"""The default storage class: gives each claim a folder on the node, and removes it when the claim has gone."""

import asyncio
import contextlib
import shutil
from pathlib import Path

import aiohttp

from seatrial.local import layout
from seatrial.local.node import api, services

_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_VOLUMES = "/api/v1/persistentvolumes"


def volume_for(claim: api.Object) -> api.Object:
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


async def _provision(session: aiohttp.ClientSession) -> None:
    async for claims in api.mirror(session, "/api/v1/persistentvolumeclaims"):
        for claim in claims.values():
            provisioner = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
            if provisioner == services.PROVISIONER and not claim["spec"].get("volumeName"):
                volume = volume_for(claim)
                _make_folder(Path(volume["spec"]["hostPath"]["path"]))
                (await session.post(_VOLUMES, json=volume)).release()  # a conflict means that it is there already


async def _reclaim(session: aiohttp.ClientSession) -> None:
    async for volumes in api.mirror(session, _VOLUMES):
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
                (await session.delete(f"{_VOLUMES}/{metadata['name']}")).release()


async def main() -> None:
    async with api.connect() as session:
        await asyncio.gather(_provision(session), _reclaim(session))


if __name__ == "__main__":
    asyncio.run(main())
