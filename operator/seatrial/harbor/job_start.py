"""Writes the config.json and result.json that a job begins with."""

from seatrial.api.evaljob import EvalJobSpec
from seatrial.harbor.trial_writer import CONFIG, ENVIRONMENT, RESULT, Document


def new_job_files(name: str, uid: str, created: str, spec: EvalJobSpec, trials: int) -> dict[str, Document]:
    """In the order to write them: readers know a job by its config.json."""
    return {
        RESULT: {"id": uid, "started_at": created, "n_total_trials": trials},
        CONFIG: {
            "job_name": name,
            "n_attempts": spec.attempts,
            "n_concurrent_trials": spec.parallelism,
            "timeout_multiplier": spec.timeouts.multiplier,
            "environment": ENVIRONMENT | {"force_build": spec.force_build},
            "agents": [{"name": agent.name, "model_name": agent.model} for agent in spec.agents],
            "artifacts": spec.artifacts,
        },
    }
