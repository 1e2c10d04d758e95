"""The files of the node's registry. They are in the cache, so that a new node need not make its images again."""

import shutil

import yaml

from seatrial.local import host, layout

CONFIG = layout.REGISTRY_DATA / "config.yaml"
_REPOSITORIES = layout.REGISTRY_DATA / "docker/registry/v2/repositories"
_KEPT_OPERATOR_IMAGES = 3


def configure() -> None:
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(layout.REGISTRY_DATA)}, "delete": {"enabled": True}},
        "http": {"addr": layout.REGISTRY},
    }
    host.write(CONFIG, yaml.safe_dump(config))


def untag(path: str) -> None:
    repository, _, tag = path.rpartition(":")
    shutil.rmtree(_REPOSITORIES / repository / "_manifests/tags" / tag, ignore_errors=True)


def tidy() -> None:
    """Drop what only an earlier cluster had a use for. The registry must not be running."""
    if not _REPOSITORIES.exists():
        return
    shutil.rmtree(_REPOSITORIES / "builds", ignore_errors=True)
    for repository in _REPOSITORIES.glob("seatrial*"):
        tags = sorted(repository.glob("_manifests/tags/*"), key=lambda tag: tag.stat().st_mtime)
        for tag in tags[:-_KEPT_OPERATOR_IMAGES]:
            shutil.rmtree(tag)
    configure()
    # A push that was killed can leave files that stop the collection. That costs only disk space.
    host.succeeds("docker-registry", "garbage-collect", "--delete-untagged", CONFIG)
