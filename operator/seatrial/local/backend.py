"""What `seatrial up` needs of a way to run Kubernetes on this machine."""

import re
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Protocol

from seatrial.local import host, layout
from seatrial.local.builders import Builder

_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(rf"(?P<path>{_COMPONENT}(?:/{_COMPONENT})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?", re.ASCII)
_HOST = re.compile(r"[a-z0-9]+(?:[.-]+[a-z0-9]+)*(?::\d+)?")
_MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Backend(Protocol):
    registry: str
    """The registry's host and port, as nodes and pods reach it."""
    registry_from_host: str

    @property
    def builder(self) -> Builder: ...

    def is_running(self) -> bool: ...

    def up(self, online: bool) -> None:
        """Start the cluster, unless it runs."""

    def wait_until_ready(self) -> None: ...

    def configure_mirrors(self) -> None:
        """Have nodes look in the cluster's registry first for the images of each mirrored registry."""

    def volume_path(self, path_on_node: str) -> Path:
        """Where a volume's folder is on this machine."""

    def down(self) -> None: ...


def split_reference(name: str) -> tuple[str, str, str]:
    """An image name's registry, repository and tag, completed as Docker does."""
    first, slash, rest = name.partition("/")
    has_registry = slash and ("." in first or ":" in first or first == "localhost")
    registry, remainder = (first, rest) if has_registry else ("docker.io", name)
    match = _REFERENCE.fullmatch(remainder)
    if not match or not _HOST.fullmatch(registry):
        raise host.LocalClusterError(f"{name!r} is not an image name such as my-task:1 or example.com/team/task:1")
    path = f"library/{match['path']}" if registry == "docker.io" and "/" not in match["path"] else match["path"]
    return registry, path, match["tag"] or "latest"


def mirror_folder(registry: str) -> str:
    """Where the cluster's registry keeps another one's images. A repository's name cannot hold a colon."""
    return registry.replace(":", "__")


def record_loaded(reference: str) -> None:
    host.write(layout.LOADED / urllib.parse.quote(reference, safe=""), "")


def loaded() -> set[str]:
    """The full names of the images that were loaded. They outlast a cluster, as the registry's files do."""
    return {urllib.parse.unquote(path.name) for path in layout.LOADED.glob("[!.]*")}


def mirrored_registries() -> list[str]:
    """Docker Hub, and every other registry that a loaded image has been named after."""
    return sorted({"docker.io", *(reference.partition("/")[0] for reference in loaded())})


def hosts_toml(registry: str, local: str, fall_through: bool) -> str:
    """containerd's settings for `registry`, whose images the cluster's registry at `local` mirrors."""
    if registry == local:
        return f'server = "http://{local}"\n[host."http://{local}"]\n'
    mirror = f"http://{local}/v2/{mirror_folder(registry)}"
    options = 'capabilities = ["pull", "resolve"]\noverride_path = true\n'
    last_resort = "" if fall_through else f'server = "{mirror}"\n{options}'
    return f'{last_resort}[host."{mirror}"]\n{options}'


def wait_for_registry(backend: Backend) -> None:
    def answers() -> bool:
        try:
            with _DIRECT.open(f"http://{backend.registry_from_host}/v2/", timeout=60):
                return True
        except OSError:
            return False

    host.wait_until(answers, "the registry", 60)


def holds(backend: Backend, path: str) -> bool:
    """Whether the cluster's registry has `path`, a repository and tag."""
    repository, _, tag = path.rpartition(":")
    url = f"http://{backend.registry_from_host}/v2/{repository}/manifests/{tag}"
    request = urllib.request.Request(url, method="HEAD", headers={"Accept": ", ".join(_MANIFEST_TYPES)})
    try:
        with _DIRECT.open(request, timeout=60):
            return True
    except urllib.error.HTTPError:
        return False
    except OSError as error:
        raise host.LocalClusterError(f"The local cluster's registry does not answer: {error}") from error
