"""Finding the cluster and the user's credentials, as kubectl does."""

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from seatrial.client.errors import ClusterError, NoClusterChosen

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NO_CLUSTER = 'Choose one with --kubeconfig or --context, or start a local one: seatrial up && eval "$(seatrial env)"'


def load(kubeconfig: str | None, context: str | None) -> tuple[Any, str]:
    """The client's configuration, and the namespace that goes with it."""
    configuration = Configuration()
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        merged = KubeConfigMerger(paths)
        if merged.config is None:
            if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise NoClusterChosen(f"There is no kubeconfig at {paths}. {_NO_CLUSTER}")
            load_incluster_config(configuration)
            return configuration, _POD_NAMESPACE.read_text().strip()
        # The library lets the last file choose the context, where kubectl lets the first.
        current = (file.get("current-context") for file in merged.config_files.values())
        context = context or next(filter(None, current), None)
        if not context:
            raise NoClusterChosen(f"{paths} has no current context. {_NO_CLUSTER}")
        loader = KubeConfigLoader(merged.config, context, config_base_path=None, config_persister=merged.save_changes)
        loader.load_and_set(configuration)
    except (ConfigException, yaml.YAMLError, OSError) as error:
        raise ClusterError(f"Cannot use the kubeconfig {paths}: {error}") from None
    return configuration, loader.current_context["context"].get("namespace") or "default"
