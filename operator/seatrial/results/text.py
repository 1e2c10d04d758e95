"""Making untrusted text safe to show, and figures easy to read."""

import re

from seatrial.api.status import Interval

# Controls, marks that reorder text, and what XML and UTF-8 cannot hold.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def printable(text: str) -> str:
    """Spells out whatever could move a cursor or reorder a line. Tabs and line feeds stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def terminal_output(text: str) -> str:
    """A program's output without its colours, and with each redrawn line as a line of its own."""
    return printable(re.sub(r"\r\n?", "\n", _COLOUR.sub("", text)))


def figure(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "-"
    sign = "+" if signed and value else ""
    return format(value + 0.0, f"{sign}.3f" if value == 0 or 0.001 <= abs(value) < 1e6 else f"{sign}.3g")


def span(interval: Interval | None, signed: bool = False) -> str:
    return f"{figure(interval.low, signed)} to {figure(interval.high, signed)}" if interval else "-"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "-"
    return f"${cost:,.2f}" if cost >= 0.1 or cost == 0 else f"${cost:.4f}"
