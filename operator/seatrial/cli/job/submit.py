"""Puts a draft into the cluster, and follows it."""

import base64
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from seatrial.cli.job import credentials
from seatrial.cli.job.draft import Draft, fresh_name, legal_name, secret_name
from seatrial.cli.job.flags import Flags
from seatrial.cli.options import choose_namespace, cluster_choice, command_line, connect
from seatrial.cli.output import BadInput, Exit, remark
from seatrial.kube.errors import ClusterError
from seatrial.kube.resources import EVALJOBS, SECRETS
from seatrial.protocol import names

if TYPE_CHECKING:
    from seatrial.kube.blocking import BlockingApi
    from seatrial.kube.resources import Manifest

# Changing one of these runs trials again, so an edit keeps them unless it sets them itself.
_TOKENS = ("rerun", "retryErrored", "refresh")


def start_debugging() -> None:
    click.get_current_context().meta["debug"] = True
    logging.basicConfig(format="%(relativeCreated)6d ms %(message)s")
    logging.getLogger("urllib3").setLevel(logging.DEBUG)


def launch(draft: Draft, flags: Flags, stem: str) -> Exit:
    """`stem` begins the name of a job that was given none."""
    if flags["detach"] and flags["jobs_dir"]:
        raise BadInput("--detach does not wait for results. Leave out -o, and use `seatrial pull` later.")
    credentials.attach_keys(draft, must_exist=not flags["dry_run"])
    credentials.offer_variables(draft, flags["yes"], flags["dry_run"])
    wanted = str(flags["job_name"] or draft.metadata.get("name") or "")
    stem = legal_name(draft.metadata.pop("generateName", stem))
    name = legal_name(wanted) if wanted else stem if flags["dry_run"] else fresh_name(stem)
    if wanted and name != wanted:
        draft.notes.append(f"Kubernetes does not allow the name {wanted!r}, so the job is called {name}.")
    if flags["update"] and not wanted:
        raise BadInput("--update needs the name of the job: add --job-name.")
    for note in draft.notes:
        remark(note, fg="yellow")
    if namespace := cluster_choice().get("namespace"):
        draft.metadata["namespace"] = namespace
    if flags["dry_run"]:
        from seatrial.cli.job import dry_run

        click.echo(dry_run.render(draft, name), nl=False)
        return Exit.SUCCESS
    return _run(draft, name, flags, wanted if wanted.strip(".") and Path(wanted).name == wanted else name)


def _run(draft: Draft, name: str, flags: Flags, directory_name: str) -> Exit:
    choose_namespace(draft.metadata.get("namespace"))
    kube = connect()
    jobs_dir = None if flags["detach"] else flags["jobs_dir"] or draft.jobs_dir
    if jobs_dir:
        jobs_dir.mkdir(parents=True, exist_ok=True)  # fails now, and not once the job has run
    job, verb = submit(kube, *draft.manifest(name), update=flags["update"])
    if not flags["quiet"]:
        remark(f"{verb} the job {name} in the namespace {kube.namespace}.")

    from seatrial.cli.follow import Wishes, follow

    download_to = jobs_dir / directory_name if jobs_dir else None
    return follow(kube, job, Wishes(flags["quiet"], flags["as_json"], flags["detach"], download_to, draft.uploads))


def submit(kube: "BlockingApi", manifest: "Manifest", secrets: dict[str, str], update: bool) -> tuple["Manifest", str]:
    """Returns the job, and a word for what was done."""
    try:
        job = kube.create(EVALJOBS, manifest)
    except ClusterError as error:
        if error.status == 422:
            raise BadInput(str(error)) from None
        if error.status != 409:
            raise
        return _take_up(kube, manifest, secrets, update)
    try:
        _store_secrets(kube, job, secrets)
    except BaseException:
        kube.delete(EVALJOBS, job)  # it would wait for its Secret for ever
        raise
    return job, "Created"


def _take_up(
    kube: "BlockingApi", manifest: "Manifest", secrets: dict[str, str], update: bool
) -> tuple["Manifest", str]:
    """The same job is resumed, as in Harbor. Another job of that name is edited only on request."""
    name = manifest["metadata"]["name"]
    while True:
        existing = kube.get(EVALJOBS, name)
        if existing is None:
            return submit(kube, manifest, secrets, update)
        spec = {key: existing["spec"][key] for key in _TOKENS if key in existing["spec"]} | manifest["spec"]
        held = {key: existing["spec"][key] for key in ("cancel", "suspend") if key in existing["spec"]}
        try:
            tried = kube.replace(EVALJOBS, existing | {"spec": spec | held}, dryRun="All")
            differs = tried["metadata"]["generation"] != existing["metadata"]["generation"]
            if differs and not update:
                raise BadInput(
                    f"The job {name} exists, with other tasks or settings. Add --update to edit it and run what "
                    f"changed, or choose another --job-name. To see it: {command_line('status', name)}"
                )
            _store_secrets(kube, existing, secrets)
            return kube.replace(EVALJOBS, existing | {"spec": spec}), "Edited" if differs else "Resumed"
        except ClusterError as error:
            if error.status != 409:  # the operator wrote its status in between
                raise


def _store_secrets(kube: "BlockingApi", job: "Manifest", values: dict[str, str]) -> None:
    if not values:
        return None
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    owner = {"apiVersion": names.API_VERSION, "kind": "EvalJob", "name": name, "uid": uid}
    data = {key: base64.b64encode(value.encode(errors="surrogateescape")).decode() for key, value in values.items()}
    secret = {
        "metadata": {"name": secret_name(name), "labels": {names.JOB_LABEL: name}, "ownerReferences": [owner]},
        "data": data,
    }
    try:
        kube.create(SECRETS, secret)
    except ClusterError as error:
        if error.status != 409:
            raise
        existing = kube.get(SECRETS, secret_name(name))
        if existing is None:
            return _store_secrets(kube, job, values)
        if not any(each["kind"] == "EvalJob" for each in existing["metadata"].get("ownerReferences", [])):
            raise BadInput(
                f"The Secret {secret_name(name)} exists, and belongs to no job. Choose another --job-name, or refer "
                "to that Secret in a manifest."
            ) from None
        kube.patch(SECRETS, secret_name(name), secret)
