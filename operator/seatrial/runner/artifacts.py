"""Collects a step's artifacts into the store, and lays them out again for a separate verifier."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from seatrial.protocol import mounts, names
from seatrial.protocol.errors import ErrorType, TrialError, storing
from seatrial.protocol.plan import Artifact, Hook, Step
from seatrial.runner import clock
from seatrial.runner.directory import write_whole
from seatrial.runner.intake import Intake
from seatrial.runner.pod import SANDBOX_FAULTS, Pod
from seatrial.runner.sandbox import TRANSFER_SEC, Sandbox
from seatrial.trees.entries import DamagedError, Entry

MANIFEST = "manifest.json"
_IN_LOGS = f"{mounts.LOGS}/artifacts"


class Collection:
    """A missing source or a failing hook is no error. Passing a cap, or wrecking main, is."""

    def __init__(self, pod: Pod, step: Step) -> None:
        limits = pod.order["limits"]
        self._pod, self._step = pod, step
        self._root = pod.directory.step(step["name"]) / "artifacts"
        self._intake = Intake(pod.secrets, limits["artifact_bytes"], limits["artifact_entries"], "artifact")
        self._claimed = [PurePosixPath(MANIFEST)]
        self._manifest: list[dict[str, Any]] = []

    def gather(self, *, stop_main: bool) -> None:
        try:
            self._gather_from(main=True)
            if stop_main and len(self._pod.services.sandboxes) > 1:
                self._pod.services.main.shim.stop()
            self._gather_from(main=False)
        finally:
            self._write_manifest()

    def salvage(self) -> None:
        """What can be had without the container."""
        try:
            for artifact in self._step["artifacts"]:
                if self._is_on_volume(artifact):
                    self._take(artifact)
        finally:
            self._write_manifest()

    def _gather_from(self, *, main: bool) -> None:
        forgiven = () if main else SANDBOX_FAULTS
        for hook in self._step["hooks"]:
            if (hook["service"] == names.MAIN_SERVICE) == main:
                with self._pod.forgiving(f"The collect hook in {hook['service']}", forgiven):
                    self._run_hook(hook)
        with clock.time_limit(TRANSFER_SEC, ErrorType.OUTPUT_LIMIT_EXCEEDED, "collecting the artifacts"):
            for artifact in self._step["artifacts"]:
                if (artifact["service"] == names.MAIN_SERVICE) == main:
                    with self._pod.forgiving(f"Collecting {artifact['source']}", forgiven):
                        self._take(artifact)

    def _run_hook(self, hook: Hook) -> None:
        sandbox = self._pod.services.sandboxes[hook["service"]]
        argv = ["bash" if hook["service"] == names.MAIN_SERVICE else "sh", "-c", hook["command"]]
        done = sandbox.run(argv, user=hook["user"] or sandbox.own_user, timeout=hook["timeout_sec"])
        if done.failed:
            self._pod.note(f"A collect hook in {hook['service']} {done.describe()}")

    def _take(self, artifact: Artifact) -> None:
        destination = PurePosixPath(artifact["destination"])
        listed = {
            "source": artifact["source"],
            "destination": f"artifacts/{artifact['destination']}",
            "type": "file" if destination.suffix else "directory",
            "status": "failed",
            "service": None if artifact["service"] == names.MAIN_SERVICE else artifact["service"],
            "exclude": artifact["exclude"],
        }
        self._manifest.append(listed)
        if any(destination.is_relative_to(other) or other.is_relative_to(destination) for other in self._claimed):
            listed["status"] = "skipped"
            return
        self._claimed.append(destination)
        try:
            opened = partial(self._entries, artifact)
            kind = self._intake.take(opened, artifact["source"], self._root / destination, artifact["exclude"])
        except DamagedError as error:
            self._pod.note(f"{artifact['source']} changed while it was collected, so it is incomplete: {error}")
            return
        if kind:
            listed |= {"type": kind, "status": "ok"}

    def _entries(self, artifact: Artifact) -> AbstractContextManager[Iterator[Entry]]:
        if self._is_on_volume(artifact):
            return self._pod.logs.entries("artifacts")
        return self._pod.services.sandboxes[artifact["service"]].entries(artifact["source"])

    def _is_on_volume(self, artifact: Artifact) -> bool:
        """Nearly every trial has this one, and reading it directly saves starting tar."""
        main = self._pod.plan["environment"]["services"][0]
        covered = any(m["target"].startswith(_IN_LOGS) and m["source"] != m["target"] for m in main["mounts"])
        plain = artifact["source"].rstrip("/") == _IN_LOGS and artifact["service"] == names.MAIN_SERVICE
        return plain and not covered and self._pod.logs.is_directory("artifacts")

    def _write_manifest(self) -> None:
        write_whole(self._root / MANIFEST, json.dumps(self._manifest, indent=2).encode() + b"\n")
        if self._intake.dropped:
            left_out = ", ".join(self._intake.dropped)
            self._pod.note(f"Left out, as special files or links that leave their artifact: {left_out}")


def deliver(step: Step, stored: Path, sandbox: Sandbox) -> None:
    """Each artifact replaces whatever the verifier's image has at its source path."""
    with storing():
        manifest = json.loads((stored / "artifacts" / MANIFEST).read_bytes())
    taken = {(each["source"], each["destination"]) for each in manifest if each["status"] != "skipped"}
    for artifact in step["artifacts"]:
        destination = f"artifacts/{artifact['destination']}"
        path = stored / destination
        if (artifact["source"], destination) not in taken or not path.exists():
            continue
        if artifact["source"] == _IN_LOGS and path.is_dir() and not any(path.iterdir()):
            continue
        try:
            sandbox.replace(path, artifact["source"])
        except TrialError as error:
            if error.kind != ErrorType.SANDBOX_BROKEN:
                raise
            raise TrialError(ErrorType.ARTIFACT_TRANSFER, error.message) from None
