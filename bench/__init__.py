"""Benchmarks. They need the local cluster, and a machine that does nothing else."""
