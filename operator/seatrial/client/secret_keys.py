"""Names an edited job's secret values, so that a trial's identity changes exactly when one of its values does.

The identity covers the key that a value has in the job's Secret, so a new value gets a new key. Nothing in the spec is
derived from the value, and trials that are under way keep the old one.
"""

import copy
from collections.abc import Mapping
from itertools import chain, count
from typing import Any

from seatrial.client.drafting.draft import file_sources, variable_lists
from seatrial.kube.resources import Manifest
from seatrial.protocol import templates


def rekeyed(
    spec: Manifest, values: Mapping[str, str], earlier: Manifest, stored: Mapping[str, str], secret: str
) -> tuple[Manifest, dict[str, str]]:
    """The spec and the values to store. `earlier` is the job's spec now, and `stored` is what its Secret holds."""
    spec = copy.deepcopy(spec)

    def own_key(variable: Manifest) -> str:
        reference = variable.get("valueFrom", {}).get("secretKeyRef", {})
        return str(reference["key"]) if reference.get("name") == secret else ""

    # The rest have no bearing on a score, and are replaced in place: models' keys and git's login.
    in_identity = {own_key(variable) for variables in variable_lists(spec).values() for variable in variables}
    in_identity |= {source.get("registrySecret", {}).get("key") for source in file_sources(spec)}
    to_store = {key: value for key, value in values.items() if key not in in_identity}

    def rekey(reference: Manifest) -> None:
        if reference.get("name") == secret and (key := reference["key"]) in values:
            candidates = chain([key], (f"{key}.{number}" for number in count(2)))
            reference["key"] = next(each for each in candidates if stored.get(each, values[key]) == values[key])
            to_store[reference["key"]] = values[key]

    for agent in spec.get("agents", []):
        _keep_plain_options(
            agent, earlier, {each["name"]: values.get(own_key(each)) for each in agent.get("substitutions", [])}
        )
    before = variable_lists(earlier)
    for place, variables in variable_lists(spec).items():
        known = {(each["name"], each.get("value", stored.get(own_key(each)))): each for each in before.get(place, [])}
        for number, variable in enumerate(variables):
            value = variable.get("value", values.get(own_key(variable)))
            if value is not None and (variable["name"], value) in known:
                # It stays as it is written, even if we would write it otherwise today.
                variables[number] = known[variable["name"], value]
            else:
                rekey(variable.get("valueFrom", {}).get("secretKeyRef", {}))
    for source in file_sources(spec):
        rekey(source.get("registrySecret", {}))
    return spec, to_store


def _keep_plain_options(agent: Manifest, earlier: Manifest, values: Mapping[str, str | None]) -> None:
    """A job that has had these very credentials written in its spec keeps them there, and so keeps its trials."""
    known = {name: value for name, value in values.items() if value is not None}
    plain: dict[str, Any] = {
        field: templates.substitute(agent[field], known) for field in ("command", "args", "kwargs") if field in agent
    }
    same = {key: agent.get(key) for key in ("name", "model")} | plain | {"substitutions": None}
    if known and any(all(each.get(key) == value for key, value in same.items()) for each in earlier.get("agents", [])):
        agent |= plain
        del agent["substitutions"]
