"""What the suites share."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support.cluster import cluster_env

SEATRIAL = Path(sys.executable).with_name("seatrial")


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def median_seconds(work, times=3):
    return statistics.median(timed(work) for _ in range(times))


def run(*command, env=None):
    done = subprocess.run(command, env=cluster_env() | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
