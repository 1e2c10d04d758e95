"""The runner's way to a model, which the task container cannot use."""

import json
from pathlib import Path

import pytest

from tests.support import model_server
from tests.support.cluster import Namespace
from tests.support.internet import Internet
from tests.support.probe import BLOCKED
from tests.support.probing import PYTHON, policy, probe_command, start_server
from tests.support.tasks import task

pytestmark = pytest.mark.node

PORT = 9123  # not one that the gateway carries for tasks
ALLOWED = ("short-name", "full-name", "internet", "tls")
REFUSED = ("other-namespace", "alias", "pod-address")


def start_model(ns):
    program = ["python3", "-c", Path(model_server.__file__).read_text(), str(PORT)]
    return start_server(ns, "models", PORT, command=program)


@pytest.fixture(scope="module")
def trials(module_ns):
    ns = module_ns
    with Namespace() as other, Internet() as internet:
        own, foreign = start_model(ns), start_model(other)
        foreign_name = f"models.{other.name}.svc.cluster.local"
        alias = {"type": "ExternalName", "externalName": foreign_name}
        ns.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "alias"}, "spec": alias})
        model_server.with_state(internet.serve(model_server.Handler, PORT))
        provider = f"api.{internet.zone}"
        secure = model_server.with_state(internet.serve(model_server.Handler, 443, certified=[provider]))
        internet.publish({provider: internet.addresses[0]})
        plain = {"short-name": "models", "full-name": f"models.{ns.name}.svc.cluster.local", "internet": provider}
        plain |= {"other-namespace": foreign_name, "alias": "alias", "pod-address": own}
        routes = {name: {"baseUrl": f"http://{host}:{PORT}"} for name, host in plain.items()}
        routes["untrusted"] = {"baseUrl": f"https://{provider}"}
        routes["tls"] = routes["untrusted"] | {"caBundle": internet.authority_pem}
        checks = {
            "through the runner": "ask_model()",
            "the provider's own port": f"connect('{internet.addresses[0]}', 443)",
            **{address: f"connect('{address}', {PORT})" for address in (own, foreign, internet.addresses[0])},
        }
        access = {"model": "openai/scripted", "apiKey": {"secretKeyRef": {"name": "model", "key": "key"}}}
        agents = {name: {"name": name, "command": probe_command(checks), **access, **routes[name]} for name in routes}
        closed = task("closed", image=PYTHON, environment=f"{policy('no-network')}cpus = 0.01\nmemory_mb = 128")
        for each in (ns, other):
            each.secret("model", key=model_server.KEY)
        other.apply_job("twin", tasks=[closed], agents=[agents["other-namespace"]])
        ns.run_job("models", tasks=[closed], agents=list(agents.values()), parallelism=len(agents))
        other.finished("twin")
        found = {trial["spec"]["agent"]["name"]: outcome(ns, trial) for trial in ns.trials("models")}
        return found | {"from its own namespace": outcome(other, other.trials("twin")[0]), "over tls": secure.calls}


def outcome(ns, trial):
    log = ns.stored(trial) / "agent/command.txt"
    return trial["status"], json.loads(log.read_text()) if log.exists() else None


@pytest.mark.parametrize("name", [*ALLOWED, "from its own namespace"])
def test_under_no_network_the_agent_reaches_its_model_and_nothing_else(trials, name):
    status, seen = trials[name]
    assert (status["phase"], status.get("error")) == ("Scored", None)
    assert seen.pop("through the runner") == "Done."
    assert set(seen.values()) == {BLOCKED}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_elsewhere_in_the_cluster_is_refused_and_not_scored(trials, name):
    status, seen = trials[name]
    assert (status["phase"], seen["through the runner"]) == ("Errored", BLOCKED)
    assert "a Service in the job's own namespace" in status["error"]["message"]


def test_the_key_goes_only_to_a_provider_whose_certificate_is_trusted(trials):
    status, _ = trials["untrusted"]
    assert (status["phase"], status["error"]["type"]) == ("Errored", "ApiConnectionError")
    assert "certificate" in status["error"]["message"]
    assert [call["key"] for call in trials["over tls"]] == [model_server.KEY]
