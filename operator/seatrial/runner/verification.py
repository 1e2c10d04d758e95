"""Runs a step's tests in this pod's main container, and reads the reward."""

import time
from contextlib import ExitStack

from seatrial.protocol import mounts, templates
from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.plan import Step, VerifierPhase
from seatrial.protocol.result import Rewards
from seatrial.runner import processes, rewards
from seatrial.runner.accounts import NotStartedError
from seatrial.runner.pod import Pod
from seatrial.runner.sandbox import Completed
from seatrial.runner.vitals import Vitals

TESTS = "/tests"
_SCRIPT = "test.sh"
# Long enough to see a loop that sleeps for a second. It is spent only if the agent left a process.
_WATCH_SEC = 1.2


def verify(pod: Pod, step: Step, phase: VerifierPhase, innocent: set[tuple[int, int]] | None = None) -> None:
    """`innocent` holds the processes that were there before the agent, in shared mode."""
    try:
        with pod.recording():
            _clear_rewards(pod)
            _install_tests(pod, phase)
            if innocent is not None:
                left_running = processes.task_processes(pod.services.main.shim) - innocent
                _watch_for_tampering(pod, _WATCH_SEC if left_running else 0)
            pod.step.rewards = _grade(pod, phase)
    finally:
        with pod.recording(), pod.forgiving("Storing the verifier's logs", [ErrorType.OUTPUT_LIMIT_EXCEEDED]):
            pod.store_logs("verifier", step)


def _clear_rewards(pod: Pod) -> None:
    for name in rewards.FILES:
        pod.logs.discard("verifier", name)


def _watch_for_tampering(pod: Pod, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not (planted := [name for name in rewards.FILES if pod.logs.exists("verifier", name)]):
        if time.monotonic() >= deadline:
            return
        time.sleep(0.05)
    message = f"a process that the agent left running wrote /logs/verifier/{planted[0]} before the tests began"
    raise TrialError(ErrorType.REWARD_TAMPERING, message)


def _install_tests(pod: Pod, phase: VerifierPhase) -> None:
    main = pod.services.main
    sources = [pod.task / directory for directory in phase["tests"]]
    for source in sources:
        main.upload(source, TESTS, executable=_SCRIPT)
    if not any((source / _SCRIPT).is_file() for source in sources):
        done = main.run(["chmod", "+x", f"{TESTS}/{_SCRIPT}"], user="root", cwd="/", timeout=60)
        if done.code and not main.shim.read(f"{TESTS}/{_SCRIPT}", most=1)[0]:
            message = f"the verifier's image has to hold {TESTS}/{_SCRIPT}, since no tests are copied into it"
            raise TrialError(ErrorType.INVALID_TASK, message)


def _grade(pod: Pod, phase: VerifierPhase) -> Rewards:
    main = pod.services.main
    main.user = phase["user"]
    try:
        main.account(main.user or main.own_user)
    except NotStartedError as error:
        raise TrialError(ErrorType.INVALID_TASK, f"task.toml: verifier.user: {error}") from None
    vitals = pod.vitals or Vitals(main.shim)
    pod.exposed = True
    done = _run_tests(pod, phase)
    breach = vitals.breach()
    pod.services.refuse_port_clash()
    if not done.started:
        raise TrialError(ErrorType.SANDBOX_BROKEN, f"the tests could not start: {done.stderr.decode(errors='replace')}")
    try:
        if done.timed_out:
            raise TrialError(
                ErrorType.VERIFIER_TIMEOUT, f"the tests were stopped after {phase['timeout_sec']:g} seconds"
            )
        return rewards.read_rewards(pod.logs, pod.secrets)
    except TrialError as error:
        # Tests that lost a process to a limit and still gave a reward have judged that for themselves.
        cause = breach or error
        output = done.stdout.decode(errors="replace").strip()
        ending = f"The verifier's output ends:\n{output}" if output else "The verifier printed nothing."
        raise TrialError(cause.kind, f"{cause.message}. {ending}") from None


def _run_tests(pod: Pod, phase: VerifierPhase) -> Completed:
    main, judge = pod.services.main, pod.judge
    argv = main.script(f"{TESTS}/{_SCRIPT}")
    with ExitStack() as stack:
        stack.enter_context(pod.phase(phase["network"]))
        judging = stack.enter_context(judge.phase(public=phase["network"]["mode"] == "public")) if judge else None
        # What the job gives the tests replaces the task's variables of the same name, and its templates can read it.
        given = pod.resolve(pod.order["verifier_env"]) | (judge.env if judge else {})
        own = {name: value for name, value in phase["env"].items() if name not in given}
        env = templates.fill(own, pod.offered | given) | given
        done = main.run(argv, env=env, log=f"{mounts.LOGS}/verifier/test-stdout.txt", timeout=phase["timeout_sec"])
    if judging and judging.over_budget:
        raise judging.over_budget
    return done
