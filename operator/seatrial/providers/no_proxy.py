"""Keeps a task's HTTP proxy from catching calls to the model, whose route is on the pod's loopback address."""

from collections.abc import Mapping

ROUTE_HOST = "127.0.0.1"


def bypassing_proxy(variables: Mapping[str, str]) -> dict[str, str]:
    """What to lay over these variables. Clients differ on which spelling they read first."""
    lower, upper = variables.get("no_proxy", "").strip(), variables.get("NO_PROXY", "").strip()
    return {"no_proxy": _with_route(lower or upper), "NO_PROXY": _with_route(upper or lower)}


def _with_route(hosts: str) -> str:
    # A star means every host only when it stands alone.
    if hosts == "*" or ROUTE_HOST in hosts.split(","):
        return hosts
    return f"{hosts},{ROUTE_HOST}" if hosts else ROUTE_HOST
