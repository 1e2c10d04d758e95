"""The cluster's own addresses."""

import ipaddress
import re
from pathlib import Path

from seatrial.kube.api import ENDPOINT_SLICES, NODES, SERVICES, Api


def name_servers() -> list[str]:
    return re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.MULTILINE)


async def service_address(api: Api, namespace: str, name: str) -> str:
    service = await api.request("GET", SERVICES.path(namespace, name))
    return str(service["spec"]["clusterIP"])


async def public_cluster_ranges(api: Api) -> list[str]:
    """The nodes' and API server's addresses that would otherwise pass for the internet."""
    found: set[str] = set()
    async for node in api.items(NODES, None):
        found.update(each["address"] for each in node["status"].get("addresses", []) if each["type"].endswith("IP"))
        found.update(node["spec"].get("podCIDRs", []))
    api_server = await api.get(ENDPOINT_SLICES, "default", "kubernetes") or {}
    found.update(address for endpoint in api_server.get("endpoints") or [] for address in endpoint["addresses"])
    return sorted(str(network) for network in map(ipaddress.ip_network, found) if network.is_global)
