"""What the runner writes to the store: the trial's directory, and the task's files, capped and redacted."""
