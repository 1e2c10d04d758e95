"""What a command is waiting for, on standard error: redrawn on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from seatrial.cli.output import remark

_LINE_SECONDS = 10


class Progress:
    """This one shows nothing."""

    def show(self, stage: str, done: int = 0, total: int = 0, figures: str = "", detail: str = "") -> None:
        pass


class _Lines(Progress):
    def __init__(self) -> None:
        self._said = ("", "", "")
        self._when = 0.0

    def show(self, stage: str, done: int = 0, total: int = 0, figures: str = "", detail: str = "") -> None:
        due = time.monotonic() > self._when + _LINE_SECONDS and figures != self._said[2]
        if due or (stage, detail) != self._said[:2]:
            self._said, self._when = (stage, detail, figures), time.monotonic()
            remark(" ".join(filter(None, (f"{stage}:" if figures or detail else stage, figures, detail))))


class _Bar(Progress):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console, Group
        from rich.live import Live
        from rich.padding import Padding
        from rich.text import Text

        console = Console(stderr=True)
        self._bar = progress.Progress(
            progress.SpinnerColumn(finished_text=" "),
            progress.TextColumn("{task.description}", style="bold", markup=False),
            progress.BarColumn(40, complete_style="green", pulse_style="cyan"),
            progress.TimeElapsedColumn(),
            console=console,
        )
        self._task = self._bar.add_task("", total=None)
        self._figures, self._detail = Text(), Text(style="dim")
        lines = Padding(Group(self._figures, self._detail), (0, 2), expand=False)
        self.live = Live(Group(self._bar, lines), console=console, transient=True, redirect_stdout=False)

    def show(self, stage: str, done: int = 0, total: int = 0, figures: str = "", detail: str = "") -> None:
        from seatrial.results.text import one_line

        task = self._bar.tasks[0]
        # A later stage goes on from one that was complete, and may have no total.
        task.total, task.completed, task.description = total or None, done, stage
        self._figures.plain = one_line(figures or detail)[:600]
        self._detail.plain = one_line(detail)[:600] if figures else ""


@contextmanager
def progress(quiet: bool = False) -> Iterator[Progress]:
    if quiet or not sys.stderr.isatty():
        yield Progress() if quiet else _Lines()
        return
    bar = _Bar()
    with bar.live:
        yield bar
