"""What the jobs of one namespace share: the store, and the network policies that their pods start under."""

from seatrial.controller import clock
from seatrial.controller.context import OperatorContext, is_ours
from seatrial.controller.pod_state import PodState, Waiting, refusal
from seatrial.controller.pods.common import follow_store, is_owned_by, managed_labels
from seatrial.controller.pods.store import store_pod
from seatrial.controller.state import Blocked, NamespaceState
from seatrial.kube.api import CLAIMS, CONFIGMAPS, PODS, POLICIES, ApiError, Manifest
from seatrial.protocol import names


async def reconcile(context: OperatorContext, namespace: NamespaceState) -> None:
    if context.namespaces.get(namespace.name) is not namespace:
        return  # a timer has outlived this state, and the name may have a new one
    await _remove_overdue_pods(context, namespace)
    await _serve_store(context, namespace)
    for pod in list(context.trial_pods_in(namespace.name)):
        job = namespace.jobs.get(pod.job)
        if (
            job
            and not job.active
            and job.status.finished_at
            and job.status.observed_generation == job.revision.generation
        ):
            await delete_pod(context, pod, at_once=True)
    async with namespace.policy_lock:
        # Policies are not the job's children: the garbage collector could remove one while its pods still run.
        in_use = namespace.jobs or any(context.trial_pods_in(namespace.name))
        if in_use or any(pod.role == "build" for pod in namespace.pods.values()):
            return
        for policy in list(namespace.policies.values()):
            if is_ours(policy):
                await _delete_policy(context, policy)
    if not (namespace.jobs or namespace.pods or namespace.policies or namespace.store_request_uid or namespace.queued):
        del context.namespaces[namespace.name]


async def ensure_store(context: OperatorContext, namespace: NamespaceState) -> Manifest:
    """The claim has no owner, as it outlives jobs."""
    store = context.settings.store
    spec = {"accessModes": [store.access_mode], "resources": {"requests": {"storage": store.size}}}
    manifest = {
        "metadata": {"name": names.STORE_NAME, "namespace": namespace.name, "labels": managed_labels("store")},
        "spec": spec | {"storageClassName": store.storage_class_name},
    }
    try:
        found = await context.api.get(CLAIMS, namespace.name, names.STORE_NAME)
        namespace.claim = found or await context.api.ensure(CLAIMS, manifest)
    except ApiError as error:
        if error.status not in (403, 422):
            raise
        raise Blocked(Waiting("StoreRefused", error.message)) from error
    return namespace.claim


def store_is_shared(claim: Manifest) -> bool:
    return "ReadWriteMany" in claim["spec"]["accessModes"]


async def create_pod(context: OperatorContext, manifest: Manifest, policies: list[Manifest] | None = None) -> None:
    """Raises Blocked if the API server will not have the pod now."""
    namespace = context.namespace(manifest["metadata"]["namespace"])
    claim = namespace.claim or await ensure_store(context, namespace)
    if not store_is_shared(claim):
        follow_store(manifest)
    try:
        for policy in policies or []:
            await _require_policy(context, namespace, claim, policy)
        created = await context.api.ensure(PODS, manifest)
    except ApiError as error:
        if error.status in (403, 500):  # a 500 is an admission webhook that does not answer
            waiting = refusal(error.message)
            namespace.quota.has_refused |= waiting.reason == "QuotaExceeded"
            raise Blocked(waiting) from error
        if error.status in (400, 422):
            raise Blocked(Waiting("PodInvalid", error.message)) from error
        raise
    context.pod_watch.observe(created)
    shared = manifest["metadata"]["labels"][names.ROLE_LABEL] == "build"
    if not shared and not is_owned_by(created, manifest["metadata"]["ownerReferences"][0]["uid"]):
        raise Blocked(Waiting("NameTaken", f"An earlier pod {created['metadata']['name']} has yet to be removed."))


async def delete_pod(context: OperatorContext, pod: PodState, *, at_once: bool = False) -> None:
    """`at_once` is for a pod that has nothing left to store: its name and its room are free immediately."""
    if not (pod.deleting or pod.gone):
        context.namespace(pod.namespace).quota.pod_left(clock.now())
        options = {"gracePeriodSeconds": 0} if at_once else {}
        await context.api.delete(PODS, pod.namespace, pod.name, pod.uid, **options)
        # An event may have replaced its state meanwhile.
        pod.deleting = context.pods_by_uid.get(pod.uid, pod).deleting = True


async def _remove_overdue_pods(context: OperatorContext, namespace: NamespaceState) -> None:
    """A lost node never confirms a deletion, and its pods would keep their names and hold the store to it."""
    for pod in [*namespace.pods.values(), *context.trial_pods_in(namespace.name)]:
        if pod.overdue_at and not pod.gone:
            if (left := pod.overdue_at - clock.now()) > 0:
                context.queue.add_after(namespace, left)
            else:
                await context.api.delete(PODS, pod.namespace, pod.name, pod.uid, gracePeriodSeconds=0)


async def _serve_store(context: OperatorContext, namespace: NamespaceState) -> None:
    server = namespace.pods.get(names.STORE_NAME)
    if server and (server.ended or server.deleting):
        await delete_pod(context, server, at_once=True)
    elif request := namespace.store_request_uid:
        if server is None:
            claim = await ensure_store(context, namespace)
            await create_pod(context, store_pod(namespace.name, claim["metadata"]["uid"], context.settings))
        await context.api.delete(CONFIGMAPS, namespace.name, names.STORE_NAME, request)
        if namespace.store_request_uid == request:
            namespace.store_request_uid = None


async def _require_policy(
    context: OperatorContext, namespace: NamespaceState, claim: Manifest, policy: Manifest
) -> None:
    owner = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "name": names.STORE_NAME}
    owners = [owner | {"uid": claim["metadata"]["uid"]}]
    policy = policy | {"metadata": policy["metadata"] | {"namespace": namespace.name, "ownerReferences": owners}}
    name = policy["metadata"]["name"]
    async with namespace.policy_lock:
        if name not in namespace.policies:
            context.policy_watch.observe(await context.api.ensure(POLICIES, policy))


async def _delete_policy(context: OperatorContext, policy: Manifest) -> None:
    metadata = policy["metadata"]
    await context.api.delete(POLICIES, metadata["namespace"], metadata["name"], metadata["uid"])
    context.policy_watch.forget(policy)
