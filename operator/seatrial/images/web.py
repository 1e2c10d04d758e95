"""HTTP requests to addresses that jobs and tasks name."""

import functools
import ssl
import urllib.request
from http.client import HTTPException, HTTPResponse
from typing import IO, Any
from urllib.error import HTTPError, URLError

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
        urllib.request.HTTPRedirectHandler(),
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
            raise UnreachableError(f"{server} answered {answer.code} {answer.reason}") from None
        return answer
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        raise UnreachableError(f"cannot reach {server}: {cause}", cause) from None
    return response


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
