"""Tells a node's disk that is full or failing from a task that has passed its own cap."""

import errno
import os
import time
from contextlib import suppress
from pathlib import Path

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.container.shim import Shim

FAILING = (errno.EIO, errno.EROFS, errno.EUCLEAN)
_FULL_BYTES = 128 << 10
# Given up once the disk is full, so that the container can still be asked what it holds.
_RESERVE_BYTES = 64 << 10
# For each path after $1, the 512-byte blocks of files changed since the time $1, and of deleted files still open.
_MEASURE = """since=$1; shift; for path; do
{ find "$path" -xdev -exec stat -c '%Z %b 1' {} +; stat -Lc '0 %b %h' /proc/[0-9]*/fd/*; } 2>/dev/null |
awk -v since="$since" '$1 >= since || !$3 { sum += $2 } END { printf "%.0f\\n", sum }'; done"""


class NodeDisk:
    """The kubelet enforces a cap by eviction, so a write fails only when the disk itself does."""

    def __init__(self, volumes: list[Path], cap_bytes: int) -> None:
        """The first of `volumes` is one that the task cannot write to."""
        self._volumes, self._cap_bytes = volumes, cap_bytes
        self._since = int(time.time())
        # Our own root is on the disk that holds the task containers' too.
        self._free_at_start = {path: os.statvfs(path) for path in (*volumes, Path("/"))}
        self._reserve = volumes[0] / "reserve"
        self._fault: TrialError | None = None
        with suppress(OSError):
            self._reserve.write_bytes(bytes(_RESERVE_BYTES))

    def check(self, main: Shim | None, paths: list[str]) -> None:
        """Raises if a disk is full or failing. `paths` are those in the main container that have a cap."""
        self._fault = self._fault or self._find_failure() or self._find_full(main, paths)
        if self._fault:
            raise self._fault

    def _find_failure(self) -> TrialError | None:
        for volume in self._volumes:
            try:
                with open(os.open(volume, os.O_TMPFILE | os.O_WRONLY), "wb") as probe:
                    probe.write(b"\n")
            except OSError as error:
                if error.errno in FAILING:
                    return TrialError(ErrorType.NODE_DISK, f"the node's disk is failing under {volume}: {error}")
        return None

    def _find_full(self, main: Shim | None, paths: list[str]) -> TrialError | None:
        for path, before in self._free_at_start.items():
            now = os.statvfs(path)
            if (now.f_blocks and _free_bytes(now) < _FULL_BYTES) or (now.f_files and not now.f_favail):
                self._reserve.unlink(missing_ok=True)
                lost_bytes = _free_bytes(before) - _free_bytes(now)
                if main and lost_bytes > self._cap_bytes and self._passed_cap(main, paths):
                    message = f"the task passed its cap of {self._cap_bytes >> 20} MiB, and filled the node's disk"
                    return TrialError(ErrorType.DISK_LIMIT_EXCEEDED, message)
                return TrialError(
                    ErrorType.NODE_DISK, f"the node's disk under {path} is full, with the task in its cap"
                )
        return None

    def _passed_cap(self, main: Shim, paths: list[str]) -> bool:
        """Also if the task keeps itself from being measured."""
        try:
            return max(map(int, main.query(_MEASURE, str(self._since), *paths).split())) * 512 > self._cap_bytes
        except (TrialError, OSError, ValueError):
            return True


def _free_bytes(status: os.statvfs_result) -> int:
    return status.f_bavail * status.f_frsize
