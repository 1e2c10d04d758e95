"""Evaluate AI agents on Kubernetes."""
