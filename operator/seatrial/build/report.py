"""A build's report, cut to fit a termination message."""

import json

from seatrial.protocol.errors import Error, ErrorType
from seatrial.protocol.report import BuildReport

MAX_BYTES = 4000


def encode(report: BuildReport) -> bytes:
    """An error keeps its first line and its end."""
    encoded = _dump(report)
    if len(encoded) <= MAX_BYTES:
        return encoded
    if "error" not in report:
        message = "the image's ENTRYPOINT and CMD are longer than 3 KB: move the command into a script"
        return _dump({"error": Error(ErrorType.SANDBOX_BUILD_FAILED, message)})
    first, _, rest = report["error"].message.partition("\n")
    rest = rest[-MAX_BYTES:]
    while True:
        encoded = _dump({"error": Error(report["error"].type, f"{first[:600]}\n...{rest}")})
        if len(encoded) <= MAX_BYTES:
            return encoded
        rest = rest[64:]


def _dump(report: BuildReport) -> bytes:
    return json.dumps(report, default=vars, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
