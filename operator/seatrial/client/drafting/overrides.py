"""What the options do to a draft. They win over files."""

import copy
import dataclasses

from seatrial.client import upload
from seatrial.client.drafting.credentials import KEY_NAME
from seatrial.client.drafting.draft import Draft, with_variables
from seatrial.client.drafting.options import JobOptions
from seatrial.client.errors import BadInput
from seatrial.kube.resources import Manifest


def apply_options(draft: Draft, options: JobOptions, with_agents: bool) -> None:
    _apply_tasks(draft, options)
    for option in dataclasses.fields(options):
        if path := option.metadata.get("spec"):
            value = getattr(options, option.name)
            if option.default == ():
                earlier = draft.spec.get("extraHosts", {}).get(path.removeprefix("extraHosts."), [])
                value = [*earlier, *value] if value else None
            draft.set(path, value)
    if with_agents:
        _apply_agents(draft, options)
        draft.add_instruction(options.instructions, options.instruction_files)
    _apply_verifier(draft, options)
    if offered := [draft.variable("task", *pair) for pair in options.variables.items()]:
        draft.set("variables", with_variables(draft.spec.get("variables", []), offered))


def _apply_tasks(draft: Draft, options: JobOptions) -> None:
    include, exclude, limit = list(options.include), list(options.exclude), options.limit
    filters = stated(include=include, exclude=exclude, limit=limit)
    if options.git_ref and not options.git_url:
        raise BadInput("--task-git-commit needs --task-git-url.")
    if options.registry and not options.datasets:
        raise BadInput("--registry-url needs --dataset.")
    if not options.names_tasks:
        if not draft.spec.get("tasks"):
            raise BadInput("Name the tasks with -p DIR, -d DATASET or -c FILE. Try: seatrial run -d hello-world")
        draft.spec["tasks"] = [source | filters for source in draft.spec["tasks"]]
        return
    if options.git_url:
        paths = [path.as_posix() for path in options.paths] or [""]
        sources = [{"git": stated(url=options.git_url, ref=options.git_ref, path=path), **filters} for path in paths]
    else:
        sources = [draft.local_source(path, include, exclude, limit) for path in options.paths]
    datasets = [stated(dataset=name, registry=options.registry) | filters for name in options.datasets]
    draft.spec["tasks"] = sources + datasets


def _apply_agents(draft: Draft, options: JobOptions) -> None:
    agents: list[Manifest] = [{"name": options.agent}] if options.agent else draft.spec.get("agents", [])
    agents = agents or [{"name": "oracle"}]
    if options.models:
        by_name = {agent["name"]: agent for agent in agents}.values()
        models = dict.fromkeys(options.models)
        agents = [copy.deepcopy(agent) | {"model": model} for agent in by_name for model in models]
    kwargs = {**options.agent_kwargs, **stated(reasoning_effort=options.effort)}
    version = kwargs.pop("version", None)
    variables = [draft.variable("agent", *pair) for pair in options.agent_env.items()]
    for agent in agents:
        agent |= stated(
            version=version,
            kwargs=agent.get("kwargs", {}) | kwargs,
            env=with_variables(agent.get("env", []), copy.deepcopy(variables)),
            baseUrl=options.base_url,
            protocol=protocol_of(options.api_format),
            **{KEY_NAME: options.key_name},
        )
    draft.spec["agents"] = agents


def _apply_verifier(draft: Draft, options: JobOptions) -> None:
    if options.unverified and options.separate:
        raise BadInput("Choose one of --disable-verification and --separate-verifier.")
    if options.separate or options.unverified:
        draft.set("verifier.mode", "separate" if options.separate else "none")
    elif options.unverified is False and draft.spec.get("verifier", {}).get("mode") == "none":
        del draft.spec["verifier"]["mode"]
    draft.set("verifier.allowSecretsInShared", options.shared_secrets or None)
    if variables := [draft.variable("verifier", *pair) for pair in options.verifier_env.items()]:
        draft.set("verifier.env", with_variables(draft.section("verifier").get("env", []), variables))
    if options.tests:
        if not options.tests.is_dir():
            raise BadInput(f"--tests: {options.tests} is not a directory.")
        draft.set("verifier.overlay", draft.uploaded(upload.of_directory(options.tests.resolve())))


def protocol_of(api_format: str | None) -> str | None:
    """Harbor's formats begin with our protocols' names: anthropic_messages, openai_responses."""
    protocol = api_format.partition("_")[0] if api_format else None
    if protocol not in (None, "anthropic", "openai"):
        raise BadInput(f"The API format {api_format} is not supported. Use anthropic or openai.")
    return protocol


def stated(**fields: object) -> Manifest:
    return {key: value for key, value in fields.items() if value}
