"""What each scan of a stream adds to the result files, and which rank adds it."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.power.results.estimate import Estimate
from gridest.power.results.finding_table import COLUMNS
from gridest.power.results.tables import Table
from gridest.report.csv_table import csv_line, csv_lines
from gridest.report.folder import area_folder, folder_names, remove_stale
from gridest.report.history import HistoryFile, append_together

_VOLTAGES = ("vm_pu", "va_degree")
_FLOWS = (
    *("element_type", "element", "name", "from_bus", "p_from_mw", "q_from_mvar", "i_from_ka"),
    *("to_bus", "p_to_mw", "q_to_mvar", "i_to_ka", "loading_percent", "in_service", "trusted"),
)
_LOST = "the leading rank fell silent before it had written this scan"

Lines = dict[HistoryFile, list[str]]


class Recorder:
    """Every rank has one. The one that leads at the time writes the common files."""

    def __init__(
        self, out: Path, per_area: bool, is_split: bool = False, flows: bool = False
    ) -> None:
        self._has_flows = flows
        self._out, self._per_area = out, per_area
        self._has_area_folders = per_area or is_split
        self._file = cache(lambda folder, name: HistoryFile(folder / f"{name}.csv"))
        self._previous: Estimate | None = None

    def record(self, estimate: Estimate, leads: bool) -> None:
        lines: Lines = {}
        try:
            if leads and estimate.number == 0:
                self._clear(estimate)
            if self._has_area_folders:
                lines |= self._own_lines(estimate)
            if leads:
                lines |= self._common_lines(estimate)
        except OSError as error:
            raise InputError(f"cannot write {error.filename}: {error.strerror}") from error
        append_together(lines)
        self._previous = estimate

    def _clear(self, estimate: Estimate) -> None:
        """What an earlier run concluded must not stand beside this run's scans."""
        names = ["summary.json", "report.html", "scans.csv", "findings.csv"]
        if self._has_flows:
            names.append("flows.csv")
        if not self._per_area:
            names += [f"{column}.csv" for column in _VOLTAGES]
        for name in names:
            (self._out / name).unlink(missing_ok=True)
        areas = estimate.context.layout.names if self._has_area_folders else []
        remove_stale(self._out, folder_names(areas))

    def _own_lines(self, estimate: Estimate) -> Lines:
        lines: Lines = {}
        time = csv_line([estimate.time])
        for outcome in estimate.gathered.outcomes:
            folder = area_folder(self._out, outcome.part)
            if self._previous is None:
                remove_stale(folder, ())
                (folder / "findings.csv").unlink(missing_ok=True)
                if self._has_flows:
                    (folder / "flows.csv").unlink(missing_ok=True)
            found = []
            if estimate.finding_records:
                found = _timed_lines(estimate, estimate.area_finding_table(outcome))
            lines |= self._findings_due(folder, found)
            if self._has_flows:
                lines |= self._flows_due(folder, estimate, outcome.branches())
            if not self._per_area:
                continue
            bus = outcome.bus()
            for column in _VOLTAGES:
                file = self._file(folder, column)
                if self._previous is None:
                    file.path.unlink(missing_ok=True)
                file.scans()
                header = [] if file.size else [_bus_header(bus)]
                lines[file] = [*header, _voltage_line(time, bus[column])]
        return lines

    def _common_lines(self, estimate: Estimate) -> Lines:
        lines = {}
        bus = None if self._per_area else estimate.table("bus")
        if bus is not None:
            time = csv_line([estimate.time])
            header, lost = partial(_bus_header, bus), partial(_lost_voltages, bus)
            for column in _VOLTAGES:
                file = self._file(self._out, column)
                line = _voltage_line(time, bus[column])
                lines[file] = self._due(file, estimate.number, line, header, lost)
        file, row = self._file(self._out, "scans"), _scan_row(estimate, bus)
        line, held = csv_line(row.values()), file.scans()
        lines[file] = self._due(file, estimate.number, line, partial(csv_line, row), _lost_scan)
        if lines[file]:  # a scan's findings are written by the rank that writes its line
            found = []
            for scan in (self._previous, estimate):
                if scan is not None and scan.number >= held and scan.finding_records:
                    found += _timed_lines(scan, scan.finding_table())
            lines |= self._findings_due(self._out, found)
            if self._has_flows and not self._has_area_folders:
                lines |= self._flows_due(self._out, estimate, estimate.table("branches"))
        return lines

    def _findings_due(self, folder: Path, found: list[str]) -> Lines:
        file = self._file(folder, "findings")
        file.scans()  # another rank may have added to it
        lines = found if file.size else [csv_line(["time", *COLUMNS]), *found]
        return {file: lines} if lines else {}

    def _flows_due(self, folder: Path, estimate: Estimate, branches: Table) -> Lines:
        """A line for each branch, so that the file needs no fixed list of them."""
        file, table = self._file(folder, "flows"), {key: branches[key] for key in _FLOWS}
        file.scans()  # another rank may have added to it
        header = [] if file.size else [csv_line(["time", *table])]
        return {file: header + _timed_lines(estimate, table)}

    def _due(
        self,
        file: HistoryFile,
        number: int,
        line: str,
        header: Callable[[], str],
        lost: Callable[[Estimate], str],
    ) -> list[str]:
        """The lines that bring a file up to scan `number`, however the lead has changed hands."""
        held = file.scans()
        if held > number:  # this rank stalled, and its successor has dealt with the scan
            return []
        lines = [] if file.size else [header()]
        if self._previous is not None and held == self._previous.number:
            lines.append(lost(self._previous))
        return [*lines, line]


def _timed_lines(estimate: Estimate, table: Table) -> list[str]:
    time = csv_line([estimate.time])
    return [f"{time},{line}" for line in csv_lines(table.values())]


def _scan_row(estimate: Estimate, bus: Table | None) -> dict[str, Any]:
    magnitudes = np.append([] if bus is None else bus["vm_pu"], np.nan)
    return {
        "time": estimate.time,
        "trusted": estimate.trusted,
        "converged": estimate.converged,
        "rounds": estimate.rounds,
        "bytes_sent": estimate.bytes_sent,
        "objective": estimate.objective,
        "degrees_of_freedom": estimate.degrees_of_freedom,
        "bad_readings": estimate.bad_readings,
        "dropped_out": estimate.meter_counts.get("dropped_out", 0),
        "bad_meters": " ".join(map(str, estimate.removed_meters)),
        "unobservable_buses": ""
        if bus is None
        else int((bus["energized"] & ~bus["observable"]).sum()),
        "min_vm_pu": float(np.fmin.reduce(magnitudes)),
        "max_vm_pu": float(np.fmax.reduce(magnitudes)),
        "silent_areas": " ".join(estimate.silent_areas),
        "problems": "; ".join(estimate.problems),
        "notes": "; ".join(estimate.notes),
        "noise_scale": estimate.noise_scale,
        "trusted_share": None if bus is None else estimate.trusted_share,
        "findings": len(estimate.finding_records),
    }


def _lost_scan(estimate: Estimate) -> str:
    row = _scan_row(estimate, None) | {"trusted": False, "dropped_out": "", "problems": _LOST}
    return csv_line(row.values())


def _bus_header(bus: Table) -> str:
    return csv_line(["time", *bus["bus"].tolist()])


def _voltage_line(time: str, values: np.ndarray) -> str:
    numbers = ",%.10f" * len(values) % tuple(values.tolist())
    return time + numbers.replace("nan", "")


def _lost_voltages(bus: Table, estimate: Estimate) -> str:
    """Only the rank that led had them."""
    return csv_line([estimate.time]) + "," * len(bus["bus"])
