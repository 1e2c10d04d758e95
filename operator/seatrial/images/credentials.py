"""Registry passwords, from mounted pull Secrets."""

import base64
import json
import logging
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from seatrial.images.names import canonical_host

log = logging.getLogger(__name__)


class Credentials:
    def __init__(self, secrets: Iterable[Path] = ()) -> None:
        self._entries = [entry for secret in secrets for entry in _read(secret)]

    def matching(self, host: str, path: str) -> list[str]:
        """Values for a Basic header. As with the kubelet, every match is tried, the most specific first."""
        found = [
            (prefix, login)
            for pattern, prefix, login in self._entries
            if _same_host(pattern, canonical_host(host)) and f"{path}/".startswith(f"{prefix}/" if prefix else "")
        ]
        return [login for _, login in sorted(found, key=lambda match: -len(match[0]))]


def _same_host(pattern: str, host: str) -> bool:
    """A wildcard stands for one label, as in *.example.com."""
    return pattern == host or (pattern.count(".") == host.count(".") and fnmatchcase(host, pattern))


def _read(secret: Path) -> list[tuple[str, str, str]]:
    current, legacy = secret / ".dockerconfigjson", secret / ".dockercfg"
    try:
        logins = json.loads(current.read_bytes())["auths"] if current.exists() else json.loads(legacy.read_bytes())
        return [(*_scope(address), _basic(login)) for address, login in logins.items()]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        # The kubelet passes over such a Secret too, and public images need none.
        log.warning("The Secret %s is missing, or is not a kubernetes.io/dockerconfigjson", secret.name)
        return []


def _scope(address: str) -> tuple[str, str]:
    host, _, path = address.split("://")[-1].partition("/")
    path = path.strip("/")
    return canonical_host(host), "" if path in ("v1", "v2") else path


def _basic(login: dict[str, str]) -> str:
    if login.get("auth"):
        return base64.b64encode(base64.b64decode(login["auth"])).decode()
    return base64.b64encode(f"{login.get('username', '')}:{login.get('password', '')}".encode()).decode()
