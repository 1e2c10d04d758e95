"""The digest that names an upload. The sender and the store each work it out."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from seatrial.trees.entries import Kind


class DigestItem(NamedTuple):
    name: str
    kind: Kind
    mode: int
    content: str  # a file's SHA-256, or a link's target


def listing_digest(items: Iterable[DigestItem]) -> str:
    return hashlib.sha256(json.dumps(sorted(items)).encode()).hexdigest()
