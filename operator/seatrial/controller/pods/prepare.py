"""The pod that turns an EvalJob into a plan."""

from collections.abc import Iterable

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.sources import Files
from seatrial.controller.pods import common
from seatrial.controller.pods.common import JobSnapshot
from seatrial.controller.settings import Settings
from seatrial.kube.api import Manifest
from seatrial.protocol import names, prepare_order, wire
from seatrial.protocol.plan import RegistrySettings

DEADLINE_SEC = 24 * 3600


def prepare_pod(job: JobSnapshot, name: str, settings: Settings) -> Manifest:
    order: prepare_order.PrepareOrder = {
        "version": wire.VERSION,
        "callback": common.callback(settings, job.namespace, name, job.uid),
        "registries": registry_settings(settings),
        "pull_secrets": pull_secrets(job),
        "build_registry": settings.builds.registry,
        "push_secret": settings.builds.push_secret,
        "dataset_registry": settings.dataset_registry,
        "agent_registry": settings.agent_registry,
    }
    sources = _sources(job.spec)
    git_secrets = [source.git.secret_ref.name for source in sources if source.git and source.git.secret_ref]
    registry_secrets = [source.registry_secret.name for source in job.spec.tasks if source.registry_secret]
    volumes, volume_mounts = mounted(
        secrets=[*git_secrets, *registry_secrets, *order["pull_secrets"], order["push_secret"]],
        claims=[source.volume.claim_name for source in sources if source.volume],
        config_maps=[source.config_map.name for source in sources if source.config_map],
    )
    container = common.own_container(
        settings,
        "seatrial.prepare",
        env=[common.order_variable(common.order_text(order))],
        volumeMounts=[common.STORE_MOUNT, *volume_mounts],
        terminationMessagePolicy="FallbackToLogsOnError",
    )
    # git and npm need far more than a runner, which a limit meant for runners would deny them.
    container["resources"] = {"requests": settings.runner_resources.get("requests", {})}
    volumes = [common.STORE_VOLUME, *volumes]
    return common.job_pod(job, name, "prepare", DEADLINE_SEC, containers=[container], volumes=volumes)


def registry_settings(settings: Settings) -> RegistrySettings:
    access = settings.registries
    return {"insecure": access.insecure, "mirrors": access.mirrors, "stand_ins": access.stand_ins}


def pull_secrets(job: JobSnapshot) -> list[str]:
    return [secret.name for secret in job.spec.pod.image_pull_secrets]


def mounted(
    secrets: Iterable[str], claims: Iterable[str] = (), config_maps: Iterable[str] = ()
) -> tuple[list[Manifest], list[Manifest]]:
    """Volumes and their mounts. Secrets and ConfigMaps are optional, so that the pod can say which one is missing."""
    sources: dict[tuple[str, str], Manifest] = {}
    for name in filter(None, secrets):
        sources[prepare_order.SECRETS, name] = {"secret": {"secretName": name, "optional": True}}
    for name in claims:
        sources[prepare_order.CLAIMS, name] = {"persistentVolumeClaim": {"claimName": name, "readOnly": True}}
    for name in config_maps:
        sources[prepare_order.CONFIG_MAPS, name] = {"configMap": {"name": name, "optional": True}}
    volumes, volume_mounts = [], []
    for number, ((kind, name), source) in enumerate(sources.items()):
        # A pod with two volumes of one claim never starts.
        is_store = (kind, name) == (prepare_order.CLAIMS, names.STORE_NAME)
        volume = common.STORE_VOLUME["name"] if is_store else f"source-{number}"
        if not is_store:
            volumes.append({"name": volume, **source})
        volume_mounts.append({"name": volume, "mountPath": str(prepare_order.MOUNTS / kind / name), "readOnly": True})
    return volumes, volume_mounts


def _sources(spec: EvalJobSpec) -> list[Files]:
    overlays = [spec.verifier.overlay, *(variant.files for variant in spec.variants)]
    return [*spec.tasks, *(overlay for overlay in overlays if overlay)]
