"""From applying a job to its plan, and to the reward of a task that has to be built."""

import tempfile
import uuid

from bench.timing import median_seconds, timed
from seatrial.local import layout
from tests.support.cluster import Namespace
from tests.support.servers import GitServer, under
from tests.support.tasks import IMAGE, task

MANY = 5000
_SLOW_LAYER = "RUN head -c 64M /dev/urandom > /data && sleep 5"


def measure():
    with Namespace("bench") as ns, tempfile.TemporaryDirectory() as root, GitServer(root, host=layout.HOST_IP) as git:
        _prepare(ns, task("one"))
        yield "Preparing 1 task that has run before", f"{median_seconds(lambda: _prepare(ns, task('one')), 5):.2f} s"

        files = {path: text for n in range(MANY) for path, text in under(f"task-{n}", task(f"task-{n}")).items()}
        git.commit("suite", files)
        suite = {"git": {"url": f"{git.url}/suite"}}
        for label in ("first time", "again"):
            yield f"Preparing {MANY:,} tasks from git, {label}", f"{timed(lambda: _prepare(ns, suite)):.1f} s"

        builds = [
            ("first in its namespace", "RUN touch /one"),
            ("base image held", "RUN touch /two"),
            ("with a 64 MiB step that takes 5 s", f"{_SLOW_LAYER}\nRUN touch /one"),
            ("with that step cached", f"{_SLOW_LAYER}\nRUN touch /two"),
            ("built before", f"{_SLOW_LAYER}\nRUN touch /two"),
        ]
        for label, steps in builds:
            yield f"Build and 1 trial, {label}", f"{timed(lambda: _build(ns, steps)):.1f} s"  # noqa: B023


def _prepare(ns, entry):
    name = f"job-{uuid.uuid4().hex[:6]}"
    ns.apply_job(name, tasks=[entry], suspend=True)
    ns.kubectl("wait", f"evaljob/{name}", "--for=jsonpath={.status.phase}=Suspended", "--timeout=300s")


def _build(ns, steps):
    name = f"job-{uuid.uuid4().hex[:6]}"
    ns.apply_job(name, tasks=[task("built", image=None, files={"environment/Dockerfile": f"FROM {IMAGE}\n{steps}\n"})])
    ns.kubectl("wait", f"evaljob/{name}", "--for=condition=Complete", "--timeout=300s")
    assert ns.get("evaljob", name)["status"]["trials"]["scored"] == 1
