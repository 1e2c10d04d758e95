"""What users of the command line wait for: help, the job's creation, upload, pull and lint."""

import os
import tempfile
from pathlib import Path

from bench.timing import median_seconds, timed
from tests.support.cli import Terminal, read_until, write_task
from tests.support.cluster import Namespace
from tests.support.task_files import write_files
from tests.support.tasks import task

MIB = 1 << 20


def measure():
    with tempfile.TemporaryDirectory() as scratch, Namespace("bench") as ns:
        seatrial = Terminal(ns, Path(scratch))
        yield "`--help`", f"{median_seconds(lambda: seatrial('--help'), 5):.2f} s"
        yield from _small(seatrial)
        yield from _transfers(seatrial, "1 GiB in one file", _one_large_file)
        yield from _transfers(seatrial, "50,000 files", _many_files)
        for number in range(5000):
            write_task(seatrial.directory / "suite", task(f"task-{number}"))
        yield "`lint`, 5,000 tasks", f"{timed(lambda: seatrial('lint', 'suite')):.1f} s"


def _small(seatrial):
    write_task(seatrial.directory, task("small"))
    yield "`lint`, one task", f"{median_seconds(lambda: seatrial('lint', 'small')):.2f} s"
    first = timed(lambda: seatrial("run", "-p", "small", "--job-name", "small"))
    yield "`run`, one new task in a new namespace", f"{first:.1f} s"
    waits = sorted(_until_created(seatrial, "small") for _ in range(3))
    yield "`run` until its EvalJob exists", f"{waits[1]:.2f} s"
    yield "`status` of a job", f"{median_seconds(lambda: seatrial('status', 'small')):.2f} s"
    yield "`pull`, one trial", f"{median_seconds(lambda: seatrial('pull', 'small')):.2f} s"


def _until_created(seatrial, path):
    running = seatrial.start("run", "-p", path)
    seconds = timed(lambda: read_until(running.stderr, "Created"))
    seatrial.finish(running)
    return seconds


def _transfers(seatrial, what, fill):
    """The task lacks an instruction, so that no trial runs. Its files are then put among its results to be pulled."""
    name = fill.__name__.strip("_").replace("_", "-")
    fill(write_task(seatrial.directory, task(name, files={"instruction.md": None})) / "tests/data")
    seconds = timed(lambda: seatrial("run", "-p", name, "--job-name", name, "--detach"))
    yield f"`run --detach`, hashing and uploading {what}", f"{seconds:.1f} s"
    job = seatrial.ns.finished(name)
    seatrial("run", "-p", name, "--job-name", name, status=1)
    seconds = timed(lambda: seatrial("run", "-p", name, "--job-name", name, status=1))
    yield f"`run` again, with the same {what}", f"{seconds:.1f} s"
    store, [trial] = seatrial.ns.store(), seatrial.ns.trials(name)
    os.renames(store / "uploads" / job["spec"]["tasks"][0]["upload"]["digest"], seatrial.ns.stored(trial) / "artifacts")
    yield f"`pull`, {what}", f"{timed(lambda: seatrial('pull', name)):.1f} s"


def _one_large_file(path):
    block = os.urandom(MIB)
    with path.open("wb") as file:
        file.writelines(block for _ in range(1024))


def _many_files(path):
    write_files(path, {f"{number % 100}/{number}": os.urandom(200) for number in range(50_000)})
