"""The command line, run as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.cluster import PATIENCE, cluster_env
from tests.support.task_files import write_files

SEATRIAL = Path(sys.executable).with_name("seatrial")


def write_task(parent, entry):
    """`entry` is what `tests.support.tasks.task` returns."""
    return write_files(parent / entry["inline"]["name"], entry["inline"]["files"])


class Terminal:
    """One user's working directory and namespace."""

    def __init__(self, ns, directory):
        self.ns, self.directory = ns, directory

    def start(self, *args, **env):
        return subprocess.Popen(
            [SEATRIAL, "--namespace", self.ns.name, *map(str, args)],
            cwd=self.directory,
            env=cluster_env() | {"XDG_CACHE_HOME": str(self.directory / ".cache")} | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *args, status=0, **env):
        return self.finish(self.start(*args, **env), status)

    def finish(self, process, status=0):
        try:
            out, err = process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            out, err = process.communicate()
        assert process.returncode == status, f"{process.args}\n{out}\n{err}\n{self.ns.describe()}"
        return subprocess.CompletedProcess(process.args, status, out, err)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)


def read_until(stream, wanted):
    """Returns the lines up to the first that holds `wanted`."""
    lines = []
    for line in stream:
        lines.append(line)
        if wanted in line:
            return "".join(lines)
    raise AssertionError(f"the output ended without {wanted!r}:\n{''.join(lines)}")
