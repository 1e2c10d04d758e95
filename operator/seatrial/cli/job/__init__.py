"""From flags, job files and local directories to an EvalJob."""
