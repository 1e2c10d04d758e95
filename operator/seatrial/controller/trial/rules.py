"""Decides a trial's next status from its pods and their reports. No I/O."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from seatrial.api.evaljob import EvalJobSpec, Retry
from seatrial.api.trial import FINISHED, TrialStatus
from seatrial.backoff import Backoff
from seatrial.controller import clock
from seatrial.controller.pod_state import NO_ROOM, PodState, lost
from seatrial.kube.api import Manifest
from seatrial.protocol import wire
from seatrial.protocol.errors import Error, ErrorType, Retrying
from seatrial.protocol.report import TrialReport
from seatrial.protocol.result import RetryRecord, Role, forfeit_rewards
from seatrial.results.statistics import main_reward

Ending = Literal["Scored", "Errored", "Cancelled"]
LAST_STAGES = frozenset({"done", "handed-over", "graded"})
LONGEST_MESSAGE = 4000


class TrialRequests(NamedTuple):
    """The part of a Trial's spec that a user can edit."""

    generation: int = 1
    cancel: bool = False
    retry: str = ""

    @classmethod
    def read(cls, trial: Manifest) -> "TrialRequests":
        return cls(trial["metadata"]["generation"], trial["spec"].get("cancel", False), trial["spec"].get("retry", ""))


@dataclass(slots=True)
class TrialDecision:
    status: TrialStatus
    create: Role | None = None
    delete: list[PodState] = field(default_factory=list)
    wake_after: float | None = None


def pod_name(trial: str, status: TrialStatus, role: Role) -> str:
    if role == "agent":
        return f"{trial}-a{status.run}" + ("-forfeit" if status.forfeit else "")
    return f"{trial}-v{status.run}-{status.verifier_step}-{len(status.retries)}"


def decide(
    name: str,
    before: TrialStatus,
    pods: Mapping[str, PodState],
    reports: Mapping[str, TrialReport],
    spec: EvalJobSpec,
    requests: TrialRequests,
    now: float,
) -> TrialDecision:
    update = _TrialUpdate(name, replace(before), pods, reports, spec, requests, now)
    status = update.status
    if status.phase not in FINISHED and not status.handed_over:
        update.follow("agent")
    if status.phase not in FINISHED and status.verifier_step is not None:
        update.follow("verifier")
    if status.phase not in FINISHED and (spec.cancel or requests.cancel):
        update.finish(
            "Cancelled", Error(ErrorType.CANCELLED, f"The {'job' if spec.cancel else 'trial'} was cancelled.")
        )
    if not wants_reopening(status, spec, requests):
        status.observed_generation = requests.generation
    return update.decision()


def finish(
    status: TrialStatus,
    phase: Ending,
    error: Error | None,
    spec: EvalJobSpec,
    requests: TrialRequests,
    now: float,
) -> None:
    if status.forfeit:
        # Whatever became of the pod that was to store it, the score stands.
        phase, error, status.rewards = "Scored", status.forfeit, forfeit_rewards()
    reward = main_reward(status.rewards) if status.rewards else None
    status.phase, status.finished_at = phase, clock.stamp(now)
    status.retry_errored, status.observed_retry = spec.retry_errored or None, requests.retry or None
    status.error = error and error.shortened(LONGEST_MESSAGE)
    status.reason, status.message = error.type if error else None, None
    status.reward = None if reward is None else f"{reward:.4g}"
    status.verifier_step = None


def wants_reopening(status: TrialStatus, spec: EvalJobSpec, requests: TrialRequests) -> bool:
    if spec.cancel or requests.cancel:
        return False
    asked = spec.retry_errored not in ("", status.retry_errored) or requests.retry not in ("", status.observed_retry)
    return status.phase == "Cancelled" or (status.phase == "Errored" and asked)


def reopened(name: str, status: TrialStatus, now: float) -> TrialStatus:
    """A finished trial's fresh start, with its end kept on record."""
    assert status.error
    record = _record(pod_name(name, status, "agent"), "agent", status.error, status, now)
    return _next_run(status, replace(record, requested=True), stored_result_stands=status.phase == "Cancelled")


@dataclass(slots=True)
class _TrialUpdate:
    name: str
    status: TrialStatus
    pods: Mapping[str, PodState]
    reports: Mapping[str, TrialReport]
    spec: EvalJobSpec
    requests: TrialRequests
    now: float
    unwanted: str | None = None
    stored_run: int = 0

    def follow(self, role: Role) -> None:
        name = pod_name(self.name, self.status, role)
        pod = self.pods.get(name)
        report = _final_report(pod) or self.reports.get(name)
        if pod and not pod.gone:
            self._note_pod(role, name)
        if pod and pod.isolation_error:
            self.finish("Errored", pod.isolation_error)
            return
        if report:
            self._take(report, role)
        if report and report["stage"] in LAST_STAGES:
            return
        if pod is None or pod.gone or pod.fault:
            self._lose(role, pod, has_reported=report is not None)
        elif role == "verifier" or self.status.verifier_step is None:
            self._note_progress(pod)

    def finish(self, phase: Ending, error: Error | None) -> None:
        finish(self.status, phase, error, self.spec, self.requests, self.now)

    def decision(self) -> TrialDecision:
        status = self.status
        roles: list[Role] = []
        if status.phase not in FINISHED:
            roles += [] if status.handed_over else ["agent"]
            roles += [] if status.verifier_step is None else ["verifier"]
        wanted = {pod_name(self.name, status, role): role for role in roles}
        present = [pod for pod in self.pods.values() if not pod.gone]
        spare = [pod for pod in present if pod.name not in wanted or pod.name == self.unwanted]
        decision = TrialDecision(status, delete=[pod for pod in spare if not pod.deleting])
        for name in wanted.keys() - {pod.name for pod in present}:
            if (pause := self._retry_pause()) > 0:
                decision.wake_after = pause
            else:
                decision.create = wanted[name]
        return decision

    def _note_pod(self, role: Role, name: str | None) -> None:
        if role == "agent":
            self.status.pod = name
        else:
            self.status.verifier_pod = name
        self.status.started_at = self.status.started_at or clock.stamp(self.now)

    def _note_progress(self, pod: PodState) -> None:
        status = self.status
        # The cause that stopped an earlier pod stays on show until this one gets past it.
        if pod.waiting or pod.started or status.reason in NO_ROOM:
            status.reason, status.message = pod.waiting or (None, None)
        # A runner says once that it has begun, and an operator before us may have been the one to hear it.
        if status.phase == "Pending" and pod.started and not pod.waiting:
            status.phase = "Running"

    def _take(self, report: TrialReport, role: Role) -> None:
        status, stage, step = self.status, report["stage"], report["step"]
        if "usage" in report and (role == "verifier" or status.verifier_step is None or stage == "done"):
            status.usage = report["usage"]
        if stage == "done":
            self._conclude(report, role)
        elif stage == "graded":
            self._step_is_graded(step)
        elif role == "agent":
            # The agent pod reads verdicts from the store, so it can move on before we hear of one.
            self._step_is_graded(step - 1)
            if stage in ("waiting", "handed-over") and step >= status.graded_steps:
                status.verifier_step, status.handed_over = step, stage == "handed-over"
            grading = stage == "verifying" or status.verifier_step is not None
            status.phase = "Verifying" if grading else "Running"

    def _step_is_graded(self, step: int) -> None:
        status = self.status
        status.graded_steps = max(status.graded_steps, step + 1)
        if status.verifier_step is not None and status.verifier_step < status.graded_steps:
            status.verifier_step = status.verifier_pod = None
            status.phase = "Running"

    def _conclude(self, report: TrialReport, role: Role) -> None:
        status, found = self.status, report["outcome"]
        self.stored_run = report.get("stored_run", 0)
        if found.error and found.error.type == ErrorType.ENVIRONMENT_START:
            status.forfeit = None
        if found.rewards is None and found.error and found.error.kind.is_infrastructure:
            self._fail(role, found.error)
            return
        if found.rewards is None and found.error and _may_retry(found.error, status, self.spec.retry):
            record = _record(pod_name(self.name, status, role), "agent", found.error, status, self.now)
            self._replace(_next_run(status, record, stored_result_stands=False, after=self.stored_run))
            return
        vars(status).update(found.result_fields(), usage=status.usage)
        self.finish("Errored" if found.rewards is None else "Scored", found.error)
        status.run = max(status.run, self.stored_run)
        if report.get("replayed") and not status.retries:
            # An error from before this Trial was made has yet to get the retry that the job may ask for.
            status.retry_errored = None

    def _lose(self, role: Role, pod: PodState | None, *, has_reported: bool) -> None:
        status = self.status
        if (status.pod if role == "agent" else status.verifier_pod) is None:
            return
        error = (pod and pod.fault) or lost()
        if pod and not pod.started and not has_reported and error.kind.is_infrastructure:
            # Nothing ran, so this was only a wait. If something did, the next runner finds its mark in the store.
            self._note_pod(role, None)
            self.unwanted = pod.name
            if pod.waiting:
                status.reason, status.message = pod.waiting
        elif pod and not pod.started and error.kind.is_forfeit:
            self._fail(role, Error(ErrorType.ENVIRONMENT_START, error.message))
        else:
            self._fail(role, error)

    def _fail(self, role: Role, error: Error) -> None:
        """The pod ended, and stored no result."""
        status = self.status
        if role == "agent" and error.kind.is_forfeit and not status.forfeit:
            status.forfeit = error
            status.pod = status.verifier_pod = status.verifier_step = None
        elif not _may_retry(error, status, self.spec.retry):
            self.finish("Errored", error)
        else:
            record = _record(pod_name(self.name, status, role), role, error, status, self.now)
            if role == "agent":
                self._replace(_next_run(status, record, stored_result_stands=True, after=self.stored_run))
            else:
                status.retries, status.verifier_pod = [*status.retries, record], None

    def _replace(self, fresh: TrialStatus) -> None:
        vars(self.status).update(vars(fresh))

    def _retry_pause(self) -> float:
        """A provider that refused a moment ago needs time. A lost pod does not."""
        spent = [record for record in _current_retries(self.status) if not record.error.kind.is_infrastructure]
        if not spent:
            return 0
        return clock.seconds(spent[-1].time) + Backoff(2, 60).pause(len(spent)) - self.now


def _final_report(pod: PodState | None) -> TrialReport | None:
    """The report in a termination message. The kubelet may have cut it short, or put something else there."""
    if pod is None or not pod.termination_message.startswith("{"):
        return None
    try:
        report = json.loads(pod.termination_message)
    except ValueError:
        return None
    return wire.convert(TrialReport, report) if report.get("stage") in LAST_STAGES else None


def _may_retry(error: Error, status: TrialStatus, retry: Retry) -> bool:
    if status.forfeit:
        return False
    earlier = _current_retries(status)
    lost_pods = sum(record.error.kind.is_infrastructure for record in earlier)
    if error.kind.is_infrastructure:
        return lost_pods < retry.infrastructure
    excluded = error.kind.retrying is Retrying.ON_REQUEST if retry.exclude is None else error.type in retry.exclude
    included = not retry.include or error.type in retry.include
    return included and not excluded and len(earlier) - lost_pods < retry.max_retries


def _current_retries(status: TrialStatus) -> list[RetryRecord]:
    requested = [position for position, record in enumerate(status.retries) if record.requested]
    return status.retries[max(requested, default=-1) + 1 :]


def _record(pod: str, role: Role, error: Error, status: TrialStatus, now: float) -> RetryRecord:
    usage = status.usage if role == "agent" else None
    return RetryRecord(pod=pod, role=role, error=error.shortened(500), time=clock.stamp(now), usage=usage)


def _next_run(status: TrialStatus, record: RetryRecord, *, stored_result_stands: bool, after: int = 0) -> TrialStatus:
    run = max(status.run, after) + 1
    return TrialStatus(
        run=run,
        first_wanted_run=status.first_wanted_run if stored_result_stands else run,
        retries=[*status.retries, record],
        started_at=status.started_at,
        observed_generation=status.observed_generation,
    )
