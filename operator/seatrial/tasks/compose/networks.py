"""A compose file's networks, as far as one pod can be them."""

import re
from itertools import combinations
from typing import Literal

from seatrial.protocol.plan import Service
from seatrial.tasks import fields
from seatrial.tasks.compose.document import ComposeMapping


def connect(
    root: ComposeMapping, sections: dict[str, ComposeMapping], services: dict[str, Service]
) -> Literal["open", "closed"]:
    """Gives services their aliases, and says whether the file cuts them off from the outside.

    They share the pod's network, so each pair has to share one in the file too, and to be alike in its way out.
    """
    declared = root.named("networks")
    internal = {name for name, network in declared.items() if _is_internal(network)}
    joined = {}
    for name, section in sections.items():
        networks = section.named("networks")
        if missing := networks.keys() - declared.keys() - {"default"}:
            raise section.invalid("networks", f"{min(missing)} is not declared; add it to the top-level `networks`")
        services[name]["aliases"] += _aliases(section, networks)
        mode = section.text("network_mode") or "bridge"
        if mode in ("bridge", "default", "none"):
            joined[name] = set() if mode == "none" else set(networks) or {"default"}
        elif not mode.startswith("service:") or mode.removeprefix("service:") not in services:
            raise section.unsupported("network_mode", f"{mode} cannot be honoured; remove it")
    for first, second in combinations(joined, 2):
        if not joined[first] & joined[second]:
            problem = f"it shares none with {first}, but a pod cannot keep them apart; use one network"
            raise sections[second].unsupported("networks", problem)
        if (joined[first] <= internal) != (joined[second] <= internal):
            problem = f"only one of {first} and {second} has a way out, but a pod has one policy; use one network"
            raise sections[second].unsupported("networks", problem)
    return "closed" if all(networks <= internal for networks in joined.values()) else "open"


def _is_internal(network: ComposeMapping) -> bool:
    network.known += ["name", "labels", "attachable"]
    network.only("driver", ("bridge",), "services share the pod's network; remove the driver")
    network.only("external", ("false",), "a trial cannot join a network from outside; remove this")
    return bool(network.read("internal", fields.flag))


def _aliases(section: ComposeMapping, networks: dict[str, ComposeMapping]) -> list[str]:
    names = [alias for network in networks.values() for alias in network.texts("aliases")]
    names += filter(None, (section.text("container_name"), section.text("hostname")))
    if isinstance(section.values.get("extra_hosts"), dict):
        hosts = [f"{name}={address}" for name, address in section.pairs("extra_hosts").items()]
    else:
        hosts = section.texts("extra_hosts")
    for entry in hosts:
        if not (local := re.fullmatch(r"([^:=]+)[:=](127\.0\.0\.1|::1)", entry)):
            raise section.unsupported("extra_hosts", f"{entry} points outside the trial; use a service and an alias")
        names.append(local[1])
    return names
