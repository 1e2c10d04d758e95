"""Confirms the pod's isolation, and talks to the gateway on its behalf."""
