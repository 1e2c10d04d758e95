"""HTTP requests to addresses that jobs and tasks name."""

import functools
import ssl
import time
import urllib.request
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from typing import IO, Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from seatrial.backoff import Backoff

T = TypeVar("T")
Response = HTTPResponse | HTTPError


class UnreachableError(Exception):
    """The server gave no usable answer, but may later."""

    def __init__(self, message: str, cause: object = None) -> None:
        super().__init__(message)
        self.cause = cause


class _Https(urllib.request.AbstractHTTPHandler):
    """Loads the certificate store only when TLS is first used, as that takes longer than a whole request."""

    def __init__(self, verify: bool) -> None:
        super().__init__()
        self._verify = verify

    def https_open(self, request: urllib.request.Request) -> Any:
        return urllib.request.HTTPSHandler(context=_tls(self._verify)).https_open(request)

    https_request = urllib.request.AbstractHTTPHandler.do_request_


class _Redirects(urllib.request.HTTPRedirectHandler):
    """A public server must not lead a request to the plain HTTP services that only a pod can reach."""

    def redirect_request(self, request: urllib.request.Request, *answer: Any) -> urllib.request.Request | None:
        following = super().redirect_request(request, *answer)
        if following is None or (request.type == "https" and following.type != "https"):
            return None
        authorization = request.get_header("Authorization")
        if authorization and same_origin(request.full_url, following.full_url):
            following.add_unredirected_header("Authorization", authorization)
        return following


def same_origin(first: str, second: str) -> bool:
    def origin(url: str) -> tuple[str, str]:
        scheme, server = urlsplit(url.lower())[:2]
        return scheme, server.removesuffix(":443" if scheme == "https" else ":80")

    return origin(first) == origin(second)


@functools.cache
def _tls(verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@functools.cache
def _opener(verify: bool) -> urllib.request.OpenerDirector:
    """Unlike the default opener, it cannot be led to file: or ftp: addresses."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPHandler(),
        _Https(verify),
        _Redirects(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
    ):
        opener.add_handler(handler)
    return opener


def request(
    url: str,
    method: str = "GET",
    *,
    headers: dict[str, str] | None = None,
    authorization: str | None = None,
    body: bytes | IO[bytes] | None = None,
    verify: bool = True,
    timeout: float = 30,
) -> Response:
    """Returns the server's answer, whatever its status, unless that status asks to try again later."""
    server = url.split("://")[-1].partition("/")[0]
    try:
        message = urllib.request.Request(url, body, {"User-Agent": "seatrial", **(headers or {})}, method=method)
        if authorization:
            # Registries redirect to object stores, which must not get the credential.
            message.add_unredirected_header("Authorization", authorization)
        response: HTTPResponse = _opener(verify).open(message, timeout=timeout)
    except HTTPError as answer:
        if answer.code in (408, 429) or answer.code >= 500:
            answer.close()
            raise UnreachableError(f"{server} answered {answer.code} {answer.reason}", answer) from None
        return answer
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise UnreachableError(f"cannot reach {server}: {cause}", cause) from None
    return response


def patiently(
    attempt: Callable[[], T],
    patience_sec: float,
    on_fault: Callable[[UnreachableError], None] = lambda _: None,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    """Repeats `attempt` while its server is unreachable."""
    waited, pauses = 0.0, Backoff(0.5, 15).pauses()
    while True:
        try:
            return attempt()
        except UnreachableError as error:
            if waited >= patience_sec:
                raise
            on_fault(error)
        sleep(pause := next(pauses))
        waited += pause


def read(response: Response, limit: int) -> bytes:
    """The body. Raises ValueError if it is longer than `limit`."""
    try:
        with response:
            content = response.read(limit + 1)
    except (OSError, HTTPException) as error:
        raise UnreachableError(f"the answer broke off: {error!r}") from None
    if len(content) > limit:
        raise ValueError(f"the answer is longer than {limit // 2**20} MiB")
    if len(content) < int(response.headers.get("Content-Length", 0)):
        raise UnreachableError("the answer broke off")
    return content
