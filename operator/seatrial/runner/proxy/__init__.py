"""Serves a model's API on the pod's loopback address, so that the key stays in the runner."""

from seatrial.runner.proxy.line import ModelLine
from seatrial.runner.proxy.phase import Phase
from seatrial.runner.proxy.server import ModelProxy

__all__ = ["ModelLine", "ModelProxy", "Phase"]
