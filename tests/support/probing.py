"""Pods that serve, trials that wait, and probes to run in either."""

import json
import shlex
from pathlib import Path

from tests.support import probe
from tests.support.cluster import wait_for
from tests.support.tasks import task

PYTHON = "python:3.12-slim"
_SERVER = "mkdir -p /tmp/site && cd /tmp/site && printf served >index.html && exec python3 -m http.server {port}"


def probe_command(checks):
    return ["python3", "-c", Path(probe.__file__).read_text(), json.dumps(checks)]


def probe_script(output, checks):
    return f"{shlex.join(probe_command(checks))} > {output}"


def run_probe(ns, pod, checks):
    return json.loads(ns.kubectl("exec", pod, "-c", "task", "--", *probe_command(checks)))


def start_server(ns, name, port=8000, command=None, **spec):
    """An ordinary pod and Service that answer `served`. Returns the pod's address."""
    container = {
        "name": "task",
        "image": PYTHON,
        "command": command or ["sh", "-c", _SERVER.format(port=port)],
        "startupProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 120},
    }
    metadata = {"name": name, "labels": {"app": name}}
    pod = {"containers": [container], "terminationGracePeriodSeconds": 0, **spec}
    service = {"selector": {"app": name}, "ports": [{"port": port}]}
    ns.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
    )
    ns.kubectl("wait", f"pod/{name}", "--for=condition=Ready", "--timeout=180s")
    return ns.get("pod", name)["status"]["podIP"]


def policy(mode, *hosts):
    """The lines of a table in task.toml."""
    return f'network_mode = "{mode}"\n' + (f"allowed_hosts = {json.dumps(hosts)}\n" if hosts else "")


def waiting_task(name, environment, first="true"):
    """Its oracle waits for `release`."""
    solve = f"{first}\ntouch /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.3; done"
    return task(name, image=PYTHON, environment=f"{environment}cpus = 0.01\nmemory_mb = 128", solve=solve)


def waiting_pods(ns, job, count):
    """Each task's pod, once all are in the agent's phase."""

    def pods():
        trials = ns.by_task(job)
        ended = [trial["status"] for trial in trials.values() if trial.get("status", {}).get("error")]
        assert not ended
        running = {
            name: each["status"] for name, each in trials.items() if each.get("status", {}).get("phase") == "Running"
        }
        return len(running) == count and {name: status["pod"] for name, status in running.items()}

    found = wait_for(pods, f"{count} running trials", explain=ns.describe)
    for pod in found.values():
        ns.kubectl("exec", pod, "-c", "task", "--", "sh", "-c", "until [ -e /tmp/waiting ]; do sleep 0.1; done")
    return found


def release(ns, pods):
    for pod in pods:
        ns.kubectl("exec", pod, "-c", "task", "--", "touch", "/tmp/go", check=False)  # the pod may go before the answer
