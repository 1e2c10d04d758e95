"""What agent and verifier pods share: their order, their containers, and the record of what goes wrong."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.harbor.trial_writer import RESULT, Document, TrialFiles
from seatrial.protocol import mounts
from seatrial.protocol.errors import Error, ErrorType, TrialError, shorten
from seatrial.protocol.plan import task_ref
from seatrial.protocol.result import total_usage, usage_since
from seatrial.protocol.run_record import RunRecord, StepRecord
from seatrial.runner import clock, logs
from seatrial.runner.command import Drain
from seatrial.runner.directory import TrialDirectory, write_whole
from seatrial.runner.intake import Intake
from seatrial.runner.network import PodNetwork
from seatrial.runner.redaction import Secrets
from seatrial.runner.reporter import Reporter
from seatrial.runner.sandbox import TRANSFER_SEC, Surroundings
from seatrial.runner.services import Services
from seatrial.runner.shim import Shim, process_limit
from seatrial.runner.vitals import Vitals, out_of_memory
from seatrial.trees.entries import DamagedError

if TYPE_CHECKING:
    from seatrial.protocol.order import ModelRoute, Order, Value
    from seatrial.protocol.plan import Environment, Network, Step
    from seatrial.protocol.report import TrialReport
    from seatrial.protocol.result import Usage
    from seatrial.runner.proxy import ModelLine, ModelProxy

_LONGEST_MESSAGE = 2400
SANDBOX_FAULTS = (ErrorType.SANDBOX_EXITED, ErrorType.SANDBOX_BROKEN)


class Pod:
    logs: logs.LogVolume
    services: Services

    def __init__(self, order: Order) -> None:
        assert order["task"]["plan"]
        self.order, self.plan = order, order["task"]["plan"]
        self.task = Path(mounts.TASK)
        self.directory = TrialDirectory(Path(mounts.TRIAL))
        self.files = _trial_files(order)
        self.record = RunRecord(run=order["run"])
        self.secrets = Secrets(os.environ.get(name, "") for name in _secret_variables(order))
        self.offered = self.resolve(order["variables"])
        self.reporter = Reporter(order["callback"], order["limits"]["message_bytes"])
        self.reporter.usage = self.usage
        # Whether the agent, or what it made, has run here. Before that, a wrecked container is not its doing.
        self.exposed = False
        self.vitals: Vitals | None = None
        self.model: ModelLine | None = None
        self.judge: ModelLine | None = None
        self._network = PodNetwork(order)
        self._proxy: ModelProxy | None = None
        self._judged_apart: Usage | None = None
        self._baseline: Network | None = None
        self.is_started = False

    @property
    def step(self) -> StepRecord:
        return self.record.steps[-1]

    @property
    def step_number(self) -> int:
        return max(len(self.record.steps) - 1, 0)

    def resolve(self, values: Mapping[str, Value]) -> dict[str, str]:
        """An optional reference to something that is missing leaves its variable unset."""
        found = {name: _value(value) for name, value in values.items()}
        return {name: text for name, text in found.items() if text is not None}

    def usage(self) -> Usage | None:
        return total_usage([self._proxy.usage(), self._judged_apart]) if self._proxy else self.record.usage

    def adopt(self, verdict: RunRecord) -> None:
        """Takes the record back from a verifier pod, with what its judge spent."""
        if verdict.usage != self.record.usage:
            spent = usage_since(verdict.usage, self.record.usage)
            self._judged_apart = total_usage([self._judged_apart, spent])
        self.record = verdict

    def note(self, text: str) -> None:
        self.directory.note(self._fit_to_show(text))

    def start(self, environment: Environment) -> None:
        """No code of the task's runs until the network is known to be closed as it should be."""
        count = len(environment["services"])
        shims = [Shim(Path(mounts.CONTROL_ROOT, str(position)), mounts.SHIM) for position in range(count)]
        limits = self.order["limits"]
        self.logs = logs.LogVolume(mounts.LOGS, self.secrets, limits["log_bytes"])
        self.logs.prepare(*logs.DIRECTORIES)
        around = Surroundings(self.logs, Drain(), self.secrets, (limits["artifact_bytes"], limits["artifact_entries"]))
        self._network.open()
        self._baseline = environment["network"]
        self.model, self.judge = self._line(self.order["agent"]["route"]), self._line(self.order["judge"])
        with clock.time_limit(
            environment["start_timeout_sec"], ErrorType.ENVIRONMENT_START_TIMEOUT, "starting the task"
        ):
            self.services = Services(environment, self.order["images"], self.offered, shims, around)
            self.is_started = True
            self.reporter.tell({"stage": "running", "step": self.step_number})
            self.services.start(self.task)

    @contextmanager
    def phase(self, network: Network) -> Iterator[None]:
        assert self._baseline
        self._network.switch(network)
        try:
            yield
        except TrialError as error:
            # Recorded first, since a fault of the gateway would otherwise hide a forfeit.
            self._add_error(error)
            raise
        finally:
            self._network.switch(self._baseline)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Puts an error on record in place of raising it."""
        try:
            yield
        except TrialError as error:
            self._add_error(error)
        except Exception as error:
            self._add_error(self._unforeseen(error))

    @contextmanager
    def forgiving(self, work: str, kinds: Collection[ErrorType]) -> Iterator[None]:
        """For work that the trial can do without: these kinds of error are only noted."""
        try:
            yield
        except TrialError as error:
            if error.kind not in kinds:
                raise
            self.note(f"{work} failed: {error.message}")

    def store_logs(self, name: str, step: Step) -> None:
        self.directory.confirm(self.record.run)
        limits = self.order["limits"]
        intake = Intake(self.secrets, limits["log_bytes"], limits["log_entries"], "log")
        source, target = f"{mounts.LOGS}/{name}", self.directory.step(step["name"]) / name
        if self.logs.is_directory(name):
            limit = clock.time_limit(TRANSFER_SEC, ErrorType.OUTPUT_LIMIT_EXCEEDED, f"storing {source}")
            with suppress(DamagedError), limit:
                intake.take(lambda: self.logs.entries(name), source, target)

    def settle(self) -> None:
        """Brings the record up to date before it is stored."""
        self.record.usage = self.usage()
        refused = [*self.record.refused_hosts, *map(self.secrets.hide_text, self._network.refused_hosts())]
        self.record.refused_hosts = list(dict.fromkeys(refused))

    def conclude(self) -> TrialReport:
        """The cluster's own faults leave no result, so that the next pod does not report them again."""
        clock.refuse_if_terminated()
        self.settle()
        outcome = self.record.conclude(self.plan)
        if not (outcome.error and outcome.error.kind.is_infrastructure):
            with self.recording():
                self._store_result()
            outcome = self.record.conclude(self.plan)
        return {"stage": "done", "step": self.step_number, "outcome": outcome}

    def keep_service_output(self) -> None:
        for name, text in (self.services.outputs() if self.is_started else {}).items():
            role = "" if self.order["role"] == "agent" else f"verifier-{self.order['step']}-"
            write_whole(self.directory.root / "services" / f"{role}{name}.txt", self.secrets.hide_text(text).encode())

    def _store_result(self) -> None:
        if self.directory.started_run() is not None:
            self.directory.confirm(self.record.run)
        outcome = self.record.conclude(self.plan)
        self.keep_service_output()
        if error := outcome.error:
            write_whole(self.directory.root / "exception.txt", f"{error.type}: {error.message}\n".encode())
        self.note(f"Rewards: {outcome.rewards}")
        span = self.record.started_at, time.time()
        result = self.files.result(outcome, span, self.record, _provenance(self.order, self.directory.earlier_runs()))
        self.directory.write(RESULT, result, durable=True)

    def _line(self, route: ModelRoute | None) -> ModelLine | None:
        if route is None:
            return None
        if self._proxy is None:
            from seatrial.runner.proxy import ModelProxy

            limits, spent = self.order["limits"], self.record.usage
            self._proxy = ModelProxy(self._network.tunnel, limits, spent=spent, on_usage=self.reporter.tell_usage)
            self.reporter.stop_spending = self._proxy.stop_spending
        return self._proxy.line(route, _value(route["key"]) if route["key"] else None)

    def _add_error(self, error: TrialError) -> None:
        found = self.step.errors if self.record.steps else self.record.errors
        if any(each.kind.is_forfeit for each in found) and error.kind.is_forfeit:
            return
        if error.kind in SANDBOX_FAULTS and self.is_started:
            error = self._cause_of(error)
        if error.kind.is_forfeit and not self.exposed:
            error = TrialError(ErrorType.ENVIRONMENT_START, f"before any of the agent's code ran, {error.message}")
        shown = Error(error.kind, self._fit_to_show(error.message))
        if shown not in found:
            found.append(shown)
            with suppress(TrialError):
                self.note(f"{shown.type}: {shown.message}")

    def _cause_of(self, error: TrialError) -> TrialError:
        try:
            self.services.main.shim.check()
            return (self.vitals and self.vitals.breach()) or error
        except TrialError as found:
            if found.kind != ErrorType.SANDBOX_EXITED:
                return found
            return out_of_memory() if self.reporter.task_exit(self.step_number) == "OOMKilled" else found

    def _unforeseen(self, error: Exception) -> TrialError:
        import traceback

        print(self.secrets.hide_text("".join(traceback.format_exception(error))), flush=True)
        if "can't start new thread" in str(error):
            return process_limit("the runner could not start a thread")
        # Once the agent has run, another try would be a second chance.
        kind = ErrorType.RUNNER if self.exposed else ErrorType.RUNNER_CRASHED
        return TrialError(kind, f"the runner failed: {type(error).__name__}: {error}")

    def _fit_to_show(self, text: str) -> str:
        """Secrets go before the cut, which could leave half of one."""
        return shorten(self.secrets.hide_text(text).replace("\0", ""), _LONGEST_MESSAGE)


def _trial_files(order: Order) -> TrialFiles:
    trial = order["trial"]
    return TrialFiles(
        id=trial["uid"],
        name=trial["name"],
        uri=f"seatrial://{order['job']['namespace']}/{trial['job_directory']}/{trial['name']}",
        job_id=order["job"]["uid"],
        job_directory=trial["job_directory"],
        task=task_ref(order["task"]),
        origin=order["task"]["origin"],
        agent=order["agent"]["name"],
        model=order["agent"]["model"],
        variant=trial["variant"],
        attempt=trial["attempt"],
        is_verified=order["settings"]["verifierMode"] != "none",
    )


def _provenance(order: Order, earlier_runs: list[int]) -> Document:
    return {
        "job": order["job"],
        "agent_type": order["agent"]["type"],
        "identity": {"agent": order["trial"]["agent_identity"], "verifier": order["trial"]["verifier_identity"]},
        "settings": order["settings"],
        "images": {name: image["reference"] for name, image in order["images"].items()},
        "regrade_of": order["regrade"]["directory"] if order["regrade"] else None,
        "retries": earlier_runs,
    }


def _value(value: Value) -> str | None:
    return os.environ.get(value["variable"]) if "variable" in value else value["value"]


def _secret_variables(order: Order) -> list[str]:
    keys = [route["key"] for route in (order["agent"]["route"], order["judge"]) if route and route["key"]]
    named = (order["variables"], order["verifier_env"], order["agent"]["env"])
    return [
        value["variable"] for value in (*keys, *(v for each in named for v in each.values())) if value.get("secret")
    ]
