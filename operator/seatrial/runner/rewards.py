"""Reads what a verifier wrote as its reward, strictly."""

import json
import math
from typing import Any

from seatrial.protocol.errors import TrialError
from seatrial.runner.logs import LogVolume
from seatrial.runner.record import Rewards

FILES = ("reward.json", "reward.txt")
MAX_BYTES = 64 * 1024
# Far below the largest float, so that sums and squares of rewards stay finite.
_LARGEST = 1e100


def read_rewards(logs: LogVolume) -> Rewards:
    name = next((name for name in FILES if logs.exists("verifier", name)), None)
    if name is None:
        raise TrialError("RewardFileNotFoundError", "the tests wrote no reward.txt or reward.json in /logs/verifier")
    content = logs.read("verifier", name, MAX_BYTES + 1)
    if content is None:
        raise _malformed(name, "is not a regular file")
    return parse_rewards(name, content)


def parse_rewards(name: str, content: bytes) -> Rewards:
    if len(content) > MAX_BYTES:
        raise _malformed(name, f"is larger than {MAX_BYTES} bytes")
    text = content.decode("utf-8-sig", errors="replace")
    if not text:
        raise TrialError("RewardFileEmptyError", f"/logs/verifier/{name} is empty")
    try:
        found = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
    except (ValueError, RecursionError):
        wanted = "JSON" if name.endswith(".json") else "one number"
        raise _malformed(name, f"should hold {wanted}, but holds {text[:200]!r}") from None
    if not isinstance(found, dict):
        raise _malformed(name, f'should hold an object such as {{"reward": 1}}, but holds {text[:200]!r}')
    if not found:
        raise TrialError("RewardFileEmptyError", f"/logs/verifier/{name} names no reward")
    return {key: _number(name, key, value) for key, value in found.items()}


def _number(name: str, key: str, value: Any) -> float:
    if not isinstance(value, int | float) or abs(value) > _LARGEST or math.isnan(value):
        raise _malformed(name, f"gives {key[:100]!r} the value {repr(value)[:100]}, which is not a finite number")
    return float(value)


def _malformed(name: str, problem: str) -> TrialError:
    return TrialError("VerifierOutputParseError", f"/logs/verifier/{name} {problem}")
