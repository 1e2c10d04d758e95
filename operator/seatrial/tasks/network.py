"""Network policies as a task states them, and as a job widens them."""

import ipaddress
import re
from collections.abc import Iterable

from seatrial.protocol.plan import Network
from seatrial.tasks.fields import Table
from seatrial.tasks.problems import invalid

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_NAME = re.compile(rf"(?:\*\.(?![\d.]+$))?{_LABEL}(?:\.{_LABEL})*")


def normal_hosts(entries: Iterable[str], where: str) -> list[str]:
    return list(dict.fromkeys(_normal_host(entry, where) for entry in entries))


def _normal_host(entry: str, where: str) -> str:
    host = entry.strip().lower().rstrip(".")
    if _NAME.fullmatch(host):
        return host
    mend = "write a name, *.name, address or range, with no scheme, port or path"
    try:
        if "%" not in host:
            return (ipaddress.ip_network(host) if "/" in host else ipaddress.ip_address(host)).compressed
    except ValueError as error:
        if "host bits" in str(error):
            mend = f"the range starts at {ipaddress.ip_network(host, strict=False)}"
    raise invalid(where, f"{entry[:100]!r} is not a host; {mend}")


def phase_policy(table: Table) -> Network | None:
    """What [agent] or [verifier] puts in place of the baseline."""
    policy = _stated(table)
    if policy is None and "allowed_hosts" in table.values:
        raise table.invalid("allowed_hosts", 'it needs network_mode = "allowlist" in the same table')
    return policy


def baseline_policy(table: Table) -> Network:
    closed = table.flag("allow_internet") is False and "allowed_hosts" not in table.values
    return _stated(table) or {"mode": "no-network" if closed else "public", "hosts": []}


def _stated(table: Table) -> Network | None:
    mode = table.choice("network_mode", ("public", "no-network", "allowlist"))
    hosts = normal_hosts(table.texts("allowed_hosts"), table.where("allowed_hosts"))
    if mode == "allowlist":
        return {"mode": "allowlist", "hosts": hosts}
    if hosts:
        raise table.invalid("allowed_hosts", 'it needs network_mode = "allowlist" in the same table')
    return None if mode is None else {"mode": "public" if mode == "public" else "no-network", "hosts": []}


def widened(policy: Network, extra_hosts: list[str], phase: str) -> Network:
    """`phase` names the job's list of extra hosts."""
    extra = normal_hosts(extra_hosts, f"spec.extraHosts.{phase}")
    if not extra or policy["mode"] == "public":
        return policy
    return {"mode": "allowlist", "hosts": list(dict.fromkeys(policy["hosts"] + extra))}
