"""Talking to the API server: requests, watches and the lease."""
