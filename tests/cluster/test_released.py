"""A namespace as a released commit left it, taken up by today's operator. Only kubectl and the command line are used.

The API server gives every object a new UID, and a job's UID names its directory and its ConfigMaps. So the saved UIDs
are replaced throughout, with the operator stopped until every status is back. The tests run in order.
"""

import io
import json
import os
import subprocess
import tarfile

import pytest

from tests.support import released
from tests.support.cli import Terminal
from tests.support.cluster import cluster_env, operator_down
from tests.support.released import JOBS, by_name, corrected, differences, expected_output, export_differences
from tests.support.task_files import write_files
from tests.support.tasks import IMAGE, rewarding

pytestmark = pytest.mark.disruptive

SAVED = released.saved_resources()
ENDED = [job for job in JOBS if job != "suspended"]


class Restoration:
    def __init__(self, ns):
        self.ns = ns
        self.replacements = {}

    def translate(self, content):
        """Saved bytes, with the restored objects' UIDs."""
        for old, new in self.replacements.items():
            content = content.replace(old.encode(), new.encode())
        return content

    def expected(self, file):
        return self.translate(expected_output("cluster", file).encode()).decode()

    def manifest(self, saved):
        manifest = json.loads(self.translate(json.dumps(saved).encode()))
        kept = ("name", "labels", "ownerReferences")
        manifest["metadata"] = {key: value for key, value in manifest["metadata"].items() if key in kept}
        status = manifest.get("status", {})
        # A new object is in its first generation.
        for part in (status, *status.get("conditions", [])):
            if "observedGeneration" in part:
                part["observedGeneration"] = 1
        return manifest

    def send(self, saved, *command):
        listed = {"apiVersion": "v1", "kind": "List", "items": [self.manifest(each) for each in saved.values()]}
        self.ns.kubectl(*command, "--validate=strict", "-f", "-", stdin=json.dumps(listed))

    def create_with_status(self, kind, saved):
        self.send(saved, "create")
        for name, created in by_name(self.ns.list(kind)).items():
            old, new = saved[name]["metadata"]["uid"], created["metadata"]["uid"]
            self.replacements |= {old: new, old[:8]: new[:8]}
        self.send(saved, "replace", "--subresource=status")

    def start_store_writer(self):
        claim = self.manifest(SAVED.claims["seatrial-store"])
        spec = {key: claim["spec"][key] for key in ("accessModes", "resources")}
        mounts = [{"name": "store", "mountPath": "/store"}]
        pod = {
            "containers": [{"name": "tar", "image": IMAGE, "command": ["sleep", "600"], "volumeMounts": mounts}],
            "volumes": [{"name": "store", "persistentVolumeClaim": {"claimName": "seatrial-store"}}],
            "terminationGracePeriodSeconds": 0,
        }
        self.ns.apply(
            {"apiVersion": "v1", "kind": claim["kind"], "metadata": claim["metadata"], "spec": spec},
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "writer"}, "spec": pod},
        )

    def write_store(self):
        self.ns.kubectl("wait", "pod/writer", "--for=condition=Ready", "--timeout=120s")
        command = ["kubectl", "-n", self.ns.name, "exec", "-i", "writer", "--", "tar", "-xpC", "/store"]
        subprocess.run(command, input=self.archive("store"), env=cluster_env(), check=True)
        self.ns.kubectl("delete", "pod/writer", "--wait=false")

    def archive(self, name):
        """A saved archive as a plain tar, translated. UIDs have one length, so sizes hold."""
        packed = io.BytesIO()
        with tarfile.open(released.DATA / f"{name}.tar.gz") as saved, tarfile.open(fileobj=packed, mode="w") as tar:
            for member in saved.getmembers():
                content = io.BytesIO(self.translate(saved.extractfile(member).read())) if member.isfile() else None
                path, target = (self.translate(text.encode()).decode() for text in (member.name, member.linkname))
                tar.addfile(member.replace(name=path, linkname=target), content)
        return packed.getvalue()


@pytest.fixture(scope="module")
def restored(module_ns):
    restoration = Restoration(module_ns)
    restoration.start_store_writer()
    with operator_down():
        restoration.create_with_status("evaljobs", SAVED.jobs)
        restoration.create_with_status("trials", SAVED.trials)
        restoration.send(SAVED.config_maps, "create")
        restoration.write_store()
    # A suspended job lets a begun trial finish, which also shows that the operator has taken the namespace up.
    module_ns.wait_job("suspended", lambda job: job["status"]["progress"] == "2/3", "to grade its begun trial", 90)
    return restoration


@pytest.fixture(scope="module")
def seatrial(restored, tmp_path_factory):
    return Terminal(restored.ns, tmp_path_factory.mktemp("laptop"))


@pytest.fixture(scope="module")
def saved_pull(restored, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pulled")
    with tarfile.open(fileobj=io.BytesIO(restored.archive("pulled"))) as tar:
        tar.extractall(directory, filter="tar")
    return directory


def changed_objects(restored, kind, saved):
    wanted = {name: restored.manifest(each) for name, each in saved.items()}
    return differences(wanted, by_name(restored.ns.list(kind)))


def finished_trials():
    return {name: trial for name, trial in SAVED.trials.items() if "finishedAt" in trial["status"]}


def describe_tree(root):
    """Each entry's kind and content, by its path. The first release pulled some of the runner's own state too."""

    def describe(path):
        if path.is_symlink():
            return {"link": os.readlink(path)}
        if path.is_dir():
            return "directory"
        if path.name not in ("result.json", "config.json", "trials.json"):
            return {"content": path.read_bytes(), "executable": os.access(path, os.X_OK)}
        document = json.loads(path.read_bytes())
        if document.get("trial_uri", "").startswith("file:"):
            # `pull` wrote this result from the Trial, with the local path and a hash of the job's UID.
            del document["trial_uri"], document["id"], document["config"]["environment"]
        elif "trial_name" in document and "trials_dir" not in document and "config" not in document:
            # Likewise this config.json. Its environment is now named as the runner names it.
            del document["environment"]
        return document

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*") if ".state" not in path.parts}


def test_ended_jobs_and_trials_stay_as_they_were_stored(restored):
    jobs = {name: job for name, job in SAVED.jobs.items() if name in ENDED}
    assert changed_objects(restored, "evaljobs", jobs) == []
    assert changed_objects(restored, "trials", finished_trials()) == []
    assert by_name(restored.ns.list("trials")).keys() == SAVED.trials.keys()


def test_status_gives_every_value(restored, seatrial):
    listed = {job["name"]: job for job in json.loads(restored.expected("all.status.json")) if job["name"] in ENDED}
    assert differences(listed, {job["name"]: job for job in seatrial.json("status", "--all")}) == []
    assert differences(json.loads(restored.expected("mixed.status.json")), seatrial.json("status", "mixed")) == []


@pytest.mark.parametrize(
    ("job", "export_format"),
    [*((job, "json") for job in ENDED), ("model", "csv"), ("mixed", "junit"), ("matrix", "markdown")],
)
def test_export_gives_every_value(restored, seatrial, job, export_format):
    printed = seatrial("export", job, "-f", export_format).stdout
    assert export_differences(export_format, restored.expected(f"{job}.{export_format}"), printed) == []


@pytest.mark.parametrize("job", ["mixed", "model", "retried", "cancelled", "deleted"])
def test_pull_gives_every_file(seatrial, saved_pull, job):
    seatrial("pull", job)
    assert differences(describe_tree(saved_pull / job), describe_tree(seatrial.directory / "jobs" / job)) == []


def test_the_suspended_job_resumes_and_keeps_what_it_had(restored, seatrial, saved_pull):
    assert restored.ns.get("evaljob", "suspended")["status"]["phase"] == "Suspended"
    restored.ns.edit_job("suspended", suspend=False)
    assert restored.ns.finished("suspended")["status"]["phase"] == "Completed"
    trials = json.loads(restored.expected("suspended.json"))["trials"]
    ending = {"phase": "Scored", "rewards": {"reward": 1}, "error": None, "retries": []}
    wanted = [{"name": trial["name"], "object_name": trial["object_name"], **ending} for trial in trials]
    assert export_differences("json", json.dumps({"trials": wanted}), seatrial("export", "suspended").stdout) == []

    seatrial("pull", "suspended")
    pulled = seatrial.directory / "jobs/suspended"
    (done,), (handed_over,) = pulled.glob("a-done__*"), pulled.glob("b-handed-over__*")
    assert differences(describe_tree(saved_pull / "suspended" / done.name), describe_tree(done)) == []
    # The agent's run on record is the one from before the handover.
    began = json.loads((handed_over / "result.json").read_bytes())["agent_execution"]["started_at"]
    assert began.startswith("2027-01-02T14:22:")


def test_a_regrade_reads_the_stored_upload_and_artifacts(seatrial):
    intact = "[ -x /out/run ] && [ -L /out/link ] && [ -d /out/empty ] && grep -qx 42 /out/answer"
    halved = rewarding(intact).replace("echo 1", "echo 0.5")
    write_files(seatrial.directory / "tests", {"test.sh": halved})
    seatrial("regrade", "uploaded", "--tests", "tests", "--job-name", "again")
    assert [trial["status"].get("rewards") for trial in seatrial.ns.trials("again")] == [{"reward": 0.5}] * 2


def test_reading_the_tasks_again_wants_the_same_trials_and_runs_no_agent(restored):
    """`regraded` is left out, since its trials' identities hold the UID of the job that it graded."""
    ns, jobs = restored.ns, ("mixed", "matrix", "model", "retried", "uploaded")
    before = by_name(ns.list("trials")).keys()
    for job in jobs:
        ns.edit_job(job, variables=[{"name": "READ_BY_NO_TASK", "value": "1"}])
    for job in jobs:
        status, saved = ns.finished(job)["status"], SAVED.jobs[job]["status"]
        assert status["experiment"] != saved["experiment"]
        found = differences({key: saved[key] for key in ("phase", "trials", "results")}, status)
        assert sorted(found) == sorted(corrected(job)), job
    assert by_name(ns.list("trials")).keys() == before
    assert changed_objects(restored, "trials", finished_trials()) == []
