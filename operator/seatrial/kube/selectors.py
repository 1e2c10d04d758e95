"""Label selectors, read as the API server reads them."""

from collections.abc import Mapping
from typing import Any


def selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(term, labels) for term in selector.get("matchExpressions", ())
    )


def _holds(term: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    matches = labels.get(term["key"]) in term["values"] if term.get("values") else term["key"] in labels
    return matches if term["operator"] in ("In", "Exists") else not matches
