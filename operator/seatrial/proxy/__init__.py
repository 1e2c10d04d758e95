"""Serves a model's API on the pod's loopback address, so that the key stays in the runner."""

from seatrial.proxy.line import ModelLine
from seatrial.proxy.phase import Phase
from seatrial.proxy.server import ModelProxy

__all__ = ["ModelLine", "ModelProxy", "Phase"]
