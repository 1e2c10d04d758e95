import json
import uuid

import pytest

from seatrial.prepare.job import prepare
from seatrial.prepare.progress import PrepareError, PrepareProgress
from seatrial.store import layout
from tests.support.servers import GitServer, Registry, write_tree


class Pod:
    """Prepares jobs as the prepare pod does, with directories for its mounts."""

    def __init__(self, root, registry):
        self.store, self.mounts = root / "store", root / "mounts"
        self.store.mkdir()
        self.reports = []
        self.while_waiting = lambda: None
        self.order = {
            "registries": {"insecure": [registry.address], "mirrors": {}, "stand_ins": {}},
            "pull_secrets": [],
            "build_registry": f"{registry.address}/built",
            "push_secret": "",
            "dataset_registry": "",
            "agent_registry": "",
        }
        self.uids = {}

    def plan(self, name="job", **spec):
        uid = self.uids.setdefault(name, str(uuid.uuid4()))
        metadata = {"name": name, "namespace": "team", "uid": uid, "creationTimestamp": "2026-01-01T00:00:00Z"}
        job = {"metadata": metadata, "spec": {"images": [{"name": "debian:bookworm-slim"}], **spec}}
        progress = PrepareProgress(self.reports.append, lambda _: self.while_waiting())
        return prepare(job, self.order, self.store, self.mounts, progress)

    def tasks(self, name="job", **spec):
        return {task["name"]: task for task in self.plan(name, **spec)["tasks"]}

    def failure(self, name="job", **spec):
        with pytest.raises(PrepareError) as raised:
            self.plan(name, **spec)
        return f"{raised.value.reason}: {raised.value}"

    def directory(self, name="job"):
        return self.store / layout.job_directory(name, self.uids[name])

    def index(self, name="job"):
        return json.loads((self.directory(name) / layout.TRIAL_INDEX).read_text())["trials"]

    def read(self, task, path="instruction.md"):
        return (self.store / task["directory"] / path).read_text()

    def mount(self, path, files):
        write_tree(self.mounts / path, files)


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


@pytest.fixture
def git(tmp_path):
    (tmp_path / "git").mkdir()
    with GitServer(tmp_path / "git") as server:
        yield server


@pytest.fixture
def pod(tmp_path, registry):
    return Pod(tmp_path, registry)
