"""Access to a cluster with the user's own credentials: its API, and the store pod behind a port-forward."""
