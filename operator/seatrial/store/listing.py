"""The digest that names an upload. The sender and the store each work it out."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple

from seatrial.store.files import Kind


class Item(NamedTuple):
    name: str
    kind: Kind
    mode: int
    content: str  # a file's SHA-256, or a link's target


def listing_digest(items: Iterable[Item]) -> str:
    return hashlib.sha256(json.dumps(sorted(items)).encode()).hexdigest()
