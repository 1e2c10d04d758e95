"""A plan, with the spec that it was made for, and the trials that follow from the two."""

from collections.abc import Iterator
from dataclasses import dataclass

from seatrial.api.identity import WantedTrial, wanted_trials
from seatrial.controller.pods.common import JobSnapshot
from seatrial.protocol.plan import Environment, JobPlan, TaskPlan


@dataclass(frozen=True, slots=True)
class Experiment:
    digest: str
    job: JobSnapshot
    plan: JobPlan
    wanted: dict[str, WantedTrial]  # by the Trial's name
    # What verifier pods run in while an agent pod waits for them.
    interim_verifiers: list[Environment]

    @classmethod
    def of(cls, digest: str, job: JobSnapshot, plan: JobPlan) -> "Experiment":
        wanted = {each.object_name(job.name): each for each in wanted_trials(job.spec, plan)}
        plans = [task["plan"] for task in plan["tasks"] if task["plan"]]
        interim = [each for one in plans for each in _separate_environments(one, interim=not job.spec.regrade)]
        return cls(digest, job, plan, wanted, interim if any(len(one["steps"]) > 1 for one in plans) else [])

    def needed_images(self, name: str) -> Iterator[str]:
        cell = self.wanted[name].cell
        if plan := cell.task["plan"]:
            environments = _separate_environments(plan) + ([] if cell.recorded else [plan["environment"]])
            yield from (service["image"] for environment in environments for service in environment["services"])


def _separate_environments(plan: TaskPlan, *, interim: bool = False) -> list[Environment]:
    """With `interim`, only those for which the agent pod stays up."""
    verifiers = [step["verifier"] for step in (plan["steps"][:-1] if interim else plan["steps"])]
    return [verifier["environment"] for verifier in verifiers if verifier and verifier["environment"]]
