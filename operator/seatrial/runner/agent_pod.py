"""A trial from start to end: the environment, the agent's set-up, then each step's run, artifacts and grading."""

from contextlib import suppress
from pathlib import Path

from seatrial import agents
from seatrial.protocol import mounts, templates
from seatrial.protocol.errors import ErrorType, TrialError, storing
from seatrial.protocol.plan import McpServer, Step
from seatrial.protocol.report import TrialReport
from seatrial.protocol.result import usage_since
from seatrial.protocol.run_record import StepRecord, timed
from seatrial.runner import artifacts, clock, handover, processes, services, verification
from seatrial.runner.accounts import NotStartedError
from seatrial.runner.directory import AGENT_BEGAN, write_whole
from seatrial.runner.pod import Pod
from seatrial.runner.vitals import Vitals
from seatrial.trees.reading import from_disk

_TRAJECTORY = "trajectory.json"
_SETUP_SCRIPT = "setup.sh"


class AgentPod:
    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self._open_ended_sec = pod.order["limits"]["trial_sec"]
        self._innocent: set[tuple[int, int]] = set()
        self._tests_are_in = False

    def run(self) -> TrialReport:
        pod, steps = self._pod, self._pod.plan["steps"]
        try:
            self._set_up()
        except TrialError:
            self._keep_early_logs()
            raise
        for step in steps:
            pod.record.steps.append(StepRecord(step["name"]))
            is_last = step is steps[-1]
            if self._play(step, is_last=is_last) and step["verifier"]:
                if not step["verifier"]["environment"]:
                    self._verify_here(step)
                elif is_last:
                    return handover.hand_over(pod)
                else:
                    handover.await_verdict(pod)
            if not pod.record.may_go_on(step):
                break
        return pod.conclude()

    def _set_up(self) -> None:
        pod, environment = self._pod, self._pod.plan["environment"]
        with timed(pod.record.timings, "environment_setup"):
            pod.start(environment)
            services.await_health(pod.services.main, environment["healthcheck"])
        pod.logs.stored = pod.directory.step(pod.plan["steps"][0]["name"])
        self._act_as(pod.plan["steps"][0])
        self._agent = agents.load(self._context())
        limit = clock.time_limit(
            pod.plan["agent_setup_timeout_sec"], ErrorType.AGENT_SETUP_TIMEOUT, "the agent's set-up"
        )
        with timed(pod.record.timings, "agent_setup"), limit:
            self._agent.setup()
        pod.record.agent_version = self._agent.version
        # Looked up now, while the agent has not yet had the chance to remove them.
        phases = [step["verifier"] for step in pod.plan["steps"] if step["verifier"]]
        for user in {phase["user"] for phase in phases if phase["user"] and not phase["environment"]}:
            with suppress(NotStartedError):
                pod.services.main.account(user)

    def _keep_early_logs(self) -> None:
        if self._pod.is_started:
            with suppress(TrialError):
                self._pod.store_logs("agent", self._pod.plan["steps"][0])

    def _context(self) -> agents.AgentContext:
        pod, order = self._pod, self._pod.order["agent"]
        servers: list[McpServer] = [
            {**server, "headers": {k: templates.fill_embedded(v, pod.offered) for k, v in server["headers"].items()}}
            for server in (pod.plan["mcp_servers"] if order["type"] not in ("oracle", "nop") else ())
        ]
        solution_env = templates.fill(pod.plan["solution_env"], pod.offered) if order["type"] == "oracle" else {}
        env = pod.resolve(order["env"])
        return agents.AgentContext(order, pod.plan, pod.task, pod.services.main, env, solution_env, servers, pod.model)

    def _act_as(self, step: Step) -> None:
        main = self._pod.services.main
        main.user = step["agent"]["user"]
        try:
            main.account(main.user or main.own_user)
        except NotStartedError as error:
            kind = ErrorType.SANDBOX_BROKEN if self._pod.exposed else ErrorType.INVALID_TASK
            raise TrialError(kind, f"the agent's user (agent.user, or the image's USER): {error}") from None

    def _play(self, step: Step, *, is_last: bool) -> bool:
        """Returns whether the step is to be graded."""
        pod, acted = self._pod, False
        try:
            with pod.recording():
                instruction = self._prepare(step)
                acted = True
                self._act(step, instruction)
        finally:
            with pod.recording():
                self._keep_agent_logs(step, acted=acted)
        with pod.recording():
            collection = artifacts.Collection(pod, step)
            if acted and not pod.record.is_forfeit:
                collection.gather(stop_main=is_last and bool(step["verifier"] and step["verifier"]["environment"]))
            else:
                collection.salvage()
        pod.step.agent_errors = len(pod.step.errors)
        return acted and pod.record.is_gradable

    def _prepare(self, step: Step) -> str:
        pod, main = self._pod, self._pod.services.main
        stored = pod.logs.stored = pod.directory.step(step["name"])
        with storing():
            instruction = (pod.task / step["instruction"]).read_bytes()
            for name in ("agent", "verifier"):
                (stored / name).mkdir(parents=True, exist_ok=True)
        write_whole(stored / "instruction.md", instruction)
        if step["name"]:
            pod.note(f"Step {step['name']}")
        if pod.step_number:
            pod.reporter.tell({"stage": "running", "step": pod.step_number})
            main.empty(f"{mounts.LOGS}/agent")
            self._act_as(step)
        if self._tests_are_in:
            self._remove_tests()
        if step["workdir"]:
            self._lay_out(pod.task / step["workdir"])
        services.await_health(main, step["healthcheck"])
        return instruction.decode(errors="replace")

    def _lay_out(self, files: Path) -> None:
        main = self._pod.services.main
        main.upload(files, main.workdir)
        if not (files / _SETUP_SCRIPT).is_file():
            return
        done = main.run(["bash", main.absolute(_SETUP_SCRIPT)], timeout=self._pod.order["limits"]["trial_sec"])
        if done.failed:
            raise TrialError(ErrorType.RUNTIME, f"the step's {_SETUP_SCRIPT} {done.describe()}")

    def _act(self, step: Step, instruction: str) -> None:
        pod, timeout = self._pod, step["agent"]["timeout_sec"]
        if not pod.exposed:
            pod.directory.write(AGENT_BEGAN, True)
            self._innocent = processes.task_processes(pod.services.main.shim)
        pod.vitals = pod.vitals or Vitals(pod.services.main.shim)
        pod.note(f"Running {pod.order['agent']['name']}")
        spent = pod.usage()
        with pod.phase(step["agent"]["network"]):
            pod.exposed = True
            with timed(pod.step.timings, "agent_execution"), pod.recording():
                self._agent.run(step, instruction, max(self._open_ended_sec, 0) if timeout is None else timeout)
            pod.step.agent_usage = usage_since(pod.usage(), spent) if pod.model else None
            if not pod.record.is_forfeit and (breach := pod.vitals.breach()):
                raise breach
        began, ended = pod.step.timings["agent_execution"]
        self._open_ended_sec -= ended - began
        pod.services.refuse_port_clash()

    def _keep_agent_logs(self, step: Step, *, acted: bool) -> None:
        """A verifier or an artifact may want the trajectory, so it goes back into /logs/agent."""
        pod, stored = self._pod, self._pod.directory.step(step["name"]) / "agent"
        with pod.recording():
            pod.store_logs("agent", step)
        if not acted:
            return
        try:
            self._agent.after_run(stored)
        except Exception as error:
            # It reads what the agent wrote, and that must not be able to undo the agent's score.
            pod.note(f"No trajectory could be made: {type(error).__name__}: {error}")
        with storing():
            _redact_file(pod, stored / _TRAJECTORY)
        pod.logs.put("agent", stored / _TRAJECTORY)

    def _verify_here(self, step: Step) -> None:
        pod = self._pod
        assert step["verifier"]
        pod.step.mode = "shared"
        pod.reporter.tell({"stage": "verifying", "step": pod.step_number}, after=0.5)
        pod.note("Verifying in the agent's container")
        with timed(pod.step.timings, "verifier"), pod.recording():
            if step["name"]:
                self._remove_tests()
            self._tests_are_in = True
            verification.verify(pod, step, step["verifier"], self._innocent)

    def _remove_tests(self) -> None:
        for directory in (verification.TESTS, f"{mounts.LOGS}/verifier"):
            self._pod.services.main.empty(directory)
        self._tests_are_in = False


def _redact_file(pod: Pod, path: Path) -> None:
    if pod.secrets.pattern:
        for entry in from_disk(str(path)):
            if entry.kind == "file":
                write_whole(path, pod.secrets.hide_stream(entry.content))
            return
