"""Catches a process that the agent left running, and that writes the reward of tests in the same container.

The kernel does not say who wrote a file. So such a process is given the chance at times when no test can be writing.
"""

import shlex
import time

from seatrial.protocol import mounts
from seatrial.protocol.errors import ErrorType, TrialError
from seatrial.runner.container import processes
from seatrial.runner.container.logs import LogVolume
from seatrial.runner.container.task_container import TaskContainer
from seatrial.runner.trial import rewards

# Long enough to see a loop that sleeps for a second.
_WATCH_SEC = 1.2
_DECOY_TIMEOUT_SEC = 60
_ZEROS = {"reward.json": b'{"reward": 0}\n', "reward.txt": b"0\n"}


class TamperWatch:
    """It costs time only if the agent left a process."""

    def __init__(self, main: TaskContainer, logs: LogVolume, preexisting: set[processes.Identity]) -> None:
        self._main, self._logs, self._preexisting = main, logs, preexisting
        self._left = [each for each in processes.task_processes(main.shim) if each.identity not in preexisting]

    @property
    def has_suspects(self) -> bool:
        return bool(self._left)

    def refuse_early_reward(self) -> None:
        for name in rewards.FILES:
            if self._logs.exists("verifier", name):
                raise _tampering(name, "before the tests began")

    def hold_decoy_round(self, script: str, log: str) -> None:
        """Replaces the test script with one that only waits, runs it as the tests are run, and gives a 0."""
        sleep = shlex.join([f"{self._main.shim.inside}/busybox", "sleep", str(_WATCH_SEC)])
        self._main.write_file(script, f"#!/bin/bash\necho Running the tests\n{sleep}\nexit\n".encode(), mode=0o755)
        self._main.run(self._main.script(script), log=log, timeout=_DECOY_TIMEOUT_SEC)
        self.refuse_early_reward()
        self._offer_zero("in a decoy round of the tests")

    def watch_after_tests(self) -> None:
        """Call it once the reward is read. A write proves nothing while a process of the tests' own lives."""
        if not self._left or self._tests_left_a_process():
            return
        present = [name for name in rewards.FILES if self._logs.exists("verifier", name)]
        written = {name: self._logs.read("verifier", name, rewards.MAX_BYTES + 1) for name in present}
        self._offer_zero("after the tests had ended")
        for name, content in written.items():
            self._logs.write("verifier", name, content or b"")

    def _tests_left_a_process(self) -> bool:
        sessions = {each.session for each in self._left}
        # Twice, as a process that forks and ends can slip through one listing.
        running = [each for _ in range(2) for each in processes.task_processes(self._main.shim)]
        return any(each.identity not in self._preexisting and each.session not in sessions for each in running)

    def _offer_zero(self, when: str) -> None:
        for name, zero in _ZEROS.items():
            try:
                self._logs.write("verifier", name, zero)
            except TrialError:
                if self._logs.read("verifier", name, 1):  # another process made it first
                    raise _tampering(name, when) from None
                raise
        deadline = time.monotonic() + _WATCH_SEC
        while time.monotonic() < deadline:
            time.sleep(0.05)
            for name, zero in _ZEROS.items():
                if self._logs.read("verifier", name, 64) != zero and self._logs.exists("verifier", name):
                    raise _tampering(name, when)
        for name in _ZEROS:
            self._logs.discard("verifier", name)


def _tampering(name: str, when: str) -> TrialError:
    message = f"a process that the agent left running wrote {mounts.LOGS}/verifier/{name} {when}"
    return TrialError(ErrorType.REWARD_TAMPERING, message)
