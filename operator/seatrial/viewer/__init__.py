"""The results viewer: pages drawn on the server from the read model, for one user on loopback."""

from seatrial.viewer.server import serve

__all__ = ["serve"]
