import random

import pytest

from seatrial.kube.selectors import selects
from seatrial.local.policy.rules import DIRECTIONS, TABLE, PodEndpoint, Ruleset, changes, compile_rules

NAMESPACES = {"a": {"team": "red"}, "b": {"team": "blue"}}
WEB = PodEndpoint("a", "10.244.0.2", {"app": "web"}, (("http", "TCP", 8080),))
DB = PodEndpoint("a", "10.244.0.3", {"app": "db"})
OTHER_WEB = PodEndpoint("b", "10.244.0.4", {"app": "web"}, (("http", "TCP", 80), ("http", "UDP", 81)))
PODS = [WEB, DB, OTHER_WEB]
IS_WEB = {"matchLabels": {"app": "web"}}


def policy(namespace="a", selector=None, **directions):
    spec = {"podSelector": selector or {}, "policyTypes": [name.title() for name in directions], **directions}
    return {"metadata": {"namespace": namespace}, "spec": spec}


def lines(pod, direction, *policies):
    """The pod's rules, with each set written out."""
    ruleset = compile_rules(PODS, NAMESPACES, policies)
    verdict = ruleset.verdicts[direction][pod.address]
    text = "\n".join(ruleset.chains.get(verdict.removeprefix("goto "), [verdict]))
    for name, members in ruleset.sets.items():
        text = text.replace(f"@{name}", f"{{{', '.join(sorted(members))}}}")
    return text.splitlines()


@pytest.mark.parametrize(
    ("operator", "values", "with_a", "with_b", "without"),
    [
        ("In", ["a"], True, False, False),
        ("NotIn", ["a"], False, True, True),
        ("Exists", [], True, True, False),
        ("DoesNotExist", [], False, False, True),
    ],
)
def test_match_expressions(operator, values, with_a, with_b, without):
    selector = {"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}
    assert [selects(selector, labels) for labels in ({"k": "a"}, {"k": "b"}, {})] == [with_a, with_b, without]


def test_a_policy_isolates_only_the_pods_and_directions_that_it_names():
    deny = policy(selector=IS_WEB, ingress=[])
    assert lines(WEB, "ingress", deny) == ["goto refuse"]
    assert lines(WEB, "egress", deny) == lines(DB, "ingress", deny) == lines(OTHER_WEB, "ingress", deny) == ["accept"]


def test_rules_of_a_direction_that_is_not_a_policy_type_allow_nothing():
    ingress_only = policy(ingress=[])
    ingress_only["spec"]["egress"] = [{}]
    assert lines(WEB, "egress", ingress_only, policy(egress=[])) == ["goto refuse"]


def test_policies_add_up():
    assert lines(WEB, "egress", policy(egress=[]), policy(egress=[{}])) == ["accept", "goto refuse"]


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        ({"podSelector": IS_WEB}, "{10.244.0.2}"),
        ({"podSelector": {}}, "{10.244.0.2, 10.244.0.3}"),
        ({"namespaceSelector": {"matchLabels": {"team": "blue"}}}, "{10.244.0.4}"),
        ({"namespaceSelector": {}, "podSelector": IS_WEB}, "{10.244.0.2, 10.244.0.4}"),
        ({"ipBlock": {"cidr": "10.0.0.1/8", "except": ["10.1.0.0/16"]}}, "10.0.0.0/8 ip saddr != 10.1.0.0/16"),
    ],
)
def test_peers(peer, expected):
    assert lines(DB, "ingress", policy(ingress=[{"from": [peer]}])) == [f"ip saddr {expected}  accept", "goto refuse"]


def test_an_ipv6_block_allows_no_ipv4_address():
    assert lines(DB, "egress", policy(egress=[{"to": [{"ipBlock": {"cidr": "::/0"}}]}])) == ["goto refuse"]


@pytest.mark.parametrize(
    ("port", "expected"),
    [
        ({"protocol": "UDP"}, "udp"),
        ({"protocol": "TCP", "port": 80}, "tcp th dport 80"),
        ({"protocol": "SCTP", "port": 80, "endPort": 90}, "sctp th dport 80-90"),
        ({"protocol": "TCP", "port": "http"}, "tcp ip daddr . th dport {10.244.0.2 . 8080, 10.244.0.4 . 80}"),
    ],
)
def test_ports(port, expected):
    assert lines(DB, "egress", policy(egress=[{"ports": [port]}])) == [f"meta l4proto {expected} accept", "goto refuse"]


def test_one_more_pod_changes_only_elements():
    policies = [policy(ingress=[{"from": [{"podSelector": IS_WEB}]}], egress=[])]
    before = compile_rules(PODS, NAMESPACES, policies)
    after = compile_rules([*PODS, PodEndpoint("a", "10.244.0.9", {"app": "web"})], NAMESPACES, policies)
    assert [command.split()[:2] for command in changes(before, after)] == [["add", "element"]] * 3


def play(state, command):
    """Applies a command as strictly as nftables does."""
    verb, kind, name, *rest = command.replace(f" {TABLE}", "").split(" ", 3)
    if kind == "element":
        for element in rest[0].strip("{ }").split(", "):
            key, _, verdict = element.partition(" : ")
            members = state.verdicts[name.removesuffix("_verdicts")] if "verdicts" in name else state.sets[name]
            assert (key in members) == (verb == "delete")
            if isinstance(members, set):
                members ^= {key}
            elif verb == "add":
                assert verdict == "accept" or verdict.removeprefix("goto ") in state.chains
                members[key] = verdict
            else:
                del members[key]
    elif kind == "rule":
        assert all(word[1:] in state.sets for word in rest[0].split() if word.startswith("@"))
        state.chains[name].append(rest[0])
    elif verb == "delete":
        assert name not in str([state.verdicts, list(state.chains.values())])
        del (state.sets if kind == "set" else state.chains)[name]
    else:
        (state.sets if kind == "set" else state.chains)[name] = set() if kind == "set" else []


@pytest.mark.parametrize("seed", range(20))
def test_changes_lead_from_any_state_to_any_other(seed):
    chance, state, previous = random.Random(seed), Ruleset(), Ruleset()
    peers = [{"podSelector": IS_WEB}, {"namespaceSelector": {}}, {"ipBlock": {"cidr": "0.0.0.0/0"}}]
    for _ in range(10):
        policies = []
        for _ in range(chance.randrange(4)):
            chosen = chance.sample(peers, chance.randrange(3))
            rule = {"to": chosen, "from": chosen, "ports": [{"protocol": "TCP", "port": chance.choice([80, "http"])}]}
            directions = {chance.choice(DIRECTIONS): [rule]}
            policies.append(policy(chance.choice("ab"), chance.choice([{}, IS_WEB]), **directions))
        wanted = compile_rules(chance.sample(PODS, chance.randrange(4)), NAMESPACES, policies)
        for command in changes(previous, wanted):
            play(state, command)
        assert state == wanted
        previous = wanted
