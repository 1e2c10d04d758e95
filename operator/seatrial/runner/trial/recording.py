"""Puts errors on a trial's record, each under its true cause."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from seatrial.protocol.errors import Blame, Error, ErrorType, TrialError
from seatrial.protocol.plan import Network
from seatrial.runner.container.cgroup import out_of_memory
from seatrial.runner.container.shim import process_limit
from seatrial.runner.trial.session import TrialSession

_LIMITS = (ErrorType.MEMORY_LIMIT_EXCEEDED, ErrorType.DISK_LIMIT_EXCEEDED, ErrorType.PROCESS_LIMIT_EXCEEDED)
SANDBOX_FAULTS = (ErrorType.SANDBOX_EXITED, ErrorType.SANDBOX_BROKEN)


@contextmanager
def recording(session: TrialSession) -> Iterator[None]:
    """Puts an error on record in place of raising it."""
    try:
        yield
    except Exception as error:
        _record(session, error if isinstance(error, TrialError) else _unexpected(session, error))


@contextmanager
def ignoring(session: TrialSession, work: str, kinds: Collection[ErrorType]) -> Iterator[None]:
    """For work that the trial can do without: these kinds of error are only noted."""
    try:
        yield
    except TrialError as error:
        if error.kind not in kinds:
            raise
        session.note(f"{work} failed: {error.message}")


@contextmanager
def network_phase(session: TrialSession, network: Network) -> Iterator[None]:
    """An error is recorded before the switch back, since a fault of the gateway would otherwise hide a forfeit."""
    session.network.switch(network)
    try:
        yield
    except TrialError as error:
        _record(session, error)
        raise
    finally:
        session.network.switch(session.services.environment["network"])


def _record(session: TrialSession, error: TrialError) -> None:
    recorded = session.step.errors if session.record.steps else session.record.errors
    if any(each.kind.is_forfeit for each in recorded) and error.kind.is_forfeit:
        return
    if error.kind in SANDBOX_FAULTS and session.is_started:
        error = _cause_of(session, error)
    cause = error.error if session.agent_code_ran else error.error.before_agent()
    # Tests can reach a limit by themselves.
    in_tests = cause.kind in _LIMITS and session.step.mode is not None
    shown = Error(cause.type, session.displayable(cause.message), Blame.TASK if in_tests else cause.blame)
    if shown not in recorded:
        recorded.append(shown)
        with suppress(TrialError):
            session.note(f"{shown.type}: {shown.message}")


def _cause_of(session: TrialSession, error: TrialError) -> TrialError:
    try:
        session.services.main.shim.check()
        return (session.cgroup_events and session.cgroup_events.exceeded_limit()) or error
    except TrialError as found:
        if found.kind != ErrorType.SANDBOX_EXITED:
            return found
        return out_of_memory() if session.reporter.task_exit(session.step_number) == "OOMKilled" else found


def _unexpected(session: TrialSession, error: Exception) -> TrialError:
    import traceback

    print(session.secrets.hide_text("".join(traceback.format_exception(error))), flush=True)
    if "can't start new thread" in str(error):
        return process_limit("the runner could not start a thread")
    # Once the agent has run, another try would be a second chance.
    kind = ErrorType.RUNNER if session.agent_code_ran else ErrorType.RUNNER_CRASHED
    return TrialError(kind, f"the runner failed: {type(error).__name__}: {error}")
