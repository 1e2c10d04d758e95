"""Reconciling a Trial: its pods, its retries and its status."""
