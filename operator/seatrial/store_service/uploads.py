"""Taking an upload in. It gets its name only once it is whole, checked and on disk."""

import hashlib
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from seatrial.store import layout
from seatrial.store.listing import DigestItem, listing_digest
from seatrial.trees.entries import Entry
from seatrial.trees.tar import from_tar
from seatrial.trees.writing import extract, publish, sync_tree

_UNFINISHED = ".unfinished-"


def receive(root: Path, digest: str, read: Callable[[int], bytes]) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError(f"{digest!r} is not a digest")
    uploads = root / layout.UPLOADS
    uploads.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=uploads) as scratch:
        draft = Path(scratch, "content")
        draft.mkdir()
        items: list[DigestItem] = []
        extract(_listed(from_tar(read), items), draft)
        if listing_digest(items) != digest:
            raise ValueError("the files changed while they were being uploaded, or did not all arrive: run it again")
        sync_tree(draft)
        publish(draft, uploads / digest)


def _listed(entries: Iterable[Entry], items: list[DigestItem]) -> Iterator[Entry]:
    """Passes each entry on, and lists it once it has been written."""
    for entry in entries:
        sha256 = hashlib.sha256()
        yield entry._replace(mtime=time.time(), content=_copied_to(sha256.update, entry.content))
        content = sha256.hexdigest() if entry.kind == "file" else entry.link
        items.append(DigestItem(entry.name, entry.kind, entry.mode & 0o777, content))


def _copied_to(write: Callable[[bytes], None], chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        write(chunk)
        yield chunk


def discard_unfinished(root: Path) -> None:
    for leftover in (root / layout.UPLOADS).glob(f"{_UNFINISHED}*"):
        shutil.rmtree(leftover, ignore_errors=True)
