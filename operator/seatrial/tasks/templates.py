"""`${NAME}` in a plan's values, from the side that writes them."""

from seatrial.protocol.templates import WHOLE

# No job can offer a variable of this name, so its template always gives the default.
_NEVER_SET = "0"


def parse_template(value: str) -> tuple[str, str | None] | None:
    """The name and the default, if the value is a template."""
    found = WHOLE.fullmatch(value)
    return (found[1], found[2]) if found else None


def escaped(text: str) -> str:
    """A value that arrives as this very text, even if the text looks like a template."""
    return f"${{{_NEVER_SET}:-{text}}}" if WHOLE.fullmatch(text) else text
