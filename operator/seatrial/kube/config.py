"""Finding the cluster and the user's credentials, as kubectl does."""

import os
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config import ConfigException, load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from seatrial.kube.errors import ClusterError, NoClusterChosen

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NO_CLUSTER = 'Choose one with --kubeconfig or --context, or start a local one: seatrial up && eval "$(seatrial env)"'


def load(login: Any, kubeconfig: str | None = None, context: str | None = None) -> str:
    """Fills in one of the library's Configurations, and returns the namespace that goes with it."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        merged = KubeConfigMerger(paths)
        if merged.config is None:
            if kubeconfig or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise NoClusterChosen(f"There is no kubeconfig at {paths}. {_NO_CLUSTER}")
            load_incluster_config(login)
            return _POD_NAMESPACE.read_text().strip()
        # The library lets the last file choose the context, where kubectl lets the first.
        current = (file.get("current-context") for file in merged.config_files.values())
        context = context or next(filter(None, current), None)
        if not context:
            raise NoClusterChosen(f"{paths} has no current context. {_NO_CLUSTER}")
        loader = KubeConfigLoader(merged.config, context, config_base_path=None, config_persister=merged.save_changes)
        loader.load_and_set(login)
    except (ConfigException, yaml.YAMLError, OSError) as error:
        raise ClusterError(f"Cannot use the kubeconfig {paths}: {error}") from None
    return loader.current_context["context"].get("namespace") or "default"


def credentials(login: Any) -> dict[str, str]:
    """Asked for each request, since a plug-in's token expires."""
    token = login.get_api_key_with_prefix("BearerToken")
    return {"authorization": token} if token else {}
