"""Runs a step's tests in this pod's main container, and reads the reward."""

import time
from contextlib import ExitStack

from seatrial.agents.interfaces import CommandResult
from seatrial.protocol import mounts, templates
from seatrial.protocol.errors import Error, ErrorType, TrialError
from seatrial.protocol.plan import Step, VerifierPhase
from seatrial.protocol.result import Rewards
from seatrial.providers.no_proxy import bypassing_proxy
from seatrial.runner.container import processes
from seatrial.runner.container.cgroup import CgroupEvents
from seatrial.runner.trial import artifacts, rewards
from seatrial.runner.trial.recording import ignoring, network_phase, recording
from seatrial.runner.trial.session import TrialSession
from seatrial.runner.trial.variables import resolve

TESTS = "/tests"
_SCRIPT = "test.sh"
# Long enough to see a loop that sleeps for a second. It is spent only if the agent left a process.
_WATCH_SEC = 1.2


def verify(
    session: TrialSession, step: Step, phase: VerifierPhase, preexisting_processes: set[tuple[int, int]] | None = None
) -> None:
    """In shared mode, `preexisting_processes` are those that were there before the agent."""
    try:
        with recording(session):
            for name in rewards.FILES:
                session.logs.discard("verifier", name)
            _install_tests(session, phase)
            if preexisting_processes is not None:
                left_running = processes.task_processes(session.services.main.shim) - preexisting_processes
                _watch_for_tampering(session, _WATCH_SEC if left_running else 0)
            earned, symptoms = _grade(session, phase)
            session.step.take_rewards(earned, symptoms + artifacts.symptoms(step))
    finally:
        with recording(session), ignoring(session, "Storing the verifier's logs", [ErrorType.OUTPUT_LIMIT_EXCEEDED]):
            session.store_logs("verifier", step)


def _watch_for_tampering(session: TrialSession, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not (written := [name for name in rewards.FILES if session.logs.exists("verifier", name)]):
        if time.monotonic() >= deadline:
            return
        time.sleep(0.05)
    message = f"a process that the agent left running wrote /logs/verifier/{written[0]} before the tests began"
    raise TrialError(ErrorType.REWARD_TAMPERING, message)


def _install_tests(session: TrialSession, phase: VerifierPhase) -> None:
    main = session.services.main
    sources = [session.task / directory for directory in phase["tests"]]
    for source in sources:
        main.upload(source, TESTS, executable=_SCRIPT)
    if not any((source / _SCRIPT).is_file() for source in sources):
        done = main.run(["chmod", "+x", f"{TESTS}/{_SCRIPT}"], user="root", cwd="/", timeout=60)
        if done.code and not main.shim.read(f"{TESTS}/{_SCRIPT}", most=1)[0]:
            message = f"the verifier's image has to hold {TESTS}/{_SCRIPT}, since no tests are copied into it"
            raise TrialError(ErrorType.INVALID_TASK, message)


def _grade(session: TrialSession, phase: VerifierPhase) -> tuple[Rewards, list[Error]]:
    main = session.services.main
    main.switch_user(phase["user"], ErrorType.INVALID_TASK, "task.toml: verifier.user")
    cgroup_events = session.cgroup_events or CgroupEvents(main.shim)
    session.agent_code_ran = True
    done, symptoms = _run_tests(session, phase)
    exceeded_limit = cgroup_events.exceeded_limit()
    session.services.refuse_port_clash()
    if not done.started:
        raise TrialError(ErrorType.SANDBOX_BROKEN, f"the tests could not start: {done.stderr.decode(errors='replace')}")
    try:
        if done.timed_out:
            raise TrialError(
                ErrorType.VERIFIER_TIMEOUT, f"the tests were stopped after {phase['timeout_sec']:g} seconds"
            )
        return rewards.read_rewards(session.logs, session.secrets), symptoms
    except TrialError as error:
        # Tests that lost a process to a limit and still gave a reward have judged that for themselves.
        cause = exceeded_limit or error
        ending = f"The verifier's output ends:\n{done.output}" if done.output else "The verifier printed nothing."
        raise TrialError(cause.kind, f"{cause.message}. {ending}") from None


def _run_tests(session: TrialSession, phase: VerifierPhase) -> tuple[CommandResult, list[Error]]:
    """With the symptoms that put a 0 in doubt. A judge that failed raises, whatever the tests wrote."""
    main, judge = session.services.main, session.judge
    argv = main.script(f"{TESTS}/{_SCRIPT}")
    with ExitStack() as stack:
        stack.enter_context(network_phase(session, phase["network"]))
        judging = stack.enter_context(judge.judge_phase(phase["network"]["mode"] == "public")) if judge else None
        # What the job gives the tests replaces the task's variables of the same name, and its templates can read it.
        given = resolve(session.order["verifier_env"]) | (judge.env if judge else {})
        own = {name: value for name, value in phase["env"].items() if name not in given}
        env = templates.fill(own, session.variables | given) | given
        env |= bypassing_proxy(main.variables() | env) if judge else {}
        done = main.run(argv, env=env, log=f"{mounts.LOGS}/verifier/test-stdout.txt", timeout=phase["timeout_sec"])
    symptoms = judge.review(judging, done.timed_out) if judge and judging else []
    return done, [Error(each.type, session.displayable(each.message)) for each in symptoms]
