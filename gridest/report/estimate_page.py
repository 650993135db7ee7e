"""`report.html` for one estimate."""

from collections import namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np

from gridest.power.results.tables import Table
from gridest.report import plots
from gridest.report.digest import Digest
from gridest.report.drawing import Drawing
from gridest.report.figures import marked
from gridest.report.page import render

MOST_ROWS = 200  # in a table of findings
MOST_BUSES = 10_000


def estimate_page(
    digest: Digest, drawing: Drawing, settings: Mapping[str, Any], command: str
) -> bytes:
    estimate, context = digest.estimate, digest.context
    bus, meters = digest.table("bus"), digest.table("meters")
    blank = np.flatnonzero(bus["energized"] & ~bus["observable"] if bus else [])
    critical = np.flatnonzero(meters["critical"] if meters else [])
    left_out = meters["reason"][meters["status"] == "ignored"] if meters else []
    seen = bus if digest.sees_buses else None
    voltages = gaps = None
    if seen:
        voltages = plots.voltage_figure(seen, drawing, context.settings.grid_model.has_magnitudes)
        voltages = marked(voltages, context.simulated)
    if not digest.why_no_gaps:
        gaps = marked(plots.gaps_figure(digest), context.simulated)
    # The estimate's own settings name the method that ran.
    chosen = {"case": context.case, **settings, **vars(context.settings)}
    chosen["method"] = context.settings.method_name
    return render(
        "estimate.html",
        digest=digest,
        estimate=estimate,
        caption=drawing.caption,
        grid=marked(plots.grid_figure(drawing), context.simulated),
        voltages=voltages,
        gaps=gaps,
        buses=_rows(bus, slice(MOST_BUSES)),
        bus_count=len(bus["bus"]) if bus else 0,
        areas=_areas(digest, drawing),
        findings=digest.findings[:MOST_ROWS],
        suspects=digest.meters(digest.suspect_rows[:MOST_ROWS]),
        critical=digest.meters(critical[:MOST_ROWS]),
        critical_count=len(critical),
        ignored=list(zip(*np.unique(left_out, return_counts=True), strict=True)),
        unobservable=_rows(bus, blank[:MOST_ROWS]),
        unobservable_count=len(blank),
        settings=chosen,
        command=command,
    ).encode()


def _rows(table: Table | None, rows: slice | np.ndarray) -> list[Any]:
    """As named tuples, whose cells a template reads faster than those of a dict."""
    if table is None:
        return []
    row = namedtuple("row", table)  # type: ignore[misc]
    return list(map(row, *(column[rows].tolist() for column in table.values())))


def _areas(digest: Digest, drawing: Drawing) -> list[dict[str, Any]]:
    if digest.is_centralized:
        return []
    layout, gathered = digest.context.layout, digest.estimate.gathered
    most = max([1, *gathered.bytes_sent.values()])
    neighbours: list[list[str]] = [[] for _ in layout.names]
    for one, other in layout.links.tolist():
        neighbours[one].append(layout.names[other])
        neighbours[other].append(layout.names[one])
    return [
        {
            "name": name,
            "colour": drawing.colours[area],
            "size": layout.sizes[area],
            "border": len(layout.borders[area]),
            "neighbours": neighbours[area],
            "silent": area in gathered.silent,
            "sent": gathered.bytes_sent.get(area, 0),
            "percent": round(100 * gathered.bytes_sent.get(area, 0) / most),
        }
        for area, name in enumerate(layout.names)
    ]
