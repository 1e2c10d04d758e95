"""The operator: it watches EvalJobs, makes Trials and pods, and writes status."""
