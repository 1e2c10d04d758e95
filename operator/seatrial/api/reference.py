"""Prints docs/api.md from the models."""

from collections.abc import Iterator

from seatrial.api.crds import Schema, structural_schema
from seatrial.api.evaljob import EvalJobSpec
from seatrial.api.status import EvalJobStatus
from seatrial.api.trial import TrialSpec, TrialStatus
from seatrial.protocol import names

_PARTS = {
    "EvalJob spec": EvalJobSpec,
    "EvalJob status": EvalJobStatus,
    "Trial spec": TrialSpec,
    "Trial status": TrialStatus,
}


def page() -> str:
    lines = [
        "# API reference",
        "",
        f"`{names.API_VERSION}`. Generated from the models by `make generate`; `kubectl explain evaljob` says the same.",
        "[Operations](operations.md) lists the reasons and error types.",
    ]
    for title, model in _PARTS.items():
        lines += ["", f"## {title}", "", "| Field | Type | Default | Meaning |", "|---|---|---|---|"]
        lines += _rows(structural_schema(model, defaults=model is EvalJobSpec), "", {})
    return "\n".join(lines) + "\n"


def _rows(schema: Schema, prefix: str, described: dict[str, str]) -> Iterator[str]:
    for name, field in schema["properties"].items():
        inner = field.get("items", field)
        inner = inner.get("additionalProperties", inner)
        path = prefix + name + ("[]" if "items" in field else "")
        default = "required" if name in schema.get("required", []) else str(field.get("default", "")).lower()
        meaning = field["description"]
        first = described.setdefault(str(inner["properties"]), path) if "properties" in inner else None
        if first not in (None, path):
            meaning += f" Its fields are those of `{first}`."
        yield f"| `{path}` | {_type(field)} | {default} | {meaning} |"
        if first == path:
            yield from _rows(inner, path + (".*." if "additionalProperties" in field else "."), described)


def _type(field: Schema) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    return str(field["type"])


if __name__ == "__main__":
    print(page(), end="")
