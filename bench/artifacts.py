"""Large artifacts on their way to a separate verifier, the runner's memory meanwhile, and many real pods at once."""

import json
import statistics
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cluster import Namespace
from tests.support.referee import refereed
from tests.support.tasks import SEPARATE, task

PODS = 100
ARTIFACTS = {
    "one small file": ("echo >file", "[ -e /out/file ]"),
    "1 GiB": ("yes | head -c 1G >file", '[ "$(stat -c %s /out/file)" = 1073741824 ]'),
    "50,000 files": ("seq 50000 | split -l 1 -a 4", '[ "$(ls /out | wc -l)" = 50000 ]'),
}


def runner_peaks_mib(ns):
    """Each running runner's peak resident memory. The local node's processes are this machine's too."""
    peaks = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            is_runner = b"\0seatrial.runner\0" in (process / "cmdline").read_bytes()
            if is_runner and f"/{ns.name}/" in (process / "mountinfo").read_text():
                peaks.append(int((process / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024)
    return peaks


@contextmanager
def watched_memory(ns):
    peaks, done = [], threading.Event()

    def watch():
        while not done.wait(0.1):
            peaks.extend(runner_peaks_mib(ns))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def artifact(name, making, check):
    toml = f'artifacts = ["/out"]\n{SEPARATE}'
    with Namespace("bench") as ns, watched_memory(ns) as peaks:
        ns.run_job("artifact", tasks=[task("large", toml=toml, solve=f"mkdir /out; cd /out; {making}", check=check)])
        (trial,) = ns.trials("artifact")
        assert trial["status"].get("rewards") == {"reward": 1}, trial["status"]
        timings = json.loads((ns.stored(trial) / "result.json").read_text())["seatrial"]["record"]["steps"][0][
            "timings"
        ]
    seconds = timings["verifier"][1] - timings["agent_execution"][1]
    return (
        f"Artifact of {name}, from the agent's end to the reward",
        f"{seconds:.1f} s, runner at most {max(peaks):.0f} MiB",
    )


def many_pods():
    with Namespace("bench") as ns, refereed() as referee:
        began = time.perf_counter()
        ns.apply_job("many", tasks=[task("held", solve=referee.hold("all"))], attempts=PODS, parallelism=PODS)
        referee.reached("all", PODS, explain=ns.describe)
        seconds, peaks = time.perf_counter() - began, runner_peaks_mib(ns)
        referee.release()
        scored = ns.finished("many")["status"]["trials"]["scored"]
    yield f"{PODS} real trial pods at once", f"all running after {seconds:.0f} s, {scored} scored"
    yield "Runner's peak memory among them", f"median {statistics.median(peaks):.0f} MiB, most {max(peaks):.0f} MiB"


def measure():
    for name, (making, check) in ARTIFACTS.items():
        yield artifact(name, making, check)
    yield from many_pods()
