"""Taking an upload in. It gets its name only once it is whole, checked and on disk."""

import ctypes
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO

from seatrial.store import archive, layout
from seatrial.store.listing import listing_digest

_UNFINISHED = ".unfinished-"


def receive(root: Path, digest: str, stream: IO[bytes]) -> None:
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise ValueError(f"{digest!r} is not a digest")
    uploads = root / layout.UPLOADS
    uploads.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=uploads) as scratch:
        unpacked = Path(scratch, "content")
        unpacked.mkdir()
        if listing_digest(archive.unpack(stream, unpacked, any_link=True)) != digest:
            raise ValueError("the files changed while they were being uploaded, or did not all arrive: run it again")
        _flush(unpacked)
        try:
            unpacked.rename(uploads / digest)
        except OSError:
            if not (uploads / digest).is_dir():  # otherwise someone else sent the same files first
                raise


def discard_unfinished(root: Path) -> None:
    for leftover in (root / layout.UPLOADS).glob(f"{_UNFINISHED}*"):
        shutil.rmtree(leftover, ignore_errors=True)


def _flush(directory: Path) -> None:
    """One syncfs for the volume, where an fsync for each of many small files would take minutes."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)
