"""What happened on a route during one phase, and whether that was the agent's fault."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.proxy.dialects.base import Dialect
from seatrial.runner.proxy.failures import Attribution, CallFailure, never_answered
from seatrial.runner.proxy.transcript import Transcript

# A timeout is the provider's doing if its failures took this share of the agent's time.
OUTAGE_SHARE = 0.1


@dataclass(eq=False)
class ModelCall:
    path: str
    dialect: Dialect
    headers: dict[str, str]
    query: str = ""
    began: float = field(default_factory=time.monotonic)
    received_bytes: int = 0

    @property
    def model(self) -> str:
        return str(self.dialect.request["model"])


_Send = Callable[[ModelCall], Awaitable[CallFailure | None]]


class RoutePhase:
    def __init__(self, public: bool, first: bool) -> None:
        self.public = public
        self._first = first
        self.transcript = Transcript()
        self.over_budget: TrialError | None = None
        self.in_flight: set[asyncio.Task[object]] = set()
        self._began = self._ended = time.monotonic()
        self._answered_in: type[Dialect] | None = None
        self.refusal: str | None = None
        self._last: tuple[ModelCall, CallFailure] | None = None
        self._outage: CallFailure | None = None
        self._outage_began: float | None = None
        self._outage_seconds = 0.0

    def record_call(self, call: ModelCall, failure: CallFailure | None) -> None:
        self._last = (call, failure) if failure else None
        if call.dialect.complete and not call.dialect.error:
            self._answered_in = type(call.dialect)
            self._end_outage(call.began)
        elif failure and failure.attribution is Attribution.PROVIDER:
            self._outage = failure
            self._outage_began = self._outage_began or call.began

    def record_unanswered(self, call: ModelCall) -> None:
        """The phase ended first. That is the usual way to time out, unless the server never answered at all."""
        if self._answered_in is None and self._last is None and call.received_bytes == 0:
            self._last = call, never_answered(Attribution.PROBE_AND_REPEAT)

    def end(self) -> None:
        self._ended = time.monotonic()
        self._end_outage(self._ended)

    def _end_outage(self, now: float) -> None:
        if self._outage_began is not None:
            self._outage_seconds += max(0.0, now - self._outage_began)
            self._outage_began = None

    async def blame(self, own: TrialError | None, known_client: bool, send: _Send) -> TrialError | None:
        """The error to record, given how the agent itself ended. `send` makes a call of our own."""
        if own and not own.kind.is_agent_failure and (self._answered_in or not known_client):
            return own
        if self.over_budget:
            return self.over_budget
        timed_out = own is not None and own.kind == ErrorType.AGENT_TIMEOUT
        # Until a model has answered, nothing has told a known client what to do, so it has provoked nothing.
        unprompted = known_client and self._first and not self._answered_in
        if self._last:
            call, failure = self._last
            if unprompted and failure.kind == ErrorType.CONTEXT_WINDOW_EXCEEDED:
                return TrialError(ErrorType.BAD_REQUEST, f"the agent's first request is too long: {failure.message}")
            explains_exit = own and not timed_out and failure.attribution is Attribution.AGENT
            if explains_exit or await self._is_provider_failure(call, failure, unprompted, send):
                return TrialError(failure.kind, failure.message)
        if timed_out and self._outage and self._outage_seconds > OUTAGE_SHARE * (self._ended - self._began):
            lost = f"the agent timed out after losing {self._outage_seconds:.0f} seconds to failed calls"
            return TrialError(self._outage.kind, f"{lost}; {self._outage.message}")
        if unprompted and self.refusal:
            return TrialError(ErrorType.BAD_REQUEST, f"the agent's requests were refused: {self.refusal}")
        if unprompted and own and own.kind == ErrorType.NON_ZERO_AGENT_EXIT_CODE:
            return TrialError(ErrorType.AGENT_SETUP, f"before any answer from its model, {own.message}")
        return own

    async def _is_provider_failure(self, call: ModelCall, failure: CallFailure, unprompted: bool, send: _Send) -> bool:
        if failure.attribution in (Attribution.PROVIDER, Attribution.AGENT):
            return failure.attribution is Attribution.PROVIDER
        if unprompted:
            return True
        dialect = self._answered_in or type(call.dialect)
        control = await send(ModelCall(dialect.path, dialect({"model": call.model} | dialect.probe), {}))
        if control and control.attribution is not Attribution.AGENT:
            is_server_error = failure.attribution is Attribution.PROBE_AND_REPEAT
            return control.kind == failure.kind or is_server_error or not self._answered_in
        if failure.attribution is Attribution.PROBE:
            return False
        again = await send(ModelCall(call.path, type(call.dialect)(call.dialect.request), call.headers, call.query))
        return again is None or again.kind != failure.kind
