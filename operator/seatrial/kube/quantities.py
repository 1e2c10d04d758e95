"""Amounts of a resource, as Kubernetes writes them."""

from decimal import Decimal

_BINARY = {f"{prefix}i": Decimal(1024) ** power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix: Decimal(1000) ** power for power, prefix in enumerate("num kMGTPE", -3) if prefix != " "}


def parse_quantity(quantity: str | float) -> Decimal:
    """The official client has this too, but importing it takes 200 MB."""
    text = str(quantity)
    for suffix, factor in (_BINARY | _DECIMAL).items():
        if text.endswith(suffix):
            return Decimal(text.removesuffix(suffix)) * factor
    return Decimal(text)
