"""Where the local cluster keeps its files, and the addresses that it uses."""

import os
from pathlib import Path

# A machine has one node, so root's folders do not depend on $HOME.
_ROOT = os.geteuid() == 0
STATE = Path("/var/lib/seatrial") if _ROOT else Path.home() / ".local/state/seatrial"
CACHE = Path("/var/cache/seatrial") if _ROOT else Path.home() / ".cache/seatrial"

KUBECONFIG = STATE / "kubeconfig"
TOOLS = CACHE / "tools"
BIN = TOOLS / "bin"
REGISTRY_DATA = CACHE / "registry"
LOADED = CACHE / "loaded"

NODE = STATE / "node"
LOGS = NODE / "log"
PKI = NODE / "pki"
VOLUMES = NODE / "volumes"
RESCUED_VOLUMES = STATE / "rescued-volumes"

NETNS = "seatrial-node"
HOST_LINK = "seatrial0"
HOST_IP = "10.231.0.1"
NODE_IP = "10.231.0.2"
REGISTRY = f"{NODE_IP}:5000"
UPLINK_CIDR = "10.232.0.0/24"
UPLINK_DNS = "10.232.0.3"
POD_CIDR = "10.244.0.0/16"
SERVICE_CIDR = "10.96.0.0/16"
API_SERVICE_IP = "10.96.0.1"
DNS_IP = "10.96.0.10"


def project() -> Path:
    """The folder that holds the Dockerfile, the chart and the lock files: the wheel's copy, or else the checkout."""
    bundled = Path(__file__).parent / "project"
    return bundled if bundled.is_dir() else Path(__file__).parents[3]
