"""Datasets that a Harbor registry.json lists."""

import json
from typing import Any, TypedDict

from packaging.version import InvalidVersion, Version

from seatrial.images import web
from seatrial.prepare.progress import PrepareError

PUBLIC_REGISTRY = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json"
MAX_REGISTRY_BYTES = 256 * 2**20


class ListedTask(TypedDict):
    path: str
    url: str | None
    ref: str | None


def download(url: str) -> Any:
    if not url.startswith(("https://", "http://")):
        raise PrepareError("InvalidSource", f"the registry {url!r} must be the http or https URL of a registry.json")
    with web.request(url) as response:
        if response.status != 200:
            raise PrepareError("DatasetNotFound", f"{url} answered {response.status} {response.reason}")
        try:
            return json.loads(web.read(response, MAX_REGISTRY_BYTES))
        except ValueError as error:
            raise PrepareError("InvalidSource", f"{url} is not a registry.json: {error}") from None


def listed_tasks(registry: Any, reference: str, url: str) -> list[ListedTask]:
    name, _, version = reference.partition("@")
    try:
        versions = {str(dataset["version"]): dataset for dataset in registry if dataset["name"] == name}
        if not versions:
            raise PrepareError("DatasetNotFound", f"{url} has no dataset {name}{_suggestion(name, registry)}")
        if version and version not in versions:
            raise PrepareError("DatasetNotFound", f"{name} has no version {version}, only {', '.join(versions)}")
        return [
            {"path": str(task["path"]), "url": task.get("git_url"), "ref": task.get("git_commit_id")}
            for task in versions[version or default_version(list(versions))]["tasks"]
        ]
    except (KeyError, TypeError) as error:
        shape = "a list of {name, version, tasks: [{path, git_url, git_commit_id}]}"
        raise PrepareError("InvalidSource", f"{url} is not a registry.json, which is {shape}: {error!r}") from None


def default_version(versions: list[str]) -> str:
    if "head" in versions:
        return "head"
    numbered = {}
    for version in versions:
        try:
            numbered[version] = Version(version)
        except InvalidVersion:
            continue
    return max(numbered, key=numbered.__getitem__) if numbered else max(versions)


def _suggestion(name: str, registry: Any) -> str:
    import difflib

    near = difflib.get_close_matches(name, {str(dataset["name"]) for dataset in registry})
    return f". Did you mean {' or '.join(near)}?" if near else ""
