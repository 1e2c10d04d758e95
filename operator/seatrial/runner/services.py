"""Starts an environment's services as Compose would, and waits until they are ready."""

import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from seatrial.protocol import names, templates
from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.plan import Environment, Healthcheck, ImageConfig, Service
from seatrial.protocol.startup import is_awaited, service_argv
from seatrial.runner.accounts import NotStartedError
from seatrial.runner.command import Command
from seatrial.runner.sandbox import Sandbox, Surroundings
from seatrial.runner.shim import Shim

# Under Docker a service has a moment before the agent starts, and tasks with no health check rely on that.
_SETTLING_SEC = 3.0
_SETTLING_WITHOUT_PORTS_SEC = 1.5
_IDLING = (b"\0sleep\0infinity\0", b"\0tail\0-f\0/dev/null\0")
_POLL_SEC = 0.05


class _Member:
    def __init__(self, service: Service, image: ImageConfig, sandbox: Sandbox, *, awaited: bool) -> None:
        self.service, self.sandbox = service, sandbox
        self.started_at: float | None = None
        self.healthy = self.completed = False
        self.command: Command | None = None
        self._argv = service_argv(service, image)
        self._directory = service["workdir"] or image["workdir"] or "/"
        self._ports = service["ports"] or image["ports"]
        check = service["healthcheck"] or image.get("healthcheck")
        self.check = check if check and check["command"] else None
        self._awaited = awaited
        self._failures = 0
        self._next_probe = 0.0

    def start(self) -> None:
        self.started_at = time.monotonic()
        if self.service["workdir"]:
            self.sandbox.make_directory(self._directory)
        if not self._argv:
            return
        restart = "no" if self._awaited else self.service.get("restart", "no")
        try:
            self.command = self.sandbox.command(self._argv, cwd=self._directory, restart=restart)
            self.command.start()
        except NotStartedError as error:
            raise self._failed(ErrorType.ENVIRONMENT_START, f"could not start: {error}") from None
        self.command.detach()

    def meets(self, condition: str) -> bool:
        met = {"service_healthy": self.healthy, "service_completed_successfully": self.completed}
        return met.get(condition, self.started_at is not None)

    def is_ready(self) -> bool:
        if self.started_at is None:
            return False
        age = time.monotonic() - self.started_at
        if self.command and self.command.wait(0):
            if self.command.code:
                raise self._failed(ErrorType.ENVIRONMENT_START, f"ended with code {self.command.code}")
            self.completed = True
        if self._awaited:
            return self.completed
        if self.check:
            self.healthy = self.healthy or self._probe(self.check, age)
            return self.healthy
        self.healthy = self.healthy or not self.command or self.completed or self._has_settled(age)
        return self.healthy

    def output(self) -> str:
        return (self.command.stdout + self.command.stderr).decode(errors="replace") if self.command else ""

    def lost_its_port(self) -> bool:
        if not (self.command and re.search("(?i)address (already )?in use|EADDRINUSE", self.output())):
            return False
        self.command.wait(0)
        # The shim gives no code for a process that it starts again.
        return bool(self.command.code) or not self.command.code_is_known

    def _probe(self, check: Healthcheck, age: float) -> bool:
        """It probes more often than Docker, so a start is quick, but gives up no sooner."""
        if age < self._next_probe:
            return False
        done = self.sandbox.run(check["command"], cwd=self._directory, timeout=check["timeout_sec"])
        self._next_probe = age + min(check["interval_sec"], 0.5)
        self._failures += done.failed
        patience = check["start_period_sec"] + check["retries"] * check["interval_sec"]
        if done.failed and age >= patience and self._failures >= check["retries"]:
            raise self._failed(ErrorType.HEALTHCHECK, f"is unhealthy: its check {done.describe()}")
        return not done.failed

    def _has_settled(self, age: float) -> bool:
        if self.service["name"] == names.MAIN_SERVICE:
            commands = b"\0" + self.sandbox.shim.query("cat /proc/[0-9]*/cmdline 2>/dev/null")
            return age > _SETTLING_SEC or any(idle in commands for idle in _IDLING)
        if self._ports:
            return age > _SETTLING_SEC or not _listening_ports().isdisjoint(self._ports)
        return age > _SETTLING_WITHOUT_PORTS_SEC

    def _failed(self, kind: ErrorType, problem: str) -> TrialError:
        time.sleep(_POLL_SEC)  # for the drain to take its last words
        output = f"\nIts output ends:\n{self.output()}" if self.output() else ""
        return TrialError(kind, f"the service {self.service['name']} {problem}{output}")


class Services:
    def __init__(
        self,
        environment: Environment,
        images: Mapping[str, ImageConfig],
        offered: Mapping[str, str],
        shims: list[Shim],
        around: Surroundings,
    ) -> None:
        self._environment = environment
        self._members: dict[str, _Member] = {}
        for service, shim in zip(environment["services"], shims, strict=True):
            image, is_main = images[service["image"]], service["name"] == names.MAIN_SERVICE
            env = templates.fill(service["env"] | (environment["env"] if is_main else {}), offered)
            workdir = (is_main and environment["workdir"]) or service["workdir"] or image["workdir"] or "/"
            shim.wait_for_start()
            sandbox = Sandbox(shim, around, service["user"] or image["user"] or "root", workdir, env)
            self._members[service["name"]] = _Member(service, image, sandbox, awaited=is_awaited(service, environment))
        self.sandboxes = {name: member.sandbox for name, member in self._members.items()}
        self.main = self.sandboxes[names.MAIN_SERVICE]

    def start(self, task: Path) -> None:
        """This is where the task's code first runs."""
        self._refuse_hopeless_waits()
        if len(self._members) > 1:
            _name_services(self._environment)
        if self._environment["workdir"]:
            self.main.make_directory(self.main.workdir)
        while True:
            for member in self._members.values():
                waits = member.service["depends_on"].items()
                if member.started_at is None and all(self._members[name].meets(until) for name, until in waits):
                    member.start()
            self.refuse_port_clash()
            # Every service is looked at in each round, so that a failure shows at once.
            if not [member for member in self._members.values() if not member.is_ready()]:
                break
            time.sleep(_POLL_SEC)
        if self._environment["upload"]:
            self.main.upload(task / self._environment["upload"], self.main.workdir)

    def _refuse_hopeless_waits(self) -> None:
        for waiting, member in self._members.items():
            for name, until in member.service["depends_on"].items():
                if until == "service_healthy" and self._members[name].check is None:
                    message = (
                        f"docker-compose.yaml: {waiting} waits for {name} to be healthy: give {name} a healthcheck"
                    )
                    raise TrialError(ErrorType.INVALID_TASK, message)

    def refuse_port_clash(self) -> None:
        """A clash on a port that neither service declares shows only once the loser has ended."""
        serving = {name: member for name, member in self._members.items() if member.command}
        for name, member in serving.items():
            if len(serving) > 1 and name != names.MAIN_SERVICE and member.lost_its_port():
                raise TrialError(
                    ErrorType.UNSUPPORTED_TASK,
                    f"docker-compose.yaml: the service {name} could not listen on its port. Services share one "
                    f"address, so each needs a port of its own. Its output ends:\n{member.output()}",
                )

    def outputs(self) -> dict[str, str]:
        """The end of what each service's own process has printed."""
        return {name: text for name, member in self._members.items() if (text := member.output())}


def await_health(sandbox: Sandbox, check: Healthcheck | None) -> None:
    """A task's or a step's health check. Failures within its start period are free."""
    if check is None:
        return
    free_until, failures = time.monotonic() + check["start_period_sec"], 0
    while True:
        starting = time.monotonic() < free_until
        done = sandbox.run(check["command"], user=sandbox.own_user, timeout=check["timeout_sec"])
        if not done.failed:
            return
        failures += not starting
        if failures >= max(check["retries"], 1):
            raise TrialError(
                ErrorType.HEALTHCHECK, f"the health check failed {failures} times. The last {done.describe()}"
            )
        time.sleep(check["start_interval_sec"] if starting else check["interval_sec"])


def _name_services(environment: Environment) -> None:
    """The pod's containers share this file. A pod's hostAliases would refuse names such as my_db."""
    known = [name for service in environment["services"] for name in (service["name"], *service["aliases"])]
    with open("/etc/hosts", "a", encoding="utf-8") as hosts:
        hosts.write("".join(f"\n127.0.0.1\t{name}" for name in known) + "\n")


def _listening_ports() -> set[int]:
    tables = [Path(path).read_text() for path in ("/proc/net/tcp", "/proc/net/tcp6") if os.path.exists(path)]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
