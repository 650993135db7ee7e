"""`report.html` for a stream, from its files. They are read line by line into a fixed size."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fastnumbers import try_array
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from gridest.core.errors import InputError
from gridest.report.digest import Digest
from gridest.report.figures import COLOURS, FAINT, TROUBLE, WIDTH, Look, plain, styled
from gridest.report.folder import write_together
from gridest.report.health import HealthDigest
from gridest.report.page import render
from gridest.report.plots import gaps_figure

STEPS = 800  # along the time axis
BANDS = 300  # of buses, down the map
_MOST_SPELLS = 200
_SERIES = {
    "fit": "objective ÷\nfreedom",
    "bad_readings": "bad\nreadings",
    "unobservable_buses": "unobservable\nbuses",
    "rounds": "rounds",
    "bytes_sent": "bytes sent",
}


class Found(NamedTuple):
    """What a stream came to, beyond its lines in `scans.csv`."""

    remarks: Sequence[str] = ()
    model_findings: Sequence[dict[str, Any]] = ()
    health: HealthDigest | None = None
    gaps: Digest | None = None  # of simulated scans


def write_stream_report(
    out: Path,
    case: str,
    command: str,
    simulated: str = "",
    cut_short: str = "",
    found: Found | None = None,
    has_magnitudes: bool = True,
) -> None:
    """Needs `scans.csv` in `out`, and uses `vm_pu.csv` and `va_degree.csv` if they are there."""
    scans = Scans(out / "scans.csv")
    has_voltages = all((out / name).exists() for name in ("vm_pu.csv", "va_degree.csv"))
    page = render(
        "stream.html",
        case=case,
        scans=scans,
        simulated=simulated,
        cut_short=cut_short,
        found=found or Found(),
        has_magnitudes=has_magnitudes,
        voltages=_voltage_figure(out, scans, has_magnitudes) if has_voltages else None,
        health=_health_figure(scans),
        gaps=gaps_figure(found.gaps) if found and found.gaps else None,
        command=command,
        settings={},
    )
    write_together({out / "report.html": page.encode()})


class Envelope:
    """The least and the greatest value of some series in each step of the time axis."""

    def __init__(self, steps: int, series: int) -> None:
        self.low = np.full((steps, series), np.nan)
        self.high = self.low.copy()

    def add(self, step: int, low: Any, high: Any) -> None:
        self.low[step], self.high[step] = (
            np.fmin(self.low[step], low),
            np.fmax(self.high[step], high),
        )


@dataclass
class Spell:
    """Successive scans with the same problems."""

    first: str
    last: str
    problems: str
    scans: int = 0

    @property
    def span(self) -> str:
        return self.first if self.scans == 1 else f"{self.first} to {self.last}"


class Scans:
    """What `scans.csv` comes to."""

    def __init__(self, path: Path) -> None:
        self.count = sum(1 for _ in _lines(path)) - 1
        if self.count < 1:
            raise InputError(f"{path} has no scans")
        self.width = -(-self.count // STEPS)
        self.steps = -(-self.count // self.width)
        self.series, self.has_problem = (
            Envelope(self.steps, len(_SERIES)),
            np.zeros(self.steps, bool),
        )
        self.times: list[str] = []
        self.spells: list[Spell] = []
        self.bad_meters: Counter[str] = Counter()
        self.notes: dict[str, str] = {}  # each with the time it first showed
        self.troubled = self.untested = self.spell_count = self.noted = 0
        self._spell: Spell | None = None

        lines, sums = _lines(path), np.zeros(len(_SERIES))
        header = next(lines)
        for number, cells in enumerate(lines):
            row: dict[str, Any] = dict(zip(header, cells, strict=True))
            freedom = float(row["degrees_of_freedom"] or 0)
            row["fit"] = float(row["objective"] or "nan") / freedom if freedom else "nan"
            values = [float(row[name]) if row[name] != "" else np.nan for name in _SERIES]
            self.series.add(number // self.width, values, values)
            self.has_problem[number // self.width] |= bool(row["problems"])
            sums += np.nan_to_num(values)
            if number % self.width == 0:
                self.times.append(row["time"])
            self._note(row)
        self.totals = dict(zip(_SERIES, sums.tolist(), strict=True))

    def _note(self, row: dict[str, str]) -> None:
        self.last_time, problems = row["time"], row["problems"]
        self.bad_meters.update(row.get("bad_meters", "").split())
        if notes := row.get("notes"):
            self.noted += 1
            if len(self.notes) < _MOST_SPELLS:
                self.notes.setdefault(notes, row["time"])
        if not problems:
            self.untested += row["trusted"] != "True"
            self._spell = None
            return
        if self._spell is None or self._spell.problems != problems:
            self._spell = Spell(row["time"], row["time"], problems)
            self.spell_count += 1
            if len(self.spells) < _MOST_SPELLS:
                self.spells.append(self._spell)
        self._spell.last = row["time"]
        self._spell.scans += 1
        self.troubled += 1


def _lines(path: Path) -> Iterator[list[str]]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            yield from csv.reader(file)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _by_band(path: Path, scans: Scans) -> tuple[list[str], Envelope]:
    """The first bus of each band of a wide file, and the band's envelope."""
    lines = _lines(path)
    buses = next(lines)[1:]
    starts = np.arange(0, len(buses), -(-len(buses) // BANDS))
    envelope = Envelope(scans.steps, len(starts))
    for number, cells in zip(range(scans.count), lines, strict=False):
        if len(cells) == len(buses) + 1:  # else a rank was lost before it could name its buses
            values = try_array(cells[1:], on_fail=np.nan)
            low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
            envelope.add(number // scans.width, low, high)
    return [buses[start] for start in starts], envelope


@styled()
def _voltage_figure(out: Path, scans: Scans, has_magnitudes: bool) -> Figure:
    if has_magnitudes:
        figure = Figure((WIDTH, 7.5))
        top, middle, bottom = figure.subplots(3, sharex=True, height_ratios=(1, 1.7, 1))
        buses, magnitude = _by_band(out / "vm_pu.csv", scans)
        _all_buses(top, magnitude, scans, "magnitude (pu)")
        _magnitude_map(middle, magnitude, buses, scans)
    else:
        figure = Figure((WIDTH, 3))
        bottom = figure.subplots()
    _all_buses(bottom, _by_band(out / "va_degree.csv", scans)[1], scans, "angle (°)")
    _time_axis(bottom, scans)
    return figure


def _all_buses(axes: Axes, envelope: Envelope, scans: Scans, label: str) -> None:
    _band(axes, np.fmin.reduce(envelope.low, 1), np.fmax.reduce(envelope.high, 1), scans)
    axes.set_ylabel(label)


def _magnitude_map(axes: Axes, magnitude: Envelope, buses: list[str], scans: Scans) -> None:
    low, high = magnitude.low, magnitude.high
    farthest: np.ndarray = np.where(1 - low > high - 1, low, high)
    reach = np.fmax.reduce(abs(farthest - 1), None, initial=0.01)
    image = axes.imshow(
        farthest.T,
        colormaps["PuOr_r"].with_extremes(bad=FAINT),
        CenteredNorm(1, reach),
        aspect="auto",
        interpolation="nearest",
        extent=(0, scans.steps, len(buses) - 0.5, -0.5),
    )
    axes.figure.colorbar(image, ax=axes, label="magnitude (pu)", pad=0.01)
    ticks = range(0, len(buses), -(-len(buses) // 10))
    axes.set_yticks(ticks, [plain(buses[tick]) for tick in ticks])
    axes.set_ylabel("bus")
    axes.grid(False)


@styled()
def _health_figure(scans: Scans) -> Figure:
    """A panel for each series that any scan has a value for."""
    series = zip(_SERIES.items(), scans.series.low.T, scans.series.high.T, strict=True)
    known = [(*named, low, high) for named, low, high in series if not np.isnan(high).all()]
    figure = Figure((WIDTH, 0.5 + 1.2 * len(known)))
    panels = figure.subplots(len(known), sharex=True)
    for axes, (name, label, low, high) in zip(panels, known, strict=True):
        _band(axes, low, high, scans)
        top = np.fmax.reduce(high, initial=1)
        if name == "fit" and top > 20:
            axes.set(ylabel=label, yscale="log")
        else:
            axes.set(ylabel=label, ylim=(-0.04 * top, 1.1 * top))
            axes.locator_params("y", nbins=4, integer=name != "fit")
    figure.align_ylabels()
    _time_axis(panels[-1], scans)
    return figure


def _band(axes: Axes, low: np.ndarray, high: np.ndarray, scans: Scans) -> None:
    edges = np.arange(scans.steps + 1).repeat(2)[1:-1]
    low, high = low.repeat(2), high.repeat(2)
    axes.fill_between(edges, low, high, color=COLOURS[0], alpha=0.25, lw=0)
    axes.plot(edges, low, edges, high, color=COLOURS[0], lw=1)
    shade: Look = {"transform": axes.get_xaxis_transform(), "color": TROUBLE, "alpha": 0.15}
    axes.fill_between(edges, 0, 1, where=scans.has_problem.repeat(2), **shade)


def _time_axis(axes: Axes, scans: Scans) -> None:
    ticks = np.arange(0, scans.steps, -(-scans.steps // 6))
    axes.set_xticks(ticks + 0.5, [plain(scans.times[tick], 19) for tick in ticks], size=8.5)
    axes.set(xlim=(0, scans.steps), xlabel="time")
