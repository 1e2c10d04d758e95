import signal
from types import SimpleNamespace

import pytest

from seatrial.runner.container.processes import Process, foreground, list_processes

HUP, TERM = 1 << (signal.SIGHUP - 1), 1 << (signal.SIGTERM - 1)


@pytest.mark.parametrize(
    ("parent", "child", "session", "ignored", "is_killed"),
    [
        ("bash", "python", 10, 0, True),
        ("bash", "python", 10, HUP | TERM, True),
        ("bash", "python", 10, HUP, False),
        ("bash", "bash", 11, 0, False),
        ("claude", "bash", 11, 0, True),
        ("python", "nginx", 11, 0, False),
    ],
)
def test_a_child_and_its_children_are_killed_unless_it_was_detached(parent, child, session, ignored, is_killed):
    orphan = Process(13, "server", 1, 10, 0, 0)
    tree = [
        Process(10, parent, 5, 10, 0, 0),
        Process(11, child, 10, session, 0, ignored),
        Process(12, "sleep", 11, session, 0, ignored),
    ]
    assert foreground([*tree, orphan], 10) == ({10, 11, 12} if is_killed else {10})


def test_a_process_cannot_hide_behind_its_name():
    rest = b" 1 7 7 0 -1" + b" 0" * 11 + b" 1 0 99" + b" 0" * 30 + b"\n"
    shim = SimpleNamespace(query=lambda _: b"7 (a) Z 1\n8 (b) S" + rest + b"9 (ended) Z" + rest)
    assert list_processes(shim) == [Process(7, "a) Z 1\n8 (b", 1, 7, 99, 0)]
