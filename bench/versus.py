"""seatrial and Harbor's Kubernetes back end in turn, on the same cluster, tasks and resource requests."""

import json
import statistics
import tempfile
import uuid
from pathlib import Path

from bench.timing import SEATRIAL, run, timed
from seatrial.local import layout
from tests.support import harbor
from tests.support.cli import write_task
from tests.support.cluster import Namespace, cluster_env, operator_metrics, wait_for
from tests.support.tasks import IMAGE, SEPARATE, task

CPUS = 0.05
WORK = [
    ("1 trial", "shared", 1, 5),
    ("64 trials, shared verifier", "shared", 64, 3),
    ("32 trials, separate verifier", "separate", 32, 3),
]
AT_A_TIME = 16


def measure():
    with tempfile.TemporaryDirectory() as scratch, Namespace("bench", security="privileged") as ns:
        tasks = {mode: _task(Path(scratch), mode) for mode in ("shared", "separate")}
        for directory in tasks.values():
            _ours(ns, directory, 1)
            _harbor(ns, directory, 1)
        for label, mode, trials, rounds in WORK:
            seconds, costs = {_ours: [], _harbor: [], _empty_pods: []}, []
            for _ in range(rounds):
                for contender, times in seconds.items():
                    _settle(ns)
                    before = _operator_costs()
                    times.append(timed(lambda: contender(ns, tasks[mode], trials)))  # noqa: B023
                    if contender is _ours:
                        _settle(ns)
                        costs.append(
                            [(now - then) / trials for now, then in zip(_operator_costs(), before, strict=True)]
                        )
            ours, theirs, empty = (statistics.median(times) for times in seconds.values())
            yield label, f"{ours:.2f} s; Harbor {theirs:.2f} s ({theirs / ours:.2f}x); as many empty pods {empty:.2f} s"
            if trials > 1:
                cpu, calls = (statistics.median(column) for column in zip(*costs, strict=True))
                yield f"{label}: the operator, for each trial", f"{cpu * 1000:.1f} ms of CPU, {calls:.1f} API calls"


def _task(root, mode):
    # Harbor's back end wants a Dockerfile beside the image, whole CPUs, and /logs/artifacts made by the task.
    entry = task(
        mode,
        toml=SEPARATE if mode == "separate" else "",
        environment="cpus = 1\nmemory_mb = 128\nstorage_mb = 256",
        solve="mkdir -p /logs/artifacts && echo done > /logs/artifacts/answer",
        check="grep -q done /logs/artifacts/answer",
        files={"environment/Dockerfile": f"FROM {IMAGE}\n"},
    )
    return write_task(root, entry)


def _ours(ns, directory, trials):
    name = f"bench-{uuid.uuid4().hex[:8]}"
    options = ["-a", "oracle", "-y", "-k", str(trials), "-n", str(AT_A_TIME), "--override-cpus", str(CPUS)]
    printed = run(SEATRIAL, "--namespace", ns.name, "run", "-p", directory, "--job-name", name, "--json", *options)
    (row,) = json.loads(printed)["results"]
    assert (row["scored"], row["mean"]) == (trials, 1), row


def _harbor(ns, directory, trials):
    jobs, name = directory.parent / "jobs", uuid.uuid4().hex
    container = {"imagePullPolicy": "IfNotPresent", "resources": {"requests": {"cpu": str(CPUS)}}}
    settings = {
        "namespace": ns.name,
        "kubeconfig": layout.KUBECONFIG,
        "pod_overrides": json.dumps({"spec": {"containers": [container]}}),
    }
    options = [part for key, value in settings.items() for part in ("--ek", f"{key}={value}")]
    options += ["-a", "oracle", "-y", "-k", str(trials), "-n", str(AT_A_TIME), "-o", jobs, "--job-name", name]
    run(harbor.BIN / "harbor", "run", "-p", directory, "-e", "ack", *options, env=harbor.ENV | cluster_env())
    (row,) = json.loads((jobs / name / "result.json").read_text())["stats"]["evals"].values()
    assert (row["n_trials"], row["metrics"]) == (trials, [{"mean": 1.0}]), row


def _empty_pods(ns, _, trials):
    """The floor: a Job of pods that do nothing."""
    name = f"empty-{uuid.uuid4().hex[:8]}"
    container = {"name": "c", "image": IMAGE, "command": ["true"], "resources": {"requests": {"cpu": str(CPUS)}}}
    template = {"spec": {"containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": False}}
    spec = {"completions": trials, "parallelism": AT_A_TIME, "ttlSecondsAfterFinished": 2, "template": template}
    ns.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
    ns.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=300s")


def _settle(ns):
    wait_for(lambda: not ns.list("pods", "seatrial.dev/role!=store"), "the last contender's pods to go")


def _operator_costs():
    figures = operator_metrics()
    return figures["process_cpu_seconds_total"], sum(
        n for name, n in figures.items() if name.startswith("seatrial_api_requests_total")
    )
