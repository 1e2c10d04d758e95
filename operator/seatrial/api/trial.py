"""The Trial: one agent's one attempt at one task. The operator makes them; users read them."""

from typing import Literal

from seatrial.api.base import Model, Observed, rules
from seatrial.api.status import Usage

TrialPhase = Literal["Pending", "Running", "Verifying", "Scored", "Errored", "Cancelled"]
FINISHED = frozenset({"Scored", "Errored", "Cancelled"})


class TrialTask(Model):
    name: str
    """The task's name, as its author wrote it."""
    dataset: str | None = None
    """The dataset that it belongs to."""
    digest: str | None = None
    """The digest of its files, equal to Harbor's."""


class TrialAgent(Model):
    name: str
    """The agent's name."""
    model: str | None = None
    """Its model."""


class Identity(Model):
    agent: str
    """A digest of every input that can change the agent's run."""
    verifier: str
    """A digest of every input that can change only the grading."""


class TrialSpec(Model):
    """What is tried. It never changes."""

    model_config = rules(("self == oldSelf", "a Trial's spec cannot change: edit its EvalJob"))

    task: TrialTask
    """The task."""
    agent: TrialAgent
    """The agent."""
    variant: str | None = None
    """The variant's name."""
    attempt: int
    """Which of the job's attempts this is, from 1."""
    identity: Identity
    """Digests of the inputs. An edit of the job that changes neither keeps this trial."""
    directory: str
    """The trial's directory in the store."""


class Error(Observed):
    type: str
    """The error's name, which is Harbor's where Harbor has one."""
    message: str = ""
    """What happened."""


class StepStatus(Observed):
    name: str | None = None
    """The step's name. A single-step task's step has none."""
    mode: Literal["shared", "separate"] | None = None
    """Where it was graded."""
    rewards: dict[str, float] | None = None
    """What it earned."""
    error: Error | None = None
    """What went wrong in it."""


class RetryRecord(Observed):
    pod: str
    """The pod that was given up."""
    role: Literal["agent", "verifier"]
    """Whether the whole trial or only a verification was repeated."""
    error: Error
    """Why."""
    time: str
    """When."""
    usage: Usage | None = None
    """What that try spent on models."""
    requested: bool = False
    """Whether an edit of the job asked for it. The retry budgets then start afresh."""


class TrialStatus(Observed):
    """How the trial stands or ended."""

    phase: TrialPhase = "Pending"
    """Where it stands. Scored means that its rewards count, even if it also has an error."""
    reason: str | None = None
    """The error's type, or what the trial is waiting for."""
    message: str | None = None
    """More on what it is waiting for."""
    rewards: dict[str, float] | None = None
    """What it earned."""
    reward: str | None = None
    """The main reward, for display."""
    error: Error | None = None
    """What went wrong."""
    steps: list[StepStatus] = []
    """Each step that was reached."""
    usage: Usage | None = None
    """What it spent on models."""
    agent_version: str | None = None
    """The version of the agent that ran."""
    refused_hosts: list[str] = []
    """Host names that the network policy refused."""
    seconds: dict[str, float] = {}
    """The time that each phase took."""
    pod: str | None = None
    """Its agent pod, once that is made."""
    verifier_pod: str | None = None
    """Its current verifier pod, once that is made."""
    run: int = 1
    """The number of its agent pod."""
    first_wanted_run: int = 1
    """A result that this run or a later one left in the store is taken, and the agent is not run again."""
    graded_steps: int = 0
    """How many steps need no verifier pod any more."""
    verifier_step: int | None = None
    """The step that a verifier pod is wanted for, from 0."""
    handed_over: bool = False
    """Whether the agent pod has finished, and only a verifier pod is left to run."""
    forfeit: Error | None = None
    """Set when the agent got its pod evicted. A last pod, which runs no agent, stores the score of 0."""
    retries: list[RetryRecord] = []
    """Every earlier try."""
    retry_errored: str | None = None
    """The job's spec.retryErrored when the trial ended."""
    started_at: str | None = None
    """When its first pod was made."""
    finished_at: str | None = None
    """When it ended."""
