"""The prepare pod: turns an EvalJob into a plan, with its tasks in the store and its inputs pinned."""
