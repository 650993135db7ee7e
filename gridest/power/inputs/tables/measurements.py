"""The measurement table, in pandapower's columns."""

from typing import Any

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.power.inputs.tables.bad_rows import BadRows
from gridest.power.inputs.tables.quality import unknown_quality, verdicts
from gridest.power.inputs.tables.sheet import Sheet
from gridest.power.inputs.text import identifiers

COLUMNS = ("name", "measurement_type", "element_type", "element", "value", "std_dev", "side")
REQUIRED = COLUMNS[1:6]
NUMBERS = ("element", "value", "std_dev")


def read_measurements(
    source: Any, label: str = "measurements", *, text_ids: bool = False
) -> pd.DataFrame:
    """A new table with exactly pandapower's columns, from a CSV or Excel file or a DataFrame.

    A file's rows are indexed by their number in it, and `attrs["source"]` is its path, so that
    later errors can name both. A DataFrame keeps its index and is called `label`. With
    `text_ids`, for a grid that has them, `element` is read as text. A value whose `quality` is
    invalid or suspect comes back blank.
    """
    table, bad_rows = read_unchecked(source, label, text_ids)
    bad_rows.check()
    return table


def read_unchecked(source: Any, label: str, text_ids: bool) -> tuple[pd.DataFrame, BadRows]:
    """The table with its bad rows still in it, for a caller that has more to check."""
    sheet = Sheet(
        source,
        label,
        lambda headings: len(set(REQUIRED).intersection(headings)) >= 2,
        "the columns " + ", ".join(REQUIRED),
        used=(*COLUMNS, "quality"),
        uncut=(*NUMBERS, "quality"),
    )
    where = {name: sheet.column(name) for name in COLUMNS}
    if missing := [name for name in REQUIRED if where[name] is None]:
        raise InputError(f"{sheet.name} has no column {' or '.join(missing)}")
    parts = []
    start = 0
    for chunk in sheet.chunks():
        parts.append(_typed(sheet, chunk, start, where, text_ids))
        start += len(chunk)
    if not start:
        raise InputError(f"{sheet.name}: the table has no rows")
    table = pd.concat(parts) if len(parts) > 1 else parts[0]
    table.attrs["source"] = sheet.name
    return table, sheet.bad_rows


def _typed(
    sheet: Sheet, chunk: pd.DataFrame, start: int, where: dict[str, int | None], text_ids: bool
) -> pd.DataFrame:
    """One block of rows, the first of which is at position `start` in the table."""
    columns, is_left_out = {}, _left_out(sheet, chunk, start)
    for name, at in where.items():
        if at is None:
            columns[name] = np.full(len(chunk), None)
        elif name in NUMBERS:
            if name == "element":
                columns[name], faults = sheet.read_ids(chunk[at], text_ids)
            else:
                columns[name], faults = sheet.read_numbers(chunk[at])
            if name == "value":  # what stands in place of an invalid value need not be a number
                columns[name][is_left_out] = np.nan
                faults = {row: fault for row, fault in faults.items() if not is_left_out[row]}
            sheet.bad_rows.add_described(
                {start + row: f"row {chunk.index[row]}, {name}: {faults[row]}" for row in faults}
            )
        elif name == "side" and text_ids:  # it may be a bus
            columns[name] = identifiers(chunk[at], f"{sheet.name}, side")
        else:
            columns[name] = chunk[at].to_numpy(object, copy=True)
    return pd.DataFrame(columns, index=chunk.index, copy=False)


def _left_out(sheet: Sheet, chunk: pd.DataFrame, start: int) -> np.ndarray:
    """The rows of a block whose quality is not good. One that is unknown is a bad row."""
    if (at := sheet.column("quality")) is None:
        return np.zeros(len(chunk), bool)
    cells = chunk[at].to_numpy(object)
    is_good, is_unknown = verdicts(cells, f"{sheet.name}, quality")
    sheet.bad_rows.add(
        start + np.flatnonzero(is_unknown),
        lambda row: (
            f"row {chunk.index[row - start]}, quality: {unknown_quality(cells[row - start])}"
        ),
    )
    return ~is_good
