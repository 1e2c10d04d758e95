"""Reconciling an EvalJob: its plan, its builds, which trials start, and its status."""
