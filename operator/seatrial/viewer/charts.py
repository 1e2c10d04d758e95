"""Charts, drawn by pygal. They carry no script or style of their own, so the page's theme colours them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup
from pygal.style import Style

from seatrial.api.status import ResultRow
from seatrial.protocol.result import PHASES
from seatrial.results.keys import reward_for, summary_for
from seatrial.results.records import row_key
from seatrial.results.statistics import distribution
from seatrial.results.text import dollars, figure, lacking, one_line, row_caveats
from seatrial.viewer.analysis import JobAnalysis, Scale, short_labels
from seatrial.viewer.rendering import PHASE_NAMES, duration

MAX_ROWS = 24
_COLOURS = 8
_WIDTH = 540
# Beyond this pygal cannot lay out an axis.
_LARGEST = 1e15


@dataclass(frozen=True, slots=True)
class Chart:
    svg: Markup
    legend: list[tuple[str, str]]  # each series' name, and the class that colours it


@dataclass(frozen=True, slots=True)
class _Series:
    name: str
    colour: str
    values: Sequence[tuple[Any, str]]  # each with its tooltip


def reward_distribution(analysis: JobAnalysis, key: str, scale: Scale) -> Chart | None:
    rows = [row for row in analysis.job.rows if summary_for(row, key) or row.errored][:MAX_ROWS]
    groups = [analysis.by_row[row_key(row)] if summary_for(row, key) else [] for row in rows]
    values = [[value for trial in trials if (value := reward_for(trial, key)) is not None] for trials in groups]
    everything = [value for row in values for value in row]
    if not everything:
        return None
    counts = [distribution(row, among=everything) for row in values]
    segments = [
        (name, f"shade-{scale.shade(_middle(name))}", [row.get(name, 0) for row in counts])
        for name in reversed(distribution(everything))
    ]
    if any(without := [lacking(summary_for(row, key)) for row in rows]):
        segments.append(("without the key", "colour-3", without))
    if any(row.errored for row in rows):
        segments.append(("errored", "errored", [row.errored for row in rows]))
    totals = [sum(amounts) or 1 for amounts in zip(*(amounts for _, _, amounts in segments), strict=True)]
    series = [
        _Series(name, colour, [(100 * n / of, f"{name}: {n:,} of {of:,}") for n, of in zip(ns, totals, strict=True)])
        for name, colour, ns in segments
    ]
    labels = [{"value": share, "label": f"{share}%"} for share in range(0, 101, 25)]
    return _bars(short_labels([row_key(row) for row in rows]), series, range=(0, 100), y_labels=labels)


def time_by_phase(analysis: JobAnalysis) -> Chart | None:
    rows = list(analysis.mean_seconds.items())[:MAX_ROWS]
    if not any(0 < sum(seconds) < _LARGEST for _, seconds in rows):
        return None
    series = [
        _Series(name, f"colour-{index}", [(max(0, s[index]), f"{name}: {duration(s[index])}") for _, s in rows])
        for index, name in enumerate(PHASE_NAMES[phase] for phase in PHASES)
    ]
    return _bars(short_labels([row for row, _ in rows]), series, value_formatter=lambda seconds: f"{seconds:g} s")


def cost_against_score(rows: Sequence[ResultRow], key: str, scale: Scale) -> Chart | None:
    labels = short_labels([row_key(row) for row in rows])
    points = [
        (label, spent / (row.scored + row.errored), summary.mean, ", ".join(row_caveats(row, summary)))
        for label, row in zip(labels, rows, strict=True)
        if (summary := summary_for(row, key)) and (spent := _agent_cost(row)) is not None and 0 <= spent < _LARGEST
    ][:MAX_ROWS]
    if not points or max(-scale.low, scale.high) > _LARGEST:
        return None
    chart = pygal.XY(
        **_options(height=240),
        stroke=False,
        dots_size=6,
        range=(scale.low, scale.high),
        xrange=(0, max(0.001, *(cost for _, cost, _, _ in points)) * 1.15),
        x_value_formatter=lambda cost: f"${cost:g}",
        value_formatter="{:g}".format,
        show_x_guides=True,
    )
    series = []
    for index, (label, cost, mean, said) in enumerate(points):
        aside = f" ({said})" if said else ""
        tooltip = f"{label}: {figure(mean)} for {dollars(cost)}{aside}"
        series.append(_Series(label + aside, f"colour-{index % _COLOURS}", [((cost, mean), tooltip)]))
    return _drawn(chart, series)


def _agent_cost(row: ResultRow) -> float | None:
    """The first release's rows have only the whole."""
    usage = row.agent_usage or row.usage
    return usage.cost_usd if usage else None


def _middle(bucket: str) -> float:
    ends = [float(end) for end in bucket.split(" to ")]
    return sum(end / len(ends) for end in ends if math.isfinite(end))


def _bars(labels: Sequence[str], series: Sequence[_Series], **options: Any) -> Chart:
    chart = pygal.HorizontalStackedBar(**_options(height=50 + 34 * len(labels)), truncate_label=30, **options)
    # pygal draws the first bar at the bottom.
    chart.x_labels = [one_line(label) for label in reversed(labels)]
    return _drawn(chart, [_Series(each.name, each.colour, each.values[::-1]) for each in series])


def _options(height: int) -> dict[str, Any]:
    return {
        "width": _WIDTH,
        "height": height,
        "margin": 4,
        "margin_right": 24,
        "min_scale": 3,
        "max_scale": 7,
        "show_legend": False,
        "js": [],
        "css": [],
        "disable_xml_declaration": True,
        "style": Style(label_font_size=11, major_label_font_size=11),
    }


def _drawn(chart: Any, series: Sequence[_Series]) -> Chart:
    for index, each in enumerate(series):
        chart.add(str(index), [{"value": value, "label": one_line(tip)} for value, tip in each.values])
    chart.add_xml_filter(lambda root: _restyled(root, [each.colour for each in series]))
    return Chart(Markup(chart.render(is_unicode=True)), [(each.name, each.colour) for each in series])


def _restyled(root: Element, colours: Sequence[str]) -> Element:
    """Drops pygal's script, style and random id, and turns its labels into the browser's own tooltips."""
    root.attrib.pop("id", None)
    root[:] = [child for child in root if child.tag == "g"]
    for group in root.iter("g"):
        for name in group.get("class", "").split():
            if name.startswith("serie-"):
                group.set("class", f"series {colours[int(name.removeprefix('serie-'))]}")
        for child in list(group):
            child.attrib.pop("style", None)
            if child.tag == "desc" and child.get("class") == "label":
                child.tag = "title"
            elif child.tag == "desc":
                group.remove(child)
    return root
