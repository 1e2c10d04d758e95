"""What the operator and its pods say to each other. Standard library only, as the runner imports it."""
