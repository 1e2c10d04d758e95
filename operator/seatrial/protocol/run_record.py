"""What has happened in one run of a trial so far. Pods pass it on through the store, and the result follows from it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from seatrial.protocol.errors import Error, Grading
from seatrial.protocol.plan import Step, TaskPlan
from seatrial.protocol.result import Rewards, StepResult, TrialResult, Usage, forfeit_rewards

Timings = dict[str, list[float]]  # when each of PHASES began and ended


@dataclass
class StepRecord(StepResult):
    errors: list[Error] = field(default_factory=list)
    agent_errors: int = 0  # how many of the errors came before verification; a regrade keeps those
    agent_usage: Usage | None = None
    timings: Timings = field(default_factory=dict)

    def conclude(self) -> StepResult:
        self.error = decisive(self.errors)
        if self.error and self.error.kind.is_forfeit:
            self.rewards = forfeit_rewards()
        return StepResult(**{name: getattr(self, name) for name in StepResult.__dataclass_fields__})


@dataclass(kw_only=True)
class RunRecord(TrialResult):
    run: int
    started_at: float = field(default_factory=time.time)
    errors: list[Error] = field(default_factory=list)  # those before the first step
    steps: list[StepRecord] = field(default_factory=list)
    timings: Timings = field(default_factory=dict)
    handed_over: bool = False  # the agent pod has ended, so the last step's verifier pod concludes the trial

    @property
    def all_errors(self) -> list[Error]:
        return self.errors + [error for step in self.steps for error in step.errors]

    @property
    def is_forfeit(self) -> bool:
        return any(error.kind.is_forfeit for error in self.all_errors)

    @property
    def is_gradable(self) -> bool:
        return all(error.kind.grading is Grading.TESTS for error in self.all_errors)

    def may_go_on(self, step: Step) -> bool:
        """Whether the step after this one runs."""
        rewards = self.steps[-1].rewards
        if not self.is_gradable or (self.steps[-1].errors and rewards is None):
            return False
        least = step["min_reward"]
        return rewards is None or all(key in rewards and rewards[key] >= least[key] for key in least)

    def conclude(self, plan: TaskPlan) -> TrialResult:
        steps = [step.conclude() for step in self.steps]
        self.error, self.rewards, self.seconds = decisive(self.all_errors), self._rewards(plan), {}
        for timings in (self.timings, *(step.timings for step in self.steps)):
            for phase, (began, ended) in timings.items():
                self.seconds[phase] = round(self.seconds.get(phase, 0) + ended - began, 3)
        return TrialResult(**self.result_fields(steps=steps))

    def _rewards(self, plan: TaskPlan) -> Rewards | None:
        if self.is_forfeit:
            return forfeit_rewards()
        if not self.steps or not self.is_gradable:
            return None
        if all(step["verifier"] is None for step in plan["steps"]):
            return {}
        if plan["reward_strategy"] == "final":
            return self.steps[-1].rewards
        graded = [step.rewards for step in self.steps if step.rewards is not None]
        keys = dict.fromkeys(key for rewards in graded for key in rewards)
        return {key: sum(rewards.get(key, 0) for rewards in graded) / len(graded) for key in keys} or None


def decisive(errors: list[Error]) -> Error | None:
    """A forfeit outranks the rest, so that no later trouble can turn it into an error or a retry."""
    ranks = [Grading.FORFEIT, Grading.NONE, Grading.TESTS]
    return min(errors, key=lambda error: ranks.index(error.kind.grading), default=None)


@contextmanager
def timed(timings: Timings, phase: str) -> Iterator[None]:
    began = time.time()
    try:
        yield
    finally:
        timings[phase] = [began, time.time()]
