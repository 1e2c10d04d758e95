"""Which images the local cluster has stand-ins for. Nothing made from a stand-in may pass for the published image."""

from collections.abc import Iterable
from contextlib import suppress

from seatrial.images.names import ImageError, parse_image
from seatrial.protocol.plan import RegistrySettings


def served(names: Iterable[str], settings: RegistrySettings) -> list[str]:
    """The full names of those that lead to a stand-in now."""
    return sorted(name for name in known(names, settings["stand_ins"]) if settings["stand_ins"][name])


def withdrawn(names: Iterable[str], settings: RegistrySettings) -> list[str]:
    """The full names of those that lead to the published image now, and may have led to a stand-in before."""
    return sorted(name for name in known(names, settings["stand_ins"]) if not settings["stand_ins"][name])


def known(names: Iterable[str], stand_ins: Iterable[str]) -> set[str]:
    found = set()
    for name in names:
        with suppress(ImageError):  # reading the image reports this
            image = parse_image(name)
            found.add(f"{image.repository}:{image.tag or image.version}")
    return found.intersection(stand_ins)
