"""What every reconcile works with, and how changes in the cluster reach the work queue."""

import heapq
import time
from collections.abc import Iterator

from pydantic import ValidationError

from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.identity import experiment_digest
from seatrial.api.status import EvalJobStatus
from seatrial.controller.cluster.api import OperatorApi
from seatrial.controller.cluster.watches import Feed
from seatrial.controller.network import widening_policy
from seatrial.controller.pod_state import Pod, read_pod, widened
from seatrial.controller.settings import Settings
from seatrial.controller.state import BUILD_POD_PREFIX, JobState, NamespaceState, TrialState
from seatrial.controller.work_queue import WorkQueue
from seatrial.kube.api import CONFIGMAPS, EVALJOBS, PODS, POLICIES, Manifest
from seatrial.protocol import names
from seatrial.protocol.errors import Error, ErrorType

OURS = f"{names.MANAGED_LABEL}={names.MANAGED_VALUE}"


class Context:
    def __init__(self, api: OperatorApi, settings: Settings) -> None:
        self.api = api
        self.settings = settings
        self.queue = WorkQueue()
        self.namespaces: dict[str, NamespaceState] = {}
        self.running: set[JobState] = set()
        # Jobs that were under way when we started, and whose Trials we have yet to read.
        self.unread: set[JobState] = set()
        # Trial pods, by the UID of their Trial. All other pods are in their namespace's state.
        self.trial_pods: dict[str, dict[str, Pod]] = {}
        self._pods_by_uid: dict[str, Pod] = {}
        self.pod_feed = Feed(PODS, OURS, self._pod_changed, self._pod_deleted)
        self.policy_feed = Feed(POLICIES, "", self._policy_changed, self._policy_deleted)
        self.feeds = [
            self.pod_feed,
            self.policy_feed,
            Feed(CONFIGMAPS, f"{OURS},{names.ROLE_LABEL}=store", self._store_requested, lambda _: None),
            Feed(EVALJOBS, "", self._job_changed, self._job_deleted),
        ]

    def namespace(self, name: str) -> NamespaceState:
        if name not in self.namespaces:
            self.namespaces[name] = NamespaceState(lane=name, name=name)
        return self.namespaces[name]

    def trial_of(self, pod: Pod) -> TrialState | None:
        job = self.namespace(pod.namespace).jobs.get(pod.job)
        trial = job.run.trials.get(pod.trial) if job and job.run else None
        return trial if trial and trial.uid == pod.owner_uid else None

    def trial_pods_in(self, namespace: str) -> Iterator[Pod]:
        return (pod for pods in self.trial_pods.values() for pod in pods.values() if pod.namespace == namespace)

    def drop_pod(self, pod: Pod) -> None:
        pods = self.trial_pods.get(pod.owner_uid, {})
        if pods.get(pod.name) is pod:
            del pods[pod.name]
        if not pods:
            self.trial_pods.pop(pod.owner_uid, None)

    def _job_changed(self, body: Manifest) -> None:
        metadata = body["metadata"]
        if "deletionTimestamp" in metadata:
            self._job_deleted(body)
            return
        namespace, name = self.namespace(metadata["namespace"]), metadata["name"]
        job = namespace.jobs.get(name)
        if job is None or job.uid != metadata["uid"]:
            if job:
                self._retire(job)
            status = EvalJobStatus.model_validate(body.get("status", {}))
            job = namespace.jobs[name] = JobState(
                lane=f"{namespace.name}/{name}", namespace=namespace, name=name, uid=metadata["uid"], status=status
            )
            if status.trials.running:
                self.unread.add(job)
        if job.generation != metadata["generation"]:
            _take_spec(job, body)
            self.queue.add(job, first=True)

    def _job_deleted(self, body: Manifest) -> None:
        metadata = body["metadata"]
        job = self.namespace(metadata["namespace"]).jobs.get(metadata["name"])
        if job and job.uid == metadata["uid"]:
            self._retire(job)

    def _retire(self, job: JobState) -> None:
        """The garbage collector removes its children, whether or not we are running."""
        job.deleted, job.run = True, None
        del job.namespace.jobs[job.name]
        self.running.discard(job)
        self.unread.discard(job)
        for pod in list(self.trial_pods_in(job.namespace.name)):
            if pod.job == job.name and pod.gone:
                self.drop_pod(pod)
        self.queue.add(job.namespace)
        # One may get its slots, and one may wait for it as a baseline.
        others = self.running if self.settings.max_running_trials else set()
        for other in others | {each for each in job.namespace.jobs.values() if each.spec and each.spec.gate}:
            self.queue.add_after(other, 0.2)

    def _pod_changed(self, body: Manifest) -> None:
        pod = read_pod(body)
        namespace = self.namespace(pod.namespace)
        pods = self.trial_pods.setdefault(pod.owner_uid, {}) if pod.trial else namespace.pods
        known = pods.get(pod.name)
        if known and known.uid == pod.uid:
            pod.deleting, pod.breach = pod.deleting or known.deleting, known.breach
        if pod != known:
            pods[pod.name] = self._pods_by_uid[pod.uid] = pod
            self._wake_for(pod)

    def _pod_deleted(self, body: Manifest) -> None:
        metadata = body["metadata"]
        namespace = self.namespace(metadata["namespace"])
        if "spec" in body:
            self._pod_changed(body)
        pod = self._pods_by_uid.pop(metadata["uid"])
        # A trial still has to read how its pod ended, and drops it after that.
        pod.gone = True
        if not pod.trial:
            if namespace.pods.get(pod.name) is pod:
                del namespace.pods[pod.name]
        elif self.trial_of(pod) is None:
            self.drop_pod(pod)
        self._wake_for(pod)
        self.offer_room(namespace)

    def _wake_for(self, pod: Pod) -> None:
        namespace = self.namespace(pod.namespace)
        job = namespace.jobs.get(pod.job)
        if trial := self.trial_of(pod):
            self.queue.add(trial)
        elif job and not pod.trial:
            self.queue.add(job, first=True)
        if pod.role == "build":
            image = names.BUILT_IMAGE_PREFIX + pod.name.removeprefix(BUILD_POD_PREFIX)
            for each in namespace.jobs.values():
                if each.run and each.run.experiment and image in each.run.experiment.builds:
                    self.queue.add(each, first=True)
        if job is None or job.run is None:
            self.queue.add_after(namespace, 0 if pod.role == "store" else 0.5)
        elif pod.overdue_at:
            self.queue.add_after(namespace, pod.overdue_at - time.time())

    def offer_room(self, namespace: NamespaceState) -> None:
        """A quota sends no word when it has room again. Verifiers go first, as they hold up an agent pod."""
        for job in self.running:
            if job.namespace is namespace and job.run and job.run.blocked:
                refused = (trial for trial in job.run.blocked if trial.status.reason == "QuotaExceeded")
                for trial in heapq.nsmallest(2, refused, key=lambda trial: trial.status.verifier_step is None):
                    trial.not_before = 0
                    self.queue.add_after(trial, 0.1)

    def _policy_changed(self, body: Manifest) -> None:
        namespace = self.namespace(body["metadata"]["namespace"])
        namespace.policies[body["metadata"]["name"]] = body
        for pod in self.trial_pods_in(namespace.name):
            if widening := widening_policy(pod.labels, [body]):
                self._note_breach(pod, widened(widening))
        self.queue.add(namespace)

    def _policy_deleted(self, body: Manifest) -> None:
        metadata = body["metadata"]
        namespace = self.namespace(metadata["namespace"])
        policy = namespace.policies.get(metadata["name"])
        if policy and policy["metadata"]["uid"] == metadata["uid"]:
            del namespace.policies[metadata["name"]]
            self.void_unguarded_pods(namespace)
        self.queue.add(namespace)

    def void_unguarded_pods(self, namespace: NamespaceState) -> None:
        selectors = (policy["spec"].get("podSelector", {}) for policy in namespace.policies.values() if is_ours(policy))
        guarded = {selector.get("matchLabels", {}).get(names.NETWORK_LABEL) for selector in selectors}
        for pod in self.trial_pods_in(namespace.name):
            if pod.labels.get(names.NETWORK_LABEL) not in guarded:
                self._note_breach(pod, Error(ErrorType.NETWORK_POLICY, "The pod's NetworkPolicy was deleted."))

    def _note_breach(self, pod: Pod, error: Error) -> None:
        if not pod.ended:
            pod.breach = pod.breach or error
            self._wake_for(pod)

    def _store_requested(self, body: Manifest) -> None:
        if body["metadata"]["name"] == names.STORE_NAME:
            namespace = self.namespace(body["metadata"]["namespace"])
            namespace.store_request_uid = body["metadata"]["uid"]
            self.queue.add(namespace)


def is_ours(policy: Manifest) -> bool:
    return any(owner["name"] == names.STORE_NAME for owner in policy["metadata"].get("ownerReferences", []))


def _take_spec(job: JobState, body: Manifest) -> None:
    kept = ("name", "namespace", "uid", "creationTimestamp")
    job.generation = body["metadata"]["generation"]
    job.manifest = {
        "apiVersion": names.API_VERSION,
        "kind": "EvalJob",
        "metadata": {key: body["metadata"][key] for key in kept},
        "spec": body["spec"],
    }
    try:
        job.spec = EvalJobSpec.model_validate(body["spec"])
        job.digest, job.invalid = experiment_digest(job.spec), ""
    except ValidationError as error:
        job.invalid = "; ".join(f"spec.{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
