"""One real Kubernetes node without Docker: the upstream programs, in namespaces of their own, as a kind node is."""
