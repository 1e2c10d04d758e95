"""The Harbor task format: a task's directory in, its plan out. Nothing here uses a cluster or the network."""
