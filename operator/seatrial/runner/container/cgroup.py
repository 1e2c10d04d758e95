"""What a container's cgroup says of the limits that it reached, and of whether its node killed a process."""

import re
from contextlib import suppress
from pathlib import Path

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.container.shim import Shim, process_limit

# The container's own cgroup, under v2 and v1. It is read-only there.
_READ_CGROUP = (
    "cd /sys/fs/cgroup && grep -sH '' memory.events memory.max memory.peak pids.events pids/pids.events "
    "memory/memory.oom_control memory/memory.*failcnt memory/memory.limit_in_bytes memory/memory.max_usage_in_bytes"
)
_FIGURE = re.compile(r"(?m)^(?:\w+/)?([\w.]+):(\w*) ?(?<!\w)(\d{1,19})$")
_KILLS = ("memory.events:oom_kill", "memory.oom_control:oom_kill")
# Under v1, a container whose swap is limited too counts only in the last.
_OWN_LIMIT_HITS = ("memory.events:oom", "memory.failcnt:", "memory.memsw.failcnt:")
_LIMIT = ("memory.max:", "memory.limit_in_bytes:")
_V1_PEAK = "memory.max_usage_in_bytes:"
_PEAK = ("memory.peak:", _V1_PEAK)
_REFUSED_FORKS = ("pids.events:max",)
_OWN_CGROUP_V1 = "/sys/fs/cgroup/memory"


class CgroupEvents:
    def __init__(self, shim: Shim) -> None:
        self._shim = shim
        self._node_kills = _count_node_kills()
        self._figures = self._read()

    def exceeded_limit(self) -> TrialError | None:
        """A limit of its own that was reached since the last look. Raises if it was the node that ran out."""
        node_kills = _count_node_kills()
        before, self._figures = self._figures, self._read()
        # Root in the container can forge its answer, but not the node's count.
        node_killed, self._node_kills = node_kills > self._node_kills, node_kills

        def rose(names: tuple[str, ...]) -> bool:
            return any(self._figures.get(name, 0) > before.get(name, 0) for name in names)

        if rose(_KILLS):
            if node_killed and not rose(_OWN_LIMIT_HITS) and not self._peak_explains_kill():
                raise _node_out_of_memory()
            return out_of_memory()
        return process_limit("the kernel refused a new process") if rose(_REFUSED_FORKS) else None

    def ended_by_node(self) -> TrialError | None:
        """For a container that has just ended, and taken its cgroup along.

        Had it reached its own limit, about that much would now be free, and no cgroup above it would allow less.
        """
        if _count_node_kills() == self._node_kills:
            return None
        limit = self._figure(_LIMIT)
        is_short = _read_figure("/proc/meminfo", "MemAvailable:") << 10 < min(limit, _node_bytes()) / 2
        ours = _read_figure(f"{_OWN_CGROUP_V1}/memory.limit_in_bytes", "")
        above_us = _read_figure(f"{_OWN_CGROUP_V1}/memory.stat", "hierarchical_memory_limit")
        return _node_out_of_memory() if is_short or above_us < min(limit, ours) else None

    def _peak_explains_kill(self) -> bool:
        # Some kernels do not count the failures of a v1 cgroup whose swap is limited.
        uncounted = _V1_PEAK in self._figures and not self._figure(_OWN_LIMIT_HITS)
        peak = self._figure(_PEAK)
        # Where the limit is more than the node has, taking the node's memory must not earn another try.
        took_the_node = self._figure(_LIMIT) > _node_bytes() and peak > _node_bytes() / 2
        return took_the_node or (uncounted and peak >= self._figure(_LIMIT))

    def _figure(self, names: tuple[str, ...]) -> int:
        return sum(self._figures.get(name, 0) for name in names)

    def _read(self) -> dict[str, int]:
        found = _FIGURE.findall(self._shim.query(_READ_CGROUP).decode(errors="replace"))
        return {f"{file}:{name}": int(figure) for file, name, figure in found}


def out_of_memory() -> TrialError:
    return TrialError(
        ErrorType.MEMORY_LIMIT_EXCEEDED,
        "a process was killed at the container's memory limit, which is memory_mb times "
        "spec.resources.memoryLimitFactor, or else spec.limits.memoryMb",
    )


def _node_out_of_memory() -> TrialError:
    return TrialError(
        ErrorType.NODE_OUT_OF_MEMORY,
        "the node ran out of memory, and killed a process of a task container that was within its own limit. "
        "Lower spec.parallelism, or have the task request more with memory_mb",
    )


def _count_node_kills() -> int:
    return _read_figure("/proc/vmstat", "oom_kill ")


def _node_bytes() -> int:
    return _read_figure("/proc/meminfo", "MemTotal:") << 10


def _read_figure(path: str, label: str) -> int:
    """As the runner's own container sees it. It is 0 where the kernel has no such figure."""
    with suppress(OSError):
        if found := re.search(rf"(?m)^{label}\s*(\d+)", Path(path).read_text()):
            return int(found[1])
    return 0
