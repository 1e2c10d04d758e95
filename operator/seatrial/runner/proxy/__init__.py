"""Serves a model's API on the pod's loopback address, so that the key stays in the runner."""
