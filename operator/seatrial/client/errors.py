"""What the client raises. It stands alone, so that catching it imports no Kubernetes library."""


class ClusterError(Exception):
    """The cluster refused something or could not be reached. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_passing(self) -> bool:
        return self.status is None or self.status == 429 or self.status >= 500


class NoClusterChosen(ClusterError):
    """There is no kubeconfig, or it has no current context."""


class BadInput(Exception):
    """An option, a file or a name that the caller gave is wrong."""
