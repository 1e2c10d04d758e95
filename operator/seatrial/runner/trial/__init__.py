"""The course of a trial in an agent pod or a verifier pod, from starting the task to concluding its result."""
