"""Confirms the pod's isolation, and works the gateway on its behalf."""

from seatrial.runner.network.pod import PodNetwork

__all__ = ["PodNetwork"]
