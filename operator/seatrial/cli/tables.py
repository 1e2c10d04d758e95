"""Tables: fitted to a terminal, and otherwise plain, with one line for each row."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from seatrial.results.text import one_line

Cell = str | int | Text
PHASE_COLOURS = {"Completed": "green", "Scored": "green", "Failed": "red", "Errored": "red", "Cancelled": "yellow"}


def styled(text: object, style: str | None = "") -> Text:
    return Text(one_line(str(text)), style or "")


def phase_cell(phase: str) -> Text:
    return styled(phase, PHASE_COLOURS.get(phase, "cyan"))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A header that starts with `>` is of a column of figures. A column that is empty throughout is left out."""
    cells = [[cell if isinstance(cell, Text) else styled(cell) for cell in row] for row in rows]
    shown = [index for index in range(len(headers)) if any(row[index] for row in cells)]
    if not sys.stdout.isatty():
        _print_plain(
            [headers[index] for index in shown], [[row[index].plain or "-" for index in shown] for row in cells]
        )
        return
    columns = [_column(headers[index]) for index in shown]
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, border_style="dim"
    )
    for row in cells:
        table.add_row(*(row[index] for index in shown))
    Console().print(table)


def _column(header: str) -> Column:
    if header.startswith(">"):
        return Column(header[1:], justify="right", no_wrap=True)
    return Column(header, overflow="fold")


def _print_plain(headers: list[str], rows: list[list[str]]) -> None:
    """Rich measures every cell many times over, which takes a minute for a large job's trials."""
    lines = [[header.lstrip(">") for header in headers], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if header.startswith(">") else str.ljust for header in headers]
    for line in lines:
        print("  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)).rstrip())
