"""A trial's directory in the store. A file of ours appears whole or not at all, and result.json comes last."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial.harbor.trial_writer import RESULT, stamp
from seatrial.protocol import wire
from seatrial.protocol.errors import ErrorType, TrialError, storing
from seatrial.protocol.run_record import RunRecord
from seatrial.runner import clock
from seatrial.store.layout import PROGRESS, STATE
from seatrial.trees.writing import remove, sync_tree, write_atomically

RETRIES = "retries"
_RUN = f"{STATE}/run.json"
AGENT_BEGAN = f"{STATE}/agent-began.json"
INTERRUPTED = f"{STATE}/interrupted.json"


class TrialDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root

    def step(self, name: str | None) -> Path:
        return self.root / "steps" / name if name else self.root

    def originals(self, step: str | None) -> Path:
        """What undoes the redaction of a step's artifacts."""
        return self.root / STATE / "originals" / (step or "")

    def read(self, name: str) -> Any:
        with storing():
            try:
                return json.loads((self.root / name).read_bytes())
            except FileNotFoundError:
                return None

    def write(self, name: str, content: Any, *, durable: bool = False) -> None:
        write_whole(self.root / name, wire.encode(content, indent=2).encode() + b"\n", durable=durable)

    def note(self, text: str) -> None:
        """A line for trial.log, and for whoever follows the pod's log."""
        print(text, flush=True)
        with storing(), (self.root / "trial.log").open("a", encoding="utf-8") as log:
            log.write(f"{stamp(time.time())} {text}\n")

    def started_run(self) -> int | None:
        run: int | None = self.read(_RUN)
        return run

    def begin(self, run: int) -> None:
        """Sets earlier runs' files aside, and leaves the mark that keeps this run from being made twice."""
        earlier = self.started_run()
        if earlier is not None and earlier >= run:
            raise TrialError(
                ErrorType.POD_LOST, "an earlier pod began this run, and was lost before it stored a result"
            )
        with storing():
            # The result goes first, so that it never stands beside only a part of its files.
            left = sorted(set(os.listdir(self.root)) - {RETRIES}, key=lambda name: (name != RESULT, name == STATE))
            if left:
                kept = self.root / RETRIES / str(earlier or 0)
                kept.mkdir(parents=True, exist_ok=True)
                for name in left:
                    remove(kept / name)
                    (self.root / name).rename(kept / name)
        self.write(_RUN, run, durable=True)

    def confirm(self, run: int) -> None:
        if self.started_run() != run:
            print("A later run has taken this trial over.", flush=True)
            raise clock.Terminated

    def earlier_runs(self) -> list[int]:
        retries = self.root / RETRIES
        with storing():
            return sorted(int(name) for name in os.listdir(retries)) if retries.is_dir() else []

    def stored_record(self) -> RunRecord | None:
        """That of the run which gave the result."""
        result = self.read(RESULT)
        return wire.convert(RunRecord, result["seatrial"]["record"]) if result else None

    def record(self, name: str) -> RunRecord | None:
        found = self.read(name)
        return wire.convert(RunRecord, found) if found else None

    def write_progress(self, record: RunRecord) -> None:
        """Leaves the record for a verifier pod. A crash of the node must not leave it with half the artifacts."""
        clock.refuse_if_terminated()
        self.confirm(record.run)
        with storing():
            sync_tree(self.step(record.steps[-1].name) / "artifacts")
            sync_tree(self.originals(record.steps[-1].name))
        self.write(PROGRESS, record, durable=True)

    def verdict(self, step: int) -> RunRecord | None:
        name = f"verdict-{step}.json"
        # Listing makes a network file system look again, where opening would answer from its cache.
        with storing():
            return self.record(f"{STATE}/{name}") if name in os.listdir(self.root / STATE) else None

    def write_verdict(self, step: int, record: RunRecord) -> None:
        clock.refuse_if_terminated()
        self.confirm(record.run)
        self.write(f"{STATE}/verdict-{step}.json", record, durable=True)


def write_whole(path: Path, content: bytes | Iterator[bytes], *, durable: bool = False) -> None:
    with storing():
        write_atomically(path, content, durable=durable)
