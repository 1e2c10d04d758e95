"""Reads what a verifier wrote as its reward, strictly."""

import json
import re
from collections import Counter
from typing import Any

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.protocol.result import Rewards
from seatrial.runner.container.logs import LogVolume
from seatrial.runner.storage.redaction import Secrets

FILES = ("reward.json", "reward.txt")
MAX_BYTES = 64 * 1024
# Far below the largest float, so that sums and squares of rewards stay finite.
_LARGEST = 1e100
# Python's float also takes 0_5, and the digits of other scripts.
_NUMBER = re.compile(r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)


def read_rewards(logs: LogVolume, secrets: Secrets) -> Rewards:
    name = next((name for name in FILES if logs.exists("verifier", name)), None)
    if name is None:
        raise TrialError(
            ErrorType.REWARD_FILE_NOT_FOUND, "the tests wrote no reward.txt or reward.json in /logs/verifier"
        )
    content = logs.read("verifier", name, MAX_BYTES + 1)
    if content is None:
        raise _malformed(name, "is not a regular file")
    return parse_rewards(name, content, secrets)


def parse_rewards(name: str, content: bytes, secrets: Secrets) -> Rewards:
    if len(content) > MAX_BYTES:
        raise _malformed(name, f"is larger than {MAX_BYTES} bytes")
    text = content.decode("utf-8-sig", errors="replace")
    if not text:
        raise TrialError(ErrorType.REWARD_FILE_EMPTY, f"/logs/verifier/{name} is empty")
    shown = repr(secrets.hide_text(text)[:200])
    if not name.endswith(".json") and not _NUMBER.fullmatch(text):
        raise _malformed(name, f"should hold one number, but holds {shown}")

    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, uses in Counter(key for key, _ in pairs).items() if uses > 1]:
            raise _malformed(name, f"should give {secrets.hide_text(repeated[0])[:100]!r} once, but holds {shown}")
        return dict(pairs)

    try:
        found = json.loads(text, object_pairs_hook=unrepeated) if name.endswith(".json") else {"reward": float(text)}
    except (ValueError, RecursionError):
        raise _malformed(name, f"should hold JSON, but holds {shown}") from None
    if not isinstance(found, dict):
        raise _malformed(name, f'should hold an object such as {{"reward": 1}}, but holds {shown}')
    if not found:
        raise TrialError(ErrorType.REWARD_FILE_EMPTY, f"/logs/verifier/{name} names no reward")
    for key, value in found.items():
        # NaN fails every comparison.
        if not (isinstance(value, int | float) and abs(value) <= _LARGEST):
            raise _malformed(name, f"should give {secrets.hide_text(key)[:100]!r} a finite number, but holds {shown}")
    return {key: float(value) for key, value in found.items()}


def _malformed(name: str, problem: str) -> TrialError:
    return TrialError(ErrorType.VERIFIER_OUTPUT_PARSE, f"/logs/verifier/{name} {problem}")
