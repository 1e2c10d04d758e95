"""The local cluster enforces standard NetworkPolicy, whatever the labels."""

import json

import pytest

from seatrial.local import layout, testing
from tests.support.cluster import Namespace, wait_for

pytestmark = pytest.mark.node

PORTS = (8080, 8081, 8082)
SERVE = f"""
import socket, time
listening = [socket.create_server(("", port), backlog=1000) for port in {PORTS}]
time.sleep(3600)
"""
CONNECT = """
import json, socket, sys
def is_open(address):
    with socket.socket() as connection:
        connection.settimeout(20)
        return connection.connect_ex(tuple(address)) == 0
print(json.dumps([is_open(address) for address in json.loads(sys.argv[1])]))
"""


def pod(name, *command):
    container = {
        "name": "main",
        "image": "python:3.13-slim",
        "command": ["python", "-IS", "-c", *command],
        "ports": [{"name": "admin", "containerPort": 8082}],
    }
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def policy(selected, **directions):
    spec = {"podSelector": app(selected), "policyTypes": [name.title() for name in directions], **directions}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "it"}, "spec": spec}


def app(name):
    return {"matchLabels": {"app": name}}


class World:
    """The pods `server` and `near` in one namespace, and `far` in another."""

    def __init__(self, home, away):
        self.home, self.away = home, away
        self.namespace = {"server": home, "near": home, "far": away}
        for name, namespace in self.namespace.items():
            wait_for(lambda: namespace.get("serviceaccount", "default"), "a service account")  # noqa: B023
            namespace.apply(pod(name, SERVE))
        self.address = {}
        for name, namespace in self.namespace.items():
            namespace.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=300s")
            self.address[name] = namespace.get("pod", name)["status"]["podIP"]

    def connects(self, source, addresses):
        command = ["python", "-IS", "-c", CONNECT, json.dumps(addresses)]
        return json.loads(self.namespace[source].kubectl("exec", source, "--", *command))

    def open_ports(self, source, target):
        results = self.connects(source, [(self.address[target], port) for port in PORTS])
        return tuple(port for port, is_open in zip(PORTS, results, strict=True) if is_open)

    def expect(self, expected):
        def seen():
            return {pair: self.open_ports(*pair) for pair in expected}

        wait_for(lambda: seen() == expected, f"these ports to be open: {expected}", 60, lambda: str(seen()))


@pytest.fixture(scope="module")
def pods():
    with Namespace() as home, Namespace() as away:
        yield World(home, away)


@pytest.fixture
def world(pods):
    pods.home.kubectl("delete", "networkpolicy", "--all")
    return pods


def test_pods_reach_each_other_until_a_policy_selects_them(world):
    world.expect({("near", "server"): PORTS, ("far", "server"): PORTS})
    world.home.apply(policy("server", ingress=[]))
    world.expect({("near", "server"): (), ("far", "server"): (), ("server", "near"): PORTS})


def test_ingress_by_pod_namespace_port_range_and_port_name(world):
    away = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [world.away.name]}]}
    rules = [
        {"from": [{"podSelector": {}}], "ports": [{"port": 8080, "endPort": 8081}]},
        {"from": [{"namespaceSelector": away, "podSelector": app("far")}], "ports": [{"port": "admin"}]},
        {"ports": [{"protocol": "UDP"}]},
    ]
    world.home.apply(policy("server", ingress=rules))
    world.expect({("near", "server"): (8080, 8081), ("far", "server"): (8082,)})


def test_egress_by_address_block_with_an_exception(world):
    block = {"cidr": layout.POD_CIDR, "except": [f"{world.address['far']}/32"]}
    world.home.apply(policy("near", egress=[{"to": [{"ipBlock": block}]}]))
    world.expect({("near", "server"): PORTS, ("near", "far"): (), ("far", "near"): PORTS})


def test_a_change_of_labels_takes_effect(world):
    world.home.apply(policy("server", ingress=[{"from": [{"podSelector": {"matchLabels": {"friend": "yes"}}}]}]))
    world.expect({("near", "server"): ()})
    world.home.kubectl("label", "pod/near", "friend=yes")
    world.expect({("near", "server"): PORTS})


def test_egress_rules_cover_the_node_itself_and_services(world):
    addresses = [(layout.NODE_IP, 10250), (layout.API_SERVICE_IP, 443), (layout.DNS_IP, 53)]
    wait_for(lambda: all(world.connects("near", addresses)), "the node to be reachable", 60)
    world.home.apply(policy("near", egress=[]))
    wait_for(lambda: not any(world.connects("near", addresses)), "the node to be cut off", 60)


def test_a_new_pods_first_packets_meet_its_rules(world):
    world.home.apply(policy("new", egress=[{"ports": [{"port": 8080}]}]))
    world.home.apply(pod("new", CONNECT, json.dumps([(world.address["server"], port) for port in (8081, 8080)])))
    world.home.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/new", "--timeout=300s")
    assert json.loads(world.home.kubectl("logs", "new")) == [False, True]


@pytest.mark.disruptive
def test_rules_outlast_the_enforcer_and_can_be_switched_off(world):
    world.home.apply(policy("server", ingress=[]))
    world.expect({("near", "server"): ()})
    with testing.policies_ignored():
        assert world.open_ports("near", "server") == PORTS
    with testing.stopped("enforcer"):
        assert world.open_ports("near", "server") == ()
        world.home.apply(policy("server", ingress=[{"ports": [{"port": 8081}]}]))
    world.expect({("near", "server"): (8081,)})
