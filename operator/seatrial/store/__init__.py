"""The volume that holds tasks and results, and the pod that serves it."""
