"""The time, and times as the API server writes them."""

import time
from datetime import UTC, datetime


def now() -> float:
    return time.time()


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
