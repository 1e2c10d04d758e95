"""A cluster that does not isolate, a gateway that goes away, and what an administrator can open."""

import socket

import pytest

from seatrial.local import testing
from tests.support.cluster import SYSTEM, Namespace, kubectl, upgrade, wait_for
from tests.support.internet import Internet
from tests.support.probe import BLOCKED
from tests.support.probing import policy, release, run_probe, start_server, waiting_pods, waiting_task
from tests.support.site import Site
from tests.support.tasks import task

pytestmark = pytest.mark.node

GATEWAYS = "app.kubernetes.io/component=gateway"


def allow_all(pod_selector):
    spec = {"podSelector": pod_selector, "policyTypes": ["Egress"], "egress": [{}]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "wide"}, "spec": spec}


def assert_refused_before_any_task_code(ns, referee, cause):
    healthcheck = f"[environment.healthcheck]\ncommand = '{referee.count('healthcheck')}'"
    tasks = [
        task(mode, environment=policy(mode) + healthcheck, solve=referee.count("agent"))
        for mode in ("public", "no-network")
    ]
    ns.run_job("refused", tasks=tasks)
    statuses = [trial["status"] for trial in ns.trials("refused")]
    assert [(each["phase"], each["error"]["type"]) for each in statuses] == [("Errored", "NetworkPolicyError")] * 2
    assert all(cause in each["error"]["message"] for each in statuses)
    assert not referee.runs
    return tasks[0]


def assert_runs(ns, referee, public_task):
    assert ns.run_job("twin", tasks=[public_task])["status"]["trials"]["scored"] == 1
    assert referee.runs == {"healthcheck": 1, "agent": 1}


def test_a_policy_that_widens_ours_ends_the_trial(ns, referee):
    ns.apply(allow_all({}))
    public_task = assert_refused_before_any_task_code(ns, referee, "NetworkPolicy wide")
    ns.apply(allow_all({"matchExpressions": [{"key": "seatrial.dev/network", "operator": "DoesNotExist"}]}))
    assert_runs(ns, referee, public_task)


def test_a_policy_that_widens_ours_later_leaves_no_score(ns, referee):
    ns.apply_job("running", tasks=[task("t", solve=referee.hold("agent"))])
    referee.reached("agent", explain=ns.describe)
    ns.apply(allow_all({}))
    ns.finished("running", timeout=60)
    assert ns.by_task("running")["t"]["status"]["error"]["type"] == "NetworkPolicyError"


@pytest.mark.disruptive
def test_a_cluster_that_ignores_policies_ends_the_trial(ns, referee):
    with testing.policies_ignored():
        public_task = assert_refused_before_any_task_code(ns, referee, "does not enforce NetworkPolicy")
    assert_runs(ns, referee, public_task)


def gateway_pods():
    template = "-o=jsonpath={range .items[*]}{.status.podIP}={.metadata.name} {end}"
    return dict(pair.split("=") for pair in kubectl("-n", SYSTEM, "get", "pods", "-l", GATEWAYS, template).split())


@pytest.mark.disruptive
def test_open_services_and_the_loss_of_a_replica(ns):
    with Namespace() as tools, Internet() as internet:
        start_server(tools, "mirror", 3142)
        start_server(tools, "private", 3142)
        mirror, private = (f"{name}.{tools.name}.svc.cluster.local" for name in ("mirror", "private"))
        site = f"www.{internet.zone}"
        internet.serve(Site, 80)
        internet.publish({site: internet.addresses[0]})
        checks = {"mirror": f"get('http://{mirror}:3142/')", "private": f"get('http://{private}:3142/')"}
        opened = {"namespace": tools.name, "name": "mirror", "podLabels": {"app": "mirror"}, "ports": [3142]}
        tasks = [
            waiting_task("public", policy("public")),
            waiting_task("listed", policy("allowlist", mirror, private, site)),
            waiting_task("unlisted", policy("allowlist", site)),
            waiting_task("closed", policy("no-network")),
        ]
        try:
            upgrade(network__openServices=[opened], gateway__replicas=2)
            kubectl("-n", SYSTEM, "rollout", "status", "deploy/seatrial-gateway", "--timeout=180s")
            ns.apply_job("suite", tasks=tasks)
            pods = waiting_pods(ns, "suite", len(tasks))
            seen = {name: run_probe(ns, pod, checks) for name, pod in pods.items()}
            assert {name for name in seen if seen[name]["mirror"] == "served"} == {"public", "listed"}
            assert {each["private"] for each in seen.values()} == {BLOCKED}

            visit = {"replica": f"resolve('{site}')", "site": f"get('http://{site}/')", **checks}
            lost = run_probe(ns, pods["unlisted"], visit)["replica"]
            kubectl("-n", SYSTEM, "delete", "pod", gateway_pods()[lost], "--force")

            def moved():
                after = run_probe(ns, pods["unlisted"], visit)
                return after["replica"] not in (lost, BLOCKED) and after

            after = wait_for(moved, "a lease on another replica")
            assert (after["site"], after["mirror"]) == (f"{site} at {internet.addresses[0]}", BLOCKED)
            release(ns, pods.values())
            assert ns.finished("suite")["status"]["trials"]["scored"] == len(tasks)
            assert not any(trial["status"].get("retries") for trial in ns.trials("suite"))
        finally:
            upgrade(network__openServices=[], gateway__replicas=1)


@pytest.mark.disruptive
def test_a_replica_that_dies_under_a_connection_earns_a_retry_and_no_score(ns):
    with Internet() as internet:
        site = f"www.{internet.zone}"
        server = internet.serve(Site, 80)
        internet.publish({site: internet.addresses[0]})
        # The first try holds a connection until it breaks. The second finds the server gone.
        request = f"GET /echo HTTP/1.1\\r\\nHost: {site}\\r\\nConnection: upgrade, close\\r\\nUpgrade: echo\\r\\n\\r\\n"
        solve = f"exec 3<>/dev/tcp/{site}/80; printf '{request}' >&3; cat <&3; true"
        ns.apply_job("suite", tasks=[task("t", environment=policy("allowlist", site), solve=solve)])
        wait_for(lambda: server.requests, "the connection", explain=ns.describe)
        server.shutdown()
        server.socket.shutdown(socket.SHUT_RDWR)
        kubectl("-n", SYSTEM, "delete", "pods", "-l", GATEWAYS, "--force")
        ns.finished("suite")
    status = ns.by_task("suite")["t"]["status"]
    assert [retry["error"]["type"] for retry in status["retries"]] == ["GatewayUnreachableError"]
    assert (status["phase"], status["rewards"]) == ("Scored", {"reward": 1})
