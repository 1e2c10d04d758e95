"""Tables with one line for each row, so that names can be copied and lines can be searched."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click
from rich.cells import cell_len

from seatrial.results.text import one_line

PHASE_COLOURS = {"Completed": "green", "Scored": "green", "Failed": "red", "Errored": "red", "Cancelled": "yellow"}
_GAP = "  "


class Styled(NamedTuple):
    text: str
    style: dict[str, Any]


TableCell = str | int | Styled


def styled(text: object, **style: Any) -> Styled:
    return Styled(one_line(str(text)), style)


def phase_cell(phase: str) -> Styled:
    return styled(phase, fg=PHASE_COLOURS.get(phase, "cyan"))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[TableCell]], heading: str | None = None) -> None:
    """A header that starts with `>` is of a column of figures. A column that is empty throughout is left out.

    Where a terminal is too narrow, the column named `heading` is lifted out, and stands above its rows.
    """
    cells = [[cell if isinstance(cell, Styled) else styled(cell) for cell in row] for row in rows]
    titles = [styled(header.lstrip(">"), bold=True) for header in headers]
    shown = [index for index in range(len(headers)) if any(row[index].text for row in cells)]
    widths = {index: max(cell_len(row[index].text) for row in (titles, *cells)) for index in shown}

    def line(row: Sequence[Styled]) -> str:
        padded = []
        for index, width in widths.items():
            text, style = row[index]
            shown, space = click.style(text, **style) if style else text or "-", " " * (width - (cell_len(text) or 1))
            padded.append(space + shown if headers[index].startswith(">") else shown + space)
        return _GAP.join(padded).rstrip()

    too_wide = sum(width + len(_GAP) for width in widths.values()) - len(_GAP) > shutil.get_terminal_size().columns
    if heading is None or not (too_wide and sys.stdout.isatty()):
        click.echo("\n".join(map(line, (titles, *cells))))
        return
    lifted, groups = headers.index(heading), defaultdict(list)
    widths.pop(lifted, None)
    for row in cells:
        groups[row[lifted].text].append(_GAP + line(row))
    click.echo(_GAP + line(titles))
    for name, lines in groups.items():
        click.echo("\n".join([click.style(name, fg="cyan"), *lines]))
