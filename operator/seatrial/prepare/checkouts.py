"""Commits of git repositories, fetched once for the whole namespace."""

import os
import tempfile
from pathlib import Path

from seatrial.api.identity import digest
from seatrial.prepare import git
from seatrial.prepare.context import PrepareContext
from seatrial.protocol import prepare_order, urls
from seatrial.store import layout
from seatrial.trees.writing import publish, sync_tree

_SECRET_KEYS = ("password", "ssh-privatekey", "ca.crt", "known_hosts")


def resolve(context: PrepareContext, url: str, ref: str | None, secret: str | None) -> str:
    with (
        git.remote(url, _secret(context, secret)) as remote,
        context.progress.if_slow("Fetching", f"asking {remote.url}"),
    ):
        return context.progress.retry(lambda: remote.resolve(ref), "GitUnreachable", remote.url)


def check_out(context: PrepareContext, url: str, commit: str, paths: list[str], secret: str | None) -> Path:
    """The repository's root, with at least `paths` in it."""
    checkout = _stored(context, url, commit, sorted(set(paths)), secret)
    if "" not in paths and any(_links_elsewhere(checkout, path) for path in paths):
        return _stored(context, url, commit, [""], secret)
    return checkout


def _stored(context: PrepareContext, url: str, commit: str, paths: list[str], secret: str | None) -> Path:
    target = context.store.root / layout.SOURCES / f"git-{digest([url, commit, paths])[:32]}"
    if target.exists():
        return target
    credentials = _secret(context, secret)

    def fetch() -> Path:
        draft = Path(tempfile.mkdtemp(dir=context.workspace))
        with git.remote(url, credentials) as remote, context.progress.if_slow("Fetching", f"fetching {remote.url}"):
            if remote.check_out(commit, paths, draft):
                return draft  # it lacks Git LFS files, so it is not kept, and the next preparation asks again
        sync_tree(draft)
        publish(draft, target)
        return target

    return context.progress.retry(fetch, "GitUnreachable", urls.without_login(url))


def _links_elsewhere(root: Path, path: str) -> bool:
    """A suite may be a directory of links to tasks in other parts of the repository."""
    directory = root / path
    if os.path.realpath(directory) != str(Path(os.path.realpath(root), path)):
        return True
    return directory.is_dir() and any(child.is_symlink() and not child.exists() for child in directory.iterdir())


def _secret(context: PrepareContext, name: str | None) -> Path | None:
    if name is None:
        return None
    secret = context.mounts / prepare_order.SECRETS / name
    while not any((secret / key).exists() for key in _SECRET_KEYS):
        message = f"the Secret {name} is missing, or has neither `password` nor `ssh-privatekey`"
        context.progress.waiting("SecretNotFound", message)
        context.progress.sleep(1)
    return secret
