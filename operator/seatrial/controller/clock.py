"""Times as the API server writes them."""

from datetime import UTC, datetime


def stamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
