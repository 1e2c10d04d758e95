"""What the client raises, besides `kube.errors.ClusterError` and `results.records.NotFound`."""


class BadInput(Exception):
    """An option, a file or a name that the caller gave is wrong."""
