"""Looks over a pod's task containers after each phase, for what befell them meanwhile."""

from collections.abc import Callable

from seatrial.protocol import names
from seatrial.protocol.errors import Blame, ErrorType, TrialError
from seatrial.runner.container.cgroup import CgroupEvents
from seatrial.runner.container.services import Services
from seatrial.runner.container.shim import FROZEN_SEC, frozen


class ContainerMonitor:
    def __init__(self, services: Services, add_event: Callable[[str], None]) -> None:
        self._services, self._add_event = services, add_event
        self._cgroups = {name: CgroupEvents(container.shim) for name, container in services.containers.items()}
        self.main_cgroup = self._cgroups[names.MAIN_SERVICE]

    def look(self, phase: str, *, timed_out: bool) -> TrialError | None:
        """Returns a limit that main has reached since the last look. Raises what the cluster did to any container."""
        limit = self.main_cgroup.exceeded_limit()
        if limit:
            self._add_event(f"During {phase}, {limit.message}")
        # A container that is struggling at a limit of its own can fall silent too.
        if (silence := self._services.main.shim.take_longest_silence()) > FROZEN_SEC and not limit:
            if timed_out:
                raise frozen(silence)
            self._add_event(f"During {phase}, {frozen(silence).message}")
        for name in self._cgroups.keys() - {names.MAIN_SERVICE}:
            self._look_at_sidecar(name, phase)
        return limit

    def _look_at_sidecar(self, name: str, phase: str) -> None:
        try:
            limit = self._cgroups[name].exceeded_limit()
        except TrialError as error:
            if error.kind.blame is not Blame.AGENT:
                raise
            if error.kind is ErrorType.SANDBOX_EXITED and (cause := self._cgroups.pop(name).ended_by_node()):
                raise cause from None
        else:
            if limit and limit.kind is ErrorType.MEMORY_LIMIT_EXCEEDED:
                self._add_event(f"During {phase}, in the service {name}, {limit.message}")
