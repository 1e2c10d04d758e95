"""Limits that a container can reach and yet live on: under cgroup v1, running out of memory kills one process."""

import re

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.container.shim import Shim, process_limit

# The container's own cgroup, under v2 and v1. It is read-only there.
_COUNTERS = (
    "cd /sys/fs/cgroup && cat memory.events memory/memory.oom_control 2>/dev/null; "
    "sed 's/^max/forks_refused/' pids.events pids/pids.events 2>/dev/null"
)


class CgroupEvents:
    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        self._counts = self._read()

    def exceeded_limit(self) -> TrialError | None:
        """A limit that was reached since the last look."""
        before, self._counts = self._counts, self._read()
        grown = {name for name, count in self._counts.items() if count > before.get(name, 0)}
        if b"oom_kill" in grown:
            return out_of_memory()
        return process_limit("the kernel refused a new process") if grown else None

    def _read(self) -> dict[bytes, int]:
        found = re.findall(rb"(?m)^(oom_kill|forks_refused) (\d{1,18})$", self._shim.query(_COUNTERS))
        return {name: int(count) for name, count in found}


def out_of_memory() -> TrialError:
    return TrialError(
        ErrorType.MEMORY_LIMIT_EXCEEDED,
        "the task container ran out of memory. Its limit is memory_mb times spec.resources.memoryLimitFactor",
    )
