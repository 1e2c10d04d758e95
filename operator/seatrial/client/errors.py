"""What the client raises, besides `kube.errors.ClusterError` and `results.records.NotFound`."""


class ClientError(Exception):
    """What was asked for cannot be done as things are."""


class BadInput(ClientError):
    """An option, a file or a name that the caller gave is wrong."""


class UploadInterrupted(KeyboardInterrupt):
    """Ctrl-C came before a new job had its files, so the job was cancelled."""
