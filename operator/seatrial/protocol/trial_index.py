"""The list, in a job's directory, of the trials that the job wants."""

from typing import TypedDict

from seatrial.protocol.plan import Error


class IndexedTrial(TypedDict):
    directory: str  # its name in the job's directory
    trial: str  # the Trial object's name
    task: str
    dataset: str | None
    task_directory: str  # in the store
    task_digest: str
    instructions: list[str]  # each step's file, in the task's directory
    agent: str
    model: str | None
    variant: str | None
    attempt: int
    error: Error | None  # known before the trial would start


class TrialIndex(TypedDict):
    format: int
    trials: list[IndexedTrial]
