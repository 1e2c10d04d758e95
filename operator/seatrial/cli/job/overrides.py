"""What the flags do to a draft. They win over files."""

import copy

from seatrial.cli.job.credentials import KEY_NAME
from seatrial.cli.job.draft import Draft, Fields, with_variables
from seatrial.cli.job.flags import FIELDS, Flags, typed_value
from seatrial.cli.output import BadInput
from seatrial.client import upload


def names_tasks(flags: Flags) -> bool:
    return bool(flags["paths"] or flags["datasets"] or flags["git_url"])


def apply_flags(draft: Draft, flags: Flags) -> None:
    """`flags` may lack those of the agent."""
    _apply_tasks(draft, flags)
    for parameter, field in FIELDS.items():
        value = flags.get(parameter)
        if isinstance(value, tuple):
            earlier = draft.spec.get("extraHosts", {}).get(field.removeprefix("extraHosts."), [])
            value = [*earlier, *value] if value else None
        draft.set(field, value)
    if "agent" in flags:
        _apply_agents(draft, flags)
        draft.add_instruction(flags["instructions"], flags["instruction_files"])
        draft.set("forceBuild", flags["force_build"])
    _apply_verifier(draft, flags)
    if offered := [draft.variable("task", *pair) for pair in flags["variables"].items()]:
        draft.set("variables", with_variables(draft.spec.get("variables", []), offered))


def _apply_tasks(draft: Draft, flags: Flags) -> None:
    include, exclude, limit = list(flags["include"]), list(flags["exclude"]), flags["limit"]
    filters = stated(include=include, exclude=exclude, limit=limit)
    if flags["git_ref"] and not flags["git_url"]:
        raise BadInput("--task-git-commit needs --task-git-url.")
    if flags["registry"] and not flags["datasets"]:
        raise BadInput("--registry-url needs --dataset.")
    if not names_tasks(flags):
        if not draft.spec.get("tasks"):
            raise BadInput("Name the tasks with -p DIR, -d DATASET or -c FILE. Try: seatrial run -d hello-world")
        draft.spec["tasks"] = [source | filters for source in draft.spec["tasks"]]
        return
    if flags["git_url"]:
        paths = [path.as_posix() for path in flags["paths"]] or [""]
        sources = [{"git": stated(url=flags["git_url"], ref=flags["git_ref"], path=path), **filters} for path in paths]
    else:
        sources = [draft.local_source(path, include, exclude, limit) for path in flags["paths"]]
    datasets = [stated(dataset=name, registry=flags["registry"]) | filters for name in flags["datasets"]]
    draft.spec["tasks"] = sources + datasets


def _apply_agents(draft: Draft, flags: Flags) -> None:
    agents: list[Fields] = [{"name": flags["agent"]}] if flags["agent"] else draft.spec.get("agents", [])
    agents = agents or [{"name": "oracle"}]
    if flags["models"]:
        by_name = {agent["name"]: agent for agent in agents}.values()
        models = dict.fromkeys(flags["models"])
        agents = [copy.deepcopy(agent) | {"model": model} for agent in by_name for model in models]
    options = {name: typed_value(text) for name, text in flags["agent_kwargs"].items()}
    options |= stated(reasoning_effort=flags["effort"])
    variables = [draft.variable("agent", *pair) for pair in flags["agent_env"].items()]
    for agent in agents:
        # A version is text: as a number, 2.10 would become 2.1.
        agent |= stated(version=flags["agent_kwargs"].get("version", "").strip("\"'"))
        agent |= stated(
            kwargs=agent.get("kwargs", {}) | {name: value for name, value in options.items() if name != "version"},
            env=with_variables(agent.get("env", []), variables),
            baseUrl=flags["base_url"],
            protocol=protocol_of(flags["api_format"]),
            **{KEY_NAME: flags["key_name"]},
        )
    draft.spec["agents"] = agents


def _apply_verifier(draft: Draft, flags: Flags) -> None:
    if flags.get("unverified") and flags.get("separate"):
        raise BadInput("Choose one of --disable-verification and --separate-verifier.")
    if flags.get("separate") or flags.get("unverified"):
        draft.set("verifier.mode", "separate" if flags["separate"] else "none")
    elif flags.get("unverified") is False and draft.spec.get("verifier", {}).get("mode") == "none":
        del draft.spec["verifier"]["mode"]
    draft.set("verifier.allowSecretsInShared", flags.get("shared_secrets") or None)
    if variables := [draft.variable("verifier", *pair) for pair in flags["verifier_env"].items()]:
        draft.set("verifier.env", with_variables(draft.section("verifier").get("env", []), variables))
    if flags["tests"]:
        if not flags["tests"].is_dir():
            raise BadInput(f"--tests: {flags['tests']} is not a directory.")
        draft.set("verifier.overlay", draft.uploaded(upload.of_directory(flags["tests"].resolve())))


def protocol_of(api_format: str | None) -> str | None:
    """Harbor's formats begin with our protocols' names: anthropic_messages, openai_responses."""
    protocol = api_format.partition("_")[0] if api_format else None
    if protocol not in (None, "anthropic", "openai"):
        raise BadInput(f"The API format {api_format} is not supported. Use anthropic or openai.")
    return protocol


def stated(**fields: object) -> Fields:
    return {key: value for key, value in fields.items() if value}
