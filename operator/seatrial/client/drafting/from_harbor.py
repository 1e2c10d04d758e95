"""A Harbor job, as the draft of an EvalJob."""

from typing import Any

from seatrial.client.drafting import harbor_file
from seatrial.client.drafting.credentials import KEY_NAME
from seatrial.client.drafting.draft import Draft
from seatrial.client.drafting.overrides import protocol_of, stated
from seatrial.client.errors import BadInput
from seatrial.kube.resources import Manifest


def translate(job: harbor_file.JobFile, draft: Draft, with_tasks: bool) -> None:
    if with_tasks:
        draft.spec["tasks"] = [_task(draft, task) for task in job.tasks] + [_dataset(draft, d) for d in job.datasets]
    draft.set("agents", _agents(draft, job.agents) or None)
    for field, value in _settings(job).items():
        draft.set(field, value)
    draft.set("verifier.env", [draft.variable("verifier", *pair) for pair in job.verifier.env.items()] or None)
    draft.add_instruction(job.extra_instructions, job.extra_instruction_paths)
    draft.metadata |= stated(name=job.job_name)
    draft.jobs_dir = job.jobs_dir
    if job.environment.type or job.environment.import_path or job.environment.kwargs:
        draft.notes.append("The job file's environment type and kwargs are not used: trials run on Kubernetes.")
    if any(metric.type not in ("mean", "sum", "min", "max") for metric in job.metrics):
        draft.notes.append("The job file's metric script is not run. `seatrial export` gives it the rewards.")


def _settings(job: harbor_file.JobFile) -> dict[str, Any]:
    retry = job.retry or job.orchestrator.retry or harbor_file.RetrySection()
    environment, verifier = job.environment, job.verifier
    return {
        "attempts": job.n_attempts,
        "parallelism": job.n_concurrent_trials or job.orchestrator.n_concurrent_trials,
        "artifacts": [artifact.source for artifact in job.artifacts] or None,
        "timeouts.multiplier": job.timeout_multiplier,
        "timeouts.agentMultiplier": job.agent_timeout_multiplier,
        "timeouts.agentSetupMultiplier": job.agent_setup_timeout_multiplier,
        "timeouts.verifierMultiplier": job.verifier_timeout_multiplier,
        "timeouts.environmentMultiplier": job.environment_build_timeout_multiplier,
        "timeouts.agentSeconds": _of_every_agent(job, "override_timeout_sec"),
        "timeouts.verifierSeconds": verifier.override_timeout_sec,
        "retry.maxRetries": retry.max_retries,
        "retry.include": retry.include_exceptions,
        "retry.exclude": retry.exclude_exceptions,
        "forceBuild": environment.force_build or None,
        "resources.cpus": environment.override_cpus,
        "resources.memoryMb": environment.override_memory_mb,
        "resources.storageMb": environment.override_storage_mb,
        "resources.gpus": environment.override_gpus,
        "extraHosts.environment": environment.extra_allowed_hosts or None,
        "extraHosts.agent": _of_every_agent(job, "extra_allowed_hosts") or None,
        "extraHosts.verifier": verifier.extra_allowed_hosts or None,
        "verifier.mode": "none" if verifier.disable else None,
    }


def _of_every_agent(job: harbor_file.JobFile, key: str) -> Any:
    values = [getattr(agent, key) for agent in job.agents]
    if any(value != values[0] for value in values):
        raise BadInput(f"agents[].{key} applies to a whole job here. Give all agents the same, or run two jobs.")
    return values[0] if values else None


def _task(draft: Draft, task: harbor_file.TaskSection) -> Manifest:
    if task.git_url:
        return {"git": stated(url=task.git_url, ref=task.git_commit_id, path=task.path.as_posix())}
    return draft.local_source(task.path, (), (), None)


def _dataset(draft: Draft, dataset: harbor_file.DatasetSection) -> Manifest:
    if dataset.path:
        return draft.local_source(dataset.path, dataset.task_names, dataset.exclude_task_names, dataset.n_tasks)
    return stated(
        dataset="@".join(filter(None, (dataset.name, dataset.version or dataset.ref))),
        registry=dataset.registry_url or dataset.registry.url,
        include=dataset.task_names,
        exclude=dataset.exclude_task_names,
        limit=dataset.n_tasks,
    )


def _agents(draft: Draft, agents: list[harbor_file.AgentSection]) -> list[Manifest]:
    """Harbor lets two agents share a name and model, and mixes their results. Here the second is numbered."""
    made, seen = [], []
    for agent in agents:
        kind = agent.import_path or agent.name or "oracle"
        name = agent.name or kind
        seen.append((name, agent.model_name))
        if (number := seen.count(seen[-1])) > 1:
            name = f"{name}-{number}"
        version = agent.kwargs.get("version")
        if isinstance(version, float):
            raise BadInput(f"agents[].kwargs.version: YAML reads this as the number {version}. Put it in quotes.")
        made.append(
            stated(
                name=name,
                type=kind != name and kind,
                model=agent.model_name,
                version=version and str(version),
                baseUrl=agent.base_url and draft.value_of("base_url", agent.base_url),
                protocol=protocol_of(agent.model_api_format),
                kwargs={key: value for key, value in agent.kwargs.items() if key != "version"},
                env=[draft.variable("agent", *pair) for pair in agent.env.items()],
                **{KEY_NAME: agent.model_api_key_name},
            )
        )
    return made
