"""The measurement table, in pandapower's columns."""

from typing import Any

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.power.inputs.sheet import Sheet

COLUMNS = ("name", "measurement_type", "element_type", "element", "value", "std_dev", "side")
REQUIRED = COLUMNS[1:6]


def read_measurements(source: Any, label: str = "measurements") -> pd.DataFrame:
    """A new table with exactly pandapower's columns, from a CSV or Excel file or a DataFrame.

    A file's rows are indexed by their number in it, and `attrs["source"]` is its path, so that
    later errors can name both. A DataFrame keeps its index and is called `label`.
    """
    sheet = Sheet(
        source,
        label,
        lambda headings: len(set(REQUIRED).intersection(headings)) >= 2,
        "the columns " + ", ".join(REQUIRED),
    )
    where = {name: sheet.column(name) for name in COLUMNS}
    if missing := [name for name in REQUIRED if where[name] is None]:
        raise InputError(f"{sheet.name} has no column {' or '.join(missing)}")
    parts = [_typed(sheet, chunk, where) for chunk in sheet.chunks() if len(chunk)]
    if not parts:
        raise InputError(f"{sheet.name}: the table has no rows")
    table = pd.concat(parts) if len(parts) > 1 else parts[0]
    table.attrs["source"] = sheet.name
    return table


def _typed(sheet: Sheet, chunk: pd.DataFrame, where: dict[str, int | None]) -> pd.DataFrame:
    columns = {}
    for name, at in where.items():

        def place(row: int, name: str = name) -> str:
            return f"row {chunk.index[row]}, {name}"

        if at is None:
            columns[name] = np.full(len(chunk), None)
        elif name == "element":
            columns[name] = sheet.whole_numbers(chunk[at], place)
        elif name in ("value", "std_dev"):
            columns[name] = sheet.numbers(chunk[at], place)
        else:
            columns[name] = chunk[at].to_numpy(object, copy=True)
    return pd.DataFrame(columns, index=chunk.index, copy=False)
