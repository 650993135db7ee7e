"""One scan, and how the cells of a table become its time, values and controls."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.power.inputs.controls import Target, read_controls
from gridest.power.inputs.tables.numerals import Faults
from gridest.power.inputs.tables.sheet import Sheet
from gridest.power.inputs.text import cell_text
from gridest.power.model.controls import Control

SUMMARIES = ("total", "totals", "sum", "mean", "average")  # a spreadsheet's last row
MOST_NOTES = 3  # unreadable cells of one scan that are named

Place = Callable[[int], str]  # names a cell's row and column, by its position among some cells


class NoScans(InputError):
    """The table is sound, but has nothing for these meters."""


@dataclass(frozen=True)
class Scan:
    """All that was measured at one time."""

    time: str
    values: np.ndarray  # one for each row, in its units; NaN for a meter that dropped out
    controls: list[dict[Control, float]]  # for each grid, those that this scan states
    notes: list[str] = field(default_factory=list)  # about values that cannot be read
    complaints: list[str] = field(default_factory=list)  # about controls that cannot be set


def read_time(sheet: Sheet, number: Any, cell: Any) -> str:
    if not (time := cell_text(cell)):
        raise InputError(f"{sheet.name}, row {number}: the time is blank")
    if time.lower() in SUMMARIES:
        raise InputError(f"{sheet.name}, row {number}: {time!r} is not a time")
    return time


def set_controls(
    scan: Scan, sheet: Sheet, stated: Iterable[tuple[Target, Any]], place: Place
) -> None:
    """Take in what each cell says of its target."""

    def where() -> str:
        return f"{sheet.name}, {place(at)}"

    for at, (target, cell) in enumerate(stated):  # noqa: B007
        for grid, control, value, fault in read_controls(target, cell, sheet.read_numbers, where):
            if fault:  # the device stays as it was, which may be wrong
                scan.complaints.append(f"{where()}, at {scan.time}: {fault}")
            elif value is not None:
                scan.controls[grid][control] = value


def note_faults(scan: Scan, sheet: Sheet, faults: Faults, place: Place) -> None:
    """Tell of the meters' cells that cannot be read."""
    for at in sorted(faults)[:MOST_NOTES]:
        scan.notes.append(f"{sheet.name}, {place(at)}: {faults[at]}; the meter dropped out")
    if len(faults) > MOST_NOTES:
        scan.notes.append(f"{sheet.name}: {len(faults):,} cells of this scan cannot be read")
