"""Pod manifests. These functions do no I/O."""
