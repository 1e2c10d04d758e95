"""Telling the node's and the store's faults from the task's own."""

import errno
import os
import subprocess
import time
from types import SimpleNamespace

import pytest

from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.container import cgroup, disk, transfer

MB = 1 << 20
GB = 1 << 30


def v2(kills=0, hits=0, peak=MB, limit=GB):
    events = f"memory.events:max 9\nmemory.events:oom {hits}\nmemory.events:oom_kill {kills}\n"
    return f"{events}memory.max:{limit}\nmemory.peak:{peak}\npids.events:max 0\n"


def v1(kills=0, hits=0, peak=MB, limit=GB):
    files = {"oom_control:oom_kill ": kills, "failcnt:": 0, "memsw.failcnt:": hits}
    files |= {"limit_in_bytes:": limit, "max_usage_in_bytes:": peak}
    return "".join(f"memory/memory.{name}{figure}\n" for name, figure in files.items())


@pytest.fixture
def node(monkeypatch):
    figures = {"oom_kill ": 0, "MemTotal:": 4 * GB >> 10, "MemAvailable:": 3 * GB >> 10}
    monkeypatch.setattr(cgroup, "_read_figure", lambda _, label: figures.get(label, 0))
    return figures


def watching(*answers):
    remaining = iter(answers)
    return cgroup.CgroupEvents(SimpleNamespace(query=lambda _: next(remaining).encode()))


def kind_of(look):
    try:
        found = look()
    except TrialError as error:
        return error.kind
    return found and found.kind


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    ("after", "node_kills", "expected"),
    [
        ({"hits": 5}, 1, None),
        ({"kills": 1, "hits": 1}, 1, ErrorType.MEMORY_LIMIT_EXCEEDED),
        ({"kills": 1}, 1, ErrorType.NODE_OUT_OF_MEMORY),
        ({"kills": 1}, 0, ErrorType.MEMORY_LIMIT_EXCEEDED),
        ({"kills": 1, "limit": 8 * GB, "peak": 3 * GB}, 1, ErrorType.MEMORY_LIMIT_EXCEEDED),
    ],
    ids=["no kill", "own limit", "node", "forged", "took the whole node"],
)
def test_who_killed_a_process(node, version, after, node_kills, expected):
    events = watching(version(), version(**after))
    node["oom_kill "] = node_kills
    assert kind_of(events.exceeded_limit) is expected


def test_a_peak_at_the_limit_serves_where_v1_counts_no_failures(node):
    events = watching(v1(), v1(kills=1, peak=GB))
    node["oom_kill "] = 1
    assert kind_of(events.exceeded_limit) is ErrorType.MEMORY_LIMIT_EXCEEDED


@pytest.mark.parametrize(("free", "expected"), [(100 * MB, ErrorType.NODE_OUT_OF_MEMORY), (GB, None)])
def test_a_dead_container_that_freed_far_less_than_its_limit_was_killed_by_the_node(node, free, expected):
    events = watching(v2())
    node.update({"oom_kill ": 1, "MemAvailable:": free >> 10})
    assert kind_of(events.ended_by_node) is expected


class LocalShell:
    def query(self, code, *arguments):
        return subprocess.run(["sh", "-c", code, "sh", *arguments], capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("written", "free", "expected"),
    [(MB, GB, None), (MB, 0, ErrorType.NODE_DISK), (30 * MB, 0, ErrorType.DISK_LIMIT_EXCEEDED)],
)
def test_who_filled_the_disk(tmp_path, monkeypatch, written, free, expected):
    status = SimpleNamespace(f_blocks=GB, f_frsize=1, f_bavail=GB, f_files=0)
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(**vars(status)))
    watched = disk.NodeDisk([tmp_path], 20 * MB)
    (tmp_path / "work").write_bytes(bytes(written))
    status.f_bavail = free
    assert kind_of(lambda: watched.check(LocalShell(), [str(tmp_path)])) is expected


def test_a_disk_that_fails_a_write_is_the_nodes(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    watched = disk.NodeDisk([tmp_path], MB)
    with monkeypatch.context() as patched:
        patched.setattr(os, "open", fail)
        assert kind_of(lambda: watched.check(None, [])) is ErrorType.NODE_DISK


@pytest.mark.parametrize(
    ("slow", "expected"), [("store", ErrorType.STORE_STALLED), ("container", ErrorType.OUTPUT_LIMIT_EXCEEDED)]
)
def test_who_used_up_a_transfers_time(monkeypatch, slow, expected):
    monkeypatch.setattr(transfer, "TRANSFER_SEC", 0.2)
    shim = SimpleNamespace(waited_sec=0)

    def copy():
        began = time.monotonic()
        with transfer.transfer_limit("copying", [shim]):
            while True:
                time.sleep(0.01)
                shim.waited_sec = time.monotonic() - began if slow == "container" else 0

    assert kind_of(copy) is expected
