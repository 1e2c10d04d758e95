"""The entry point. A method imports its own work, so that a command loads only what it uses."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from seatrial.client import control, follow, selection
from seatrial.client.activity import OnActivity, ignore
from seatrial.client.cluster import Cluster
from seatrial.kube.resources import Manifest

if TYPE_CHECKING:
    from seatrial.client.authoring import LintedTask
    from seatrial.client.checkup import Finding
    from seatrial.client.drafting.credentials import Confirm
    from seatrial.client.drafting.draft import Draft
    from seatrial.client.drafting.options import JobOptions
    from seatrial.client.trial_output import OnOutput
    from seatrial.results.records import JobRecord, TrialRecord


class Client(Cluster):
    await_work = follow.await_work
    follow = follow.follow
    cancel = control.cancel
    retry = control.retry
    cancel_trials = control.cancel_trials
    retry_trials = control.retry_trials
    await_trials = control.await_trials
    find_job = selection.find_job
    sides = selection.sides
    job_and_pattern = selection.job_and_pattern
    task_container = selection.task_container

    def draft(self, options: "JobOptions", confirm: "Confirm | None" = None, regrade: str | None = None) -> "Draft":
        """A new job, or with `regrade` one that grades that job again. Only the latter reads the cluster."""
        from seatrial.client.drafting.assemble import assemble

        return assemble(self, options, confirm, regrade)

    def submit(self, draft: "Draft", update: bool = False) -> tuple[Manifest, str]:
        """Returns the job, and whether it was Created, Resumed or Edited. Give the draft's uploads to `follow`."""
        from seatrial.client.submit import submit

        return submit(self, *draft.manifest(), update)

    def output(self, job: "JobRecord", pattern: str, on_output: "OnOutput", until_end: bool = False) -> None:
        """Calls come one at a time, but from several threads."""
        from seatrial.client.trial_output import OutputReader

        reader = OutputReader(self, job, pattern, on_output)
        return reader.follow() if until_end and not (job.finished or job.deleted) else reader.read_so_far()

    def download(self, job: "JobRecord", to: Path, show: OnActivity = ignore) -> tuple[Path, list["TrialRecord"]]:
        """Returns where the trials went, which is beside `to` if that holds something else."""
        from seatrial.client.download import download

        return download(self, job, to, show)

    def doctor(
        self,
        probe_image: str | None,
        seconds: float,
        while_probing: Callable[[], AbstractContextManager[OnActivity]] = lambda: nullcontext(ignore),
    ) -> Iterator["Finding"]:
        from seatrial.client.checkup import examine

        return examine(self, probe_image, seconds, while_probing)

    @staticmethod
    def lint(path: Path) -> list["LintedTask"]:
        from seatrial.client.authoring import lint

        return lint(path)

    @staticmethod
    def init(directory: Path) -> list[Path]:
        from seatrial.client.authoring import init

        return init(directory)
