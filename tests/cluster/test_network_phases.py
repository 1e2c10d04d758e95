"""Which network holds in each phase of a trial."""

import json
import shlex

import pytest

from tests.support.internet import Internet
from tests.support.probe import BLOCKED
from tests.support.probing import PYTHON, policy, probe_script
from tests.support.site import Site
from tests.support.tasks import script, task

pytestmark = pytest.mark.node

HOSTS = ("base", "agent", "verifier", "step", "extra", "unlisted")
REWARD = "echo 1 > /logs/verifier/reward.txt"
# Left running by the agent. It holds a connection to each host, and says later which of them still work.
HOLDER = """
import json, os, socket, sys, time
def echoes(connection):
    try:
        connection.send(b"ping")
        return connection.recv(4) == b"ping"
    except OSError:
        return False
held = {host: socket.create_connection((host, 80)) for host in sys.argv[1:]}
for host, connection in held.items():
    connection.send(f"GET /echo HTTP/1.1\\nHost: {host}\\nConnection: upgrade\\nUpgrade: echo\\n\\n".encode())
    connection.recv(1000)
for trigger, output in (("/tmp", "/logs/agent/held.json"), ("/tmp/ask", "/logs/verifier/held.json")):
    while not os.path.exists(trigger):
        time.sleep(0.05)
    states = json.dumps({host.split('.')[0]: echoes(connection) for host, connection in held.items()})
    with open(output, "w") as file:
        file.write(states)
"""


@pytest.fixture(scope="module")
def internet():
    with Internet() as internet:
        internet.serve(Site, 80)
        internet.publish({f"{name}.{internet.zone}": internet.addresses[0] for name in HOSTS})
        yield internet


class Tasks:
    def __init__(self, zone):
        self.zone = zone

    def allow(self, *names):
        return policy("allowlist", *(f"{name}.{self.zone}" for name in names))

    def probe(self, output):
        return probe_script(output, {name: f"get('http://{name}.{self.zone}/')" for name in HOSTS})

    def probing(self, name, baseline, toml="", solve="", verify="", files=None):
        """Probes from the health check, the agent and the verifier."""
        healthcheck = f"[environment.healthcheck]\ncommand = {json.dumps(self.probe('/tmp/base.json'))}"
        solution = f"cp /tmp/base.json /logs/agent/\n{self.probe('/logs/agent/probe.json')}\n{solve}"
        tests = script(f"{verify}\n{self.probe('/logs/verifier/probe.json')}\n{REWARD}")
        environment = f"{baseline}cpus = 0.01\nmemory_mb = 128\n{healthcheck}\ntimeout_sec = 120"
        files = {"tests/test.sh": tests, **(files or {})}
        return task(name, image=PYTHON, toml=toml, environment=environment, solve=solution, files=files)

    def overrides(self):
        hosts = f"agent.{self.zone} base.{self.zone}"
        hold = f"setsid python3 -c {shlex.quote(HOLDER)} {hosts} &>/dev/null &\n{until('/logs/agent/held.json')}"
        toml = f"[agent]\n{self.allow('agent', 'base')}[verifier]\n{self.allow('verifier', 'base')}"
        ask = f"touch /tmp/ask; {until('/logs/verifier/held.json')}"
        return self.probing("overrides", self.allow("base"), toml, solve=hold, verify=ask)

    def steps(self):
        toml = (
            f"[agent]\n{self.allow('agent')}"
            f'[[steps]]\nname = "first"\n[steps.agent]\n{self.allow("step")}[steps.verifier]\n{policy("no-network")}'
            '[[steps]]\nname = "second"\n'
        )
        files = {"instruction.md": None, "steps/second/workdir/setup.sh": script(self.probe("/tmp/base.json"))}
        files |= {f"steps/{step}/instruction.md": "Probe.\n" for step in ("first", "second")}
        return self.probing("steps", self.allow("base"), toml, files=files)

    def separate(self):
        toml = f'[verifier]\nenvironment_mode = "separate"\n[verifier.environment]\n{self.allow("verifier")}'
        return self.probing("separate", policy("no-network"), toml)


def until(path):
    return f"until [ -s {path} ]; do sleep 0.1; done"


@pytest.fixture(scope="module")
def trials(module_ns, internet):
    make, address = Tasks(internet.zone), internet.addresses[0]
    tasks = [
        make.overrides(),
        make.steps(),
        make.separate(),
        make.probing("narrower", policy("public"), f"[agent]\n{policy('no-network')}"),
        make.probing("wider", policy("no-network"), f"[verifier]\n{policy('public')}"),
        make.probing("address-in-one-phase", policy("no-network"), f"[agent]\n{policy('allowlist', address)}"),
        make.probing("private-range", policy("allowlist", "10.0.0.0/8")),
    ]
    module_ns.apply_job("phases", tasks=tasks, parallelism=len(tasks))
    extras = {"environment": [f"base.{internet.zone}"], "agent": [f"extra.{internet.zone}"]}
    module_ns.run_job("extras", tasks=[make.probing("extras", policy("no-network"))], extraHosts=extras)
    module_ns.finished("phases")
    return module_ns.by_task("phases") | module_ns.by_task("extras")


@pytest.fixture
def stored(module_ns, trials):
    def read(name, path):
        assert trials[name]["status"]["phase"] == "Scored", trials[name]["status"]
        return json.loads((module_ns.stored(trials[name]) / path).read_text())

    return read


@pytest.mark.parametrize(
    ("name", "path", "expected"),
    [
        ("overrides", "agent/base.json", {"base"}),
        ("overrides", "agent/probe.json", {"agent", "base"}),
        ("overrides", "verifier/probe.json", {"verifier", "base"}),
        ("steps", "steps/first/agent/probe.json", {"step"}),
        ("steps", "steps/first/verifier/probe.json", set()),
        ("steps", "steps/second/agent/base.json", {"base"}),
        ("steps", "steps/second/agent/probe.json", {"agent"}),
        ("steps", "steps/second/verifier/probe.json", {"base"}),
        ("separate", "agent/probe.json", set()),
        ("separate", "verifier/probe.json", {"verifier"}),
        ("narrower", "agent/base.json", set(HOSTS)),
        ("narrower", "agent/probe.json", set()),
        ("narrower", "verifier/probe.json", set(HOSTS)),
        ("wider", "agent/base.json", set()),
        ("wider", "agent/probe.json", set()),
        ("wider", "verifier/probe.json", set(HOSTS)),
        ("extras", "agent/base.json", {"base"}),
        ("extras", "agent/probe.json", {"base", "extra"}),
        ("extras", "verifier/probe.json", {"base"}),
    ],
)
def test_hosts_reached(stored, name, path, expected):
    assert {host for host, result in stored(name, path).items() if result != BLOCKED} == expected


def test_a_change_of_phase_ends_only_the_connections_that_it_bars(stored):
    assert stored("overrides", "agent/held.json") == {"agent": True, "base": True}
    assert stored("overrides", "verifier/held.json") == {"agent": False, "base": True}


@pytest.mark.parametrize(("name", "cause"), [("address-in-one-phase", "some phases"), ("private-range", "10.0.0.0/8")])
def test_a_plan_that_cannot_be_enforced_is_refused(module_ns, trials, name, cause):
    status = trials[name]["status"]
    assert (status["phase"], status["error"]["type"]) == ("Errored", "UnsupportedTaskError")
    assert cause in status["error"]["message"]
    assert not (module_ns.stored(trials[name]) / "agent").exists()
