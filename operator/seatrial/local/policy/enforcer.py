"""Keeps the node's nftables rules in step with the API server. A pod that it does not know can reach nothing.

On any fault it exits: the rules stay as they are, no new pod starts, and the supervisor runs it again.
"""

import asyncio
import ctypes
import json
from collections.abc import Iterator

from seatrial.kube.api import Api
from seatrial.kube.resources import NAMESPACES, PODS, POLICIES, Manifest, Resource
from seatrial.local.node import services
from seatrial.local.node.api import connect, mirror
from seatrial.local.policy import cni, rules

_QUERIES = {PODS: {"fieldSelector": f"spec.nodeName={services.NODE_NAME}"}, NAMESPACES: {}, POLICIES: {}}


class Nftables:
    """The library behind `nft`, which spares a process for every change."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnftables.so.1")
        self._library.nft_ctx_new.restype = ctypes.c_void_p
        self._context = ctypes.c_void_p(self._library.nft_ctx_new(0))

    def run(self, commands: str) -> None:
        if commands and self._library.nft_run_cmd_from_buffer(self._context, commands.encode()):
            raise SystemExit(f"nftables refused:\n{commands}")


class Enforcer:
    def __init__(self) -> None:
        self._nftables = Nftables()
        self._objects: dict[Resource, dict[str, Manifest]] = {}
        self._addresses: dict[str, str] = {}  # by pod UID, from the network plug-in: status shows them much later
        self._changed = asyncio.Condition()
        self._inputs: object = None
        self._applied: rules.Ruleset | None = None

    async def follow(self, api: Api, kind: Resource) -> None:
        async for objects in mirror(api, kind, **_QUERIES[kind]):
            self._objects[kind] = objects
            self._apply()
            async with self._changed:
                self._changed.notify_all()

    async def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer the network plug-in once the new pod's rules are in place."""
        try:
            arguments = dict(pair.split("=", 1) for pair in (await reader.readline()).decode().strip().split(";"))
            result, uid = json.loads(await reader.readline())["prevResult"], arguments["K8S_POD_UID"]
            async with asyncio.timeout(30), self._changed:
                await self._changed.wait_for(lambda: self._applied and uid in self._objects[PODS])
            self._addresses[uid] = result["ips"][0]["address"].partition("/")[0]
            self._apply()
            writer.write(json.dumps(result).encode() + b"\n")
        finally:
            writer.close()

    def _pods(self) -> Iterator[rules.PodEndpoint]:
        for uid, pod in self._objects[PODS].items():
            metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
            address = self._addresses.get(uid) or status.get("podIP")
            if address and not spec.get("hostNetwork") and status.get("phase") not in ("Succeeded", "Failed"):
                ports = tuple(
                    (port["name"], port["protocol"], port["containerPort"])
                    for container in (*spec["containers"], *spec.get("initContainers", ()))
                    for port in container.get("ports", ())
                    if "name" in port
                )
                yield rules.PodEndpoint(metadata["namespace"], address, metadata.get("labels", {}), ports)

    def _apply(self) -> None:
        if self._objects.keys() != _QUERIES.keys():
            return
        self._addresses = {uid: address for uid, address in self._addresses.items() if uid in self._objects[PODS]}
        namespaces = (item["metadata"] for item in self._objects[NAMESPACES].values())
        inputs = (
            list(self._pods()),
            {metadata["name"]: metadata["labels"] for metadata in namespaces},
            list(self._objects[POLICIES].values()),
        )
        if inputs == self._inputs:
            return
        wanted = rules.compile_rules(*inputs)
        commands = "\n".join(rules.changes(self._applied or rules.Ruleset(), wanted))
        self._nftables.run(commands if self._applied else rules.SKELETON + commands)
        self._inputs, self._applied = inputs, wanted


async def main() -> None:
    enforcer, api = Enforcer(), connect()
    async with api.session, await asyncio.start_server(enforcer.admit, "127.0.0.1", cni.ENFORCER_PORT):
        await asyncio.gather(*(enforcer.follow(api, kind) for kind in _QUERIES))


if __name__ == "__main__":
    asyncio.run(main())
