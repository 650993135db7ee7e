"""The figures of an estimate, and of several side by side."""

from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gridest.power.results.tables import Table
from gridest.report.digest import GAP_FLOOR, Digest
from gridest.report.drawing import Drawing
from gridest.report.figures import FAINT, INK, MANY, WIDTH, Look, marked, plain, styled

if TYPE_CHECKING:
    import pandas as pd

_MOST_PAIRS = 12
_MANY_SCANS = 50
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_HIDDEN = 1e-3  # of a panel's range: the bar of a smaller deviation lies wholly behind its dot


@styled()
def areas_beside_gaps(digest: Digest, drawing: Drawing) -> Figure:
    """`gaps.png`."""
    figure = Figure((13, 5.6))
    left, right = figure.subplots(1, 2, width_ratios=(1.1, 1))
    drawing.draw(left)
    left.set_title(f"{plain(digest.context.case, 30)}: {digest.run}")
    _gaps(right, digest)
    right.set_title("Phase-angle gaps to the centralized estimate")
    right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.11), ncols=3, fontsize=8.5)
    return marked(figure, digest.context.simulated)


@styled()
def grid_figure(drawing: Drawing) -> Figure:
    figure = Figure((WIDTH, 7.5 if drawing.shows_buses else 4))
    drawing.draw(figure.subplots())
    return figure


@styled()
def gaps_figure(digest: Digest) -> Figure:
    figure = Figure((WIDTH, 3.8))
    _gaps(figure.subplots(), digest)
    figure.legend(loc="outside right upper")
    return figure


def _gaps(axes: Axes, digest: Digest) -> None:
    table = digest.gaps_by_round
    assert table is not None
    is_stream = "scans" in table
    rounds = table["scans" if is_stream else "round"]
    marker = "o" if len(rounds) == 1 else ""
    for pair in digest.watched[:_MOST_PAIRS]:
        look: Look = {"ls": "--" if pair.across else "-", "lw": 1.2, "marker": marker}
        if is_stream:  # fresh noise makes these lines ragged
            look["lw"] = 0.7
        label = plain(f"{pair.buses}, {pair.areas}", 32)
        axes.plot(rounds, table[pair.column].clip(min=GAP_FLOOR), label=label, **look)
    worst = table["max_angle_gap_rad"].clip(min=GAP_FLOOR)
    axes.plot(rounds, worst, color=INK, lw=2, marker=marker, label="worst of all buses")
    if is_stream:
        error = table["central_error_rad"].clip(min=GAP_FLOOR)
        axes.plot(
            rounds, error, color=INK, ls=":", marker=marker, label="centralized, to the truth"
        )
    scan = "scan, with one exchange each" if digest.estimate.tracking else "scan"
    axes.set(xlabel=scan if is_stream else "round", ylabel="gap (rad)", yscale="log")
    axes.yaxis.set_major_formatter(_power_of_ten)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if is_stream and len(rounds) > _MANY_SCANS:  # the first rounds would be lost at the edge
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.01)


def _power_of_ten(value: float, _place: float) -> str:
    """A tick's label as plain text. matplotlib's own is a formula, which is slow to typeset."""
    return "10" + str(round(np.log10(value))).translate(_SUPERSCRIPTS)


@styled()
def voltage_figure(bus: Table, drawing: Drawing, has_magnitudes: bool) -> Figure:
    """Each bus's estimate with its 95% interval, beside the standard deviation itself."""
    quantities = [("vm_pu", "vm_std_pu", "magnitude (pu)")] if has_magnitudes else []
    quantities.append(("va_degree", "va_std_degree", "angle (degrees)"))
    has_spread = bool(np.isfinite(bus["va_std_degree"]).any())
    figure = Figure((WIDTH, 0.5 + 2.4 * len(quantities)))
    widths = (2, 1) if has_spread else (1,)
    rows = figure.subplots(
        len(quantities), len(widths), sharex=True, squeeze=False, width_ratios=widths
    )
    area = drawing.area_numbers(bus)
    place = np.argsort(np.argsort(area, kind="stable"))
    colours, many = drawing.colours[area], len(area) > MANY
    dots = {"ms": np.clip(40 / np.sqrt(len(area)), 1, 4), "mew": 0, "rasterized": many}

    for panels, (value, deviation, label) in zip(rows, quantities, strict=True):
        known = bus[value][np.isfinite(bus[value])]
        has_bar = bus[deviation] > _HIDDEN * (np.ptp(known) if len(known) else 0)
        for colour in np.unique(colours):
            own = colours == colour
            for axes, column in zip(panels, (value, deviation), strict=False):
                axes.plot(place[own], bus[column][own], "o", color=colour, **dots)
            own &= has_bar
            ends = bus[value][own, None] + bus[deviation][own, None] * (-1.96, 1.96, np.nan)
            bars = {"color": colour, "lw": 0.3 if many else 1, "rasterized": many}
            panels[0].plot(place[own].repeat(3), ends.ravel(), **bars)
        panels[0].set_ylabel(label)
        if has_spread:
            panels[1].set_ylim(bottom=0)
    for axes, title in zip(rows[0], ("Estimate", "Standard deviation"), strict=False):
        axes.set_title(title)

    areas, sizes = np.unique(area, return_counts=True)
    for axes, width in zip(rows[-1], widths, strict=True):
        ticks: dict[float, str] = {}
        for number, middle in zip(areas, np.cumsum(sizes) - sizes / 2 - 0.5, strict=True):
            if middle - max(ticks, default=-np.inf) > len(area) / (14 * width):
                ticks[middle] = plain(drawing.areas[number], 12)
        is_long = max(map(len, ticks.values())) > 2
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=90 * is_long)
        axes.set(xlabel="buses, by area", xlim=(-1, len(area)))
    for axes in rows.flat:
        axes.grid(False, axis="x")
    return figure


@styled()
def comparison_figure(curves: Mapping[str, "pd.DataFrame"], target: float) -> Figure:
    """Lines differ in dashes and end marks too, so that they can be told apart in grey print."""
    figure = Figure((7.16, 3))
    panels = figure.subplots(1, 2, sharey=True)
    looks = zip(curves.items(), cycle(("-", "--", "-.", ":")), cycle("osD^vP"))
    for (method, curve), dashes, marker in looks:
        curve = curve[(curve["round"] > 0) & (curve["bytes_sent"] > 0)]
        for axes, column in zip(panels, ("round", "bytes_sent"), strict=True):
            end = {"marker": marker, "markevery": slice(-1, None), "ms": 4.5}
            gap = curve["gap"].clip(lower=GAP_FLOOR)
            axes.plot(curve[column], gap, ls=dashes, lw=1.5, label=method, **end)
    for axes, label in zip(panels, ("rounds", "bytes sent"), strict=True):
        axes.axhline(target, color=FAINT, lw=0.8, zorder=1)
        if any(curve["bytes_sent"].any() for curve in curves.values()):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter(_power_of_ten)
        axes.set(xlabel=label, yscale="log")
        axes.yaxis.set_major_formatter(_power_of_ten)
    panels[0].set_ylabel("gap to centralized (rad, pu)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure
