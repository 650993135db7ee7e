"""A stream of scans: new values for the same meters, and switches, taps and shunts that move."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gridest.power.inputs.scans.directory import NAME, TIME, Directory, scan_columns
from gridest.power.inputs.scans.long import long_scans
from gridest.power.inputs.scans.scan import NoScans, Scan
from gridest.power.inputs.scans.wide import wide_scans
from gridest.power.inputs.tables.sheet import Sheet, heading
from gridest.power.model.grid import Grid
from gridest.power.model.meters import Rows

__all__ = ["NAME", "TIME", "Directory", "NoScans", "read_scans", "scan_columns"]


def read_scans(
    source: Any, rows: Rows, *grids: Grid, ignore_unknown: bool = False
) -> Iterator[Scan]:
    """The scans of a wide or long table. A file is read as the scans are taken.

    A meter that a scan does not mention, or whose cell cannot be read, has dropped out of it. With
    `ignore_unknown`, meters and branches that are not among `rows` or in `grids` are skipped.
    """
    if isinstance(source, pd.DataFrame):
        timed = isinstance(source.index, pd.DatetimeIndex) or heading(source.index.name) in TIME
        if timed and set(TIME).isdisjoint(map(heading, source.columns)):
            source = source.copy(deep=False)
            source.insert(0, "time", source.index)
    sheet = Sheet(
        source, "scans", lambda row: not set(TIME).isdisjoint(row), "a time column", endless=True
    )
    directory = Directory(rows, grids, ignore_unknown)
    if "value" in sheet.headings and not {*NAME, "element"}.isdisjoint(sheet.headings):
        return long_scans(sheet, directory)
    return wide_scans(sheet, directory)
