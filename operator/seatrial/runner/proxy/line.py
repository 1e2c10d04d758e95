"""One caller's way to its model: the agent's, or the judge's."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Iterator

from aiohttp import web

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.order import ModelRoute
from seatrial.providers.routes import bare_model, route_prices
from seatrial.runner.proxy import screening
from seatrial.runner.proxy.dialects import COUNT_TOKENS, DIALECTS
from seatrial.runner.proxy.dialects.base import Said, parse_object, string
from seatrial.runner.proxy.failures import Failure, Fault
from seatrial.runner.proxy.ledger import Ledger
from seatrial.runner.proxy.phase import Call, Phase
from seatrial.runner.proxy.pricing import Bill, Charge, Tokens, bill
from seatrial.runner.proxy.upstream import Client, Upstream

# Further calls wait their turn. This bounds the runner's memory, and how far a budget can be overshot.
MAX_CONCURRENT_CALLS = 8
_GRACE_SECONDS = 2
_OWN_CALL_SECONDS = 30
_BYTES_PER_TOKEN = 4
_REQUEST_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "user-agent",
    "originator",
    "session-id",
    "thread-id",
    "x-app",
    "x-session-id",
    "x-codex-beta-features",
    "x-codex-turn-state",
    "x-openai-internal-codex-responses-lite",
)


def error_response(status: int, kind: str, message: str) -> web.Response:
    """In a shape that both Anthropic's and OpenAI's clients read."""
    body = {"type": "error", "error": {"type": kind, "code": kind, "message": f"seatrial: {message}"}}
    return web.json_response(body, status=status, headers={"x-should-retry": "true" if status >= 500 else "false"})


class ModelLine:
    """Made on the proxy's thread. `phase` and `blame` are for the runner's."""

    def __init__(
        self, route: ModelRoute, upstream: Upstream, origin: str, ledger: Ledger, on_usage: Callable[[], object] | None
    ) -> None:
        self.protocol = route["protocol"]
        self.model = bare_model(route["model"])
        self.placeholder = f"seatrial-{secrets.token_hex(20)}"
        self.base_url = origin if self.protocol == "anthropic" else f"{origin}/v1"
        self.upstream = upstream
        self._prices = route_prices(route)
        self._ledger = ledger
        self._on_usage = on_usage
        self._loop = asyncio.get_running_loop()
        self._turns = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._phase: Phase | None = None
        self._unused = True
        if self._prices[self.model] is None:
            ledger.add(Bill(cost=None))

    @property
    def env(self) -> dict[str, str]:
        """What the providers' own client libraries read. The placeholder works only while a phase is open."""
        prefix = self.protocol.upper()
        return {
            f"{prefix}_BASE_URL": self.base_url,
            f"{prefix}_API_BASE": self.base_url,
            f"{prefix}_API_KEY": self.placeholder,
            f"{prefix}_MODEL": self.model,
        }

    @contextlib.contextmanager
    def phase(self, public: bool) -> Iterator[Phase]:
        self._phase = phase = Phase(public, first=self._unused)
        self._unused = False
        try:
            yield phase
        finally:
            asyncio.run_coroutine_threadsafe(self._close(phase), self._loop).result()

    def blame(self, phase: Phase, own: TrialError | None, known_client: bool) -> TrialError | None:
        return asyncio.run_coroutine_threadsafe(phase.blame(own, known_client, self._own_call), self._loop).result()

    async def _close(self, phase: Phase) -> None:
        self._phase = None
        phase.end()
        if phase.in_flight:
            # A client may leave at a reply's last word, just before the token counts arrive.
            _, unfinished = await asyncio.wait(phase.in_flight, timeout=_GRACE_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        if (phase := self._phase) is None:
            return _closed()
        path = request.path.removeprefix("/v1").strip("/")
        if request.method != "POST" or path not in DIALECTS[self.protocol]:
            served = ", ".join(f"/v1/{each}" for each in DIALECTS[self.protocol])
            return error_response(403, "permission_error", f"only these calls are forwarded: POST {served}")
        task = asyncio.create_task(self._take_turn(phase, path, request))
        phase.in_flight.add(task)
        task.add_done_callback(phase.in_flight.discard)
        return await task

    async def _take_turn(self, phase: Phase, path: str, request: web.Request) -> web.StreamResponse:
        async with self._turns:
            body = parse_object(await request.read())
            if self._phase is not phase:
                return _closed()
            if body is None:
                return error_response(400, "invalid_request_error", "the request's body is not a JSON object")
            if (model := string(body.get("model"))) not in self._prices:
                body["model"] = bare_model(model)
            if reason := screening.refusal(body, self._prices, phase.public):
                phase.note_refusal(reason)
                return error_response(403, "permission_error", reason)
            if reason := self._ledger.exhausted():
                phase.over_budget = TrialError(ErrorType.BUDGET_EXCEEDED, reason)
                return error_response(402, "billing_error", reason)
            # A header that cannot be sent would pass for a failure to connect.
            offered = {name: request.headers.get(name, "") for name in _REQUEST_HEADERS}
            headers = {name: value for name, value in offered.items() if value and _is_plain(value)}
            query = "beta=true" if request.query.get("beta") == "true" else ""
            return await self._forward(phase, Call(path, DIALECTS[self.protocol][path](body), headers, query), request)

    async def _forward(self, phase: Phase, call: Call, request: web.Request) -> web.StreamResponse:
        client = Client(request)
        if call.path == COUNT_TOKENS:
            failure = await self.upstream.exchange(call, client)
        else:
            phase.transcript.hear(call.dialect.heard())
            try:
                failure = await self.upstream.exchange(call, client)
            except asyncio.CancelledError:
                phase.note_unanswered(call)
                raise
            finally:
                self._account(call, phase)
            phase.note(call, failure)
        if client.response is None:
            return error_response(502, "api_error", failure.message if failure else "no reply")
        if client.response.prepared and not (call.dialect.complete or call.dialect.error):
            client.break_off()
        return client.response

    async def _own_call(self, call: Call) -> Failure | None:
        try:
            return await asyncio.wait_for(self.upstream.exchange(call, Client(None)), _OWN_CALL_SECONDS)
        except TimeoutError:
            stalled = Failure(ErrorType.API_RESPONSE_STALLED, "the model's server never answered", Fault.PROVIDER)
            return None if call.received_bytes else stalled
        finally:
            self._account(call, None)

    def _account(self, call: Call, phase: Phase | None) -> None:
        dialect, said = call.dialect, call.dialect.said()
        if not dialect.usage and not any(said):
            return
        counted = dialect.charges() if dialect.usage else []
        # A stream's final counts come last, so one that was cut short has few or none.
        estimated = [] if counted and dialect.complete else [_estimate(call, said, prompt_counted=bool(counted))]
        spent = bill(counted, estimated, self._prices)
        self._ledger.add(spent._replace(cost=None) if dialect.complete and not counted else spent)
        if phase:
            tokens = spent.tokens if counted else None
            phase.transcript.say(said, call.model, tokens, spent.cost, cut_short=not dialect.complete)
        if self._on_usage:
            self._loop.run_in_executor(None, self._on_usage)


def _estimate(call: Call, said: Said, prompt_counted: bool) -> Charge:
    sent = 0 if prompt_counted else len(json.dumps(call.dialect.request))
    return Charge(call.model, Tokens(input=sent // _BYTES_PER_TOKEN, output=len(str(said)) // _BYTES_PER_TOKEN))


def _closed() -> web.Response:
    return error_response(403, "permission_error", "this key's phase of the trial is not running")


def _is_plain(value: str) -> bool:
    return value.isascii() and value.isprintable()
