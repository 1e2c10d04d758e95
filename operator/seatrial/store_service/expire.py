"""Deletes one job's files: `python -m seatrial.store_service.expire jobs/NAME`."""

import shutil
import sys
from pathlib import Path

from seatrial.protocol import mounts
from seatrial.store import layout
from seatrial.store.files import split_path
from seatrial.trees.writing import remove

_EXPIRING = "expiring"


def expire(root: Path, job_directory: str) -> None:
    """The job leaves the jobs directory in one step, so that half of it is never read as all of it."""
    parts = split_path(job_directory)
    if len(parts) != 2 or parts[0] != layout.JOBS:
        raise ValueError(f"{job_directory!r} is not a job's directory")
    discarded = root / _EXPIRING / parts[1]
    discarded.parent.mkdir(exist_ok=True)
    remove(discarded)
    snapshots = root / layout.SOURCES / job_directory
    for directory in (root / job_directory, snapshots):
        if directory.exists():
            shutil.rmtree(directory.rename(discarded))


if __name__ == "__main__":
    expire(Path(mounts.STORE), sys.argv[1])
