"""From options, job files and local directories to an EvalJob."""
