"""A line of thousands of numbers, read in one compiled pass that makes no string for each."""

import csv
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array

from gridest.power.inputs.tables.numerals import Faults

_MOST_LEFT = 0.25  # of the cells: `csv` cuts out more than that faster


class WideLine(Sequence[str]):
    """The cells as `csv.reader` would give them, each cut out only when it is asked for.

    `values` has each plain number, NaN for an empty cell, and infinity for any other cell.
    """

    def __init__(self, content: bytearray, starts: Array, values: Array) -> None:
        self._content, self._starts, self.values = content, starts, values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, at: Any) -> Any:
        chosen = range(len(self))[at]
        return self.texts([chosen])[0] if isinstance(chosen, int) else self.texts(chosen)

    def texts(self, columns: Any) -> list[str]:
        starts, ends = self._starts[:-1][columns].tolist(), self._starts[1:][columns].tolist()
        bounds = zip(starts, ends, strict=True)
        return [self._content[start : end - 1].decode().lstrip(" ") for start, end in bounds]

    def numbers(
        self, columns: Array, read: Callable[[Any], tuple[Array, Faults]]
    ) -> tuple[Array, Faults]:
        """Some cells' values and faults. Those that are not plain numbers are left to `read`."""
        values = self.values[columns]
        rest = np.flatnonzero(np.isinf(values))
        values[rest], faults = read(self.texts(columns[rest]))
        return values, {int(rest[at]): fault for at, fault in faults.items()}


def wide_line(line: str, width: int, separator: str, mark: str) -> WideLine | None:
    """None unless the line is `width` cells without quotes, mostly numbers with this `mark`."""
    from gridest.power.inputs.tables.wide_kernel import read_cells  # numba is slow to import

    if '"' in line or mark in ("", separator):
        return None
    content = bytearray(line.rstrip("\r\n") + separator, "utf-8")
    starts, values = np.zeros(width + 1, np.int64), np.empty(width)
    text = np.frombuffer(content, np.uint8)
    read_cells(text, ord(separator), ord(mark), starts, values)
    if starts[-1] != len(content) or np.diff(starts).max() > csv.field_size_limit():
        return None
    if np.count_nonzero(np.isinf(values)) > _MOST_LEFT * width:
        return None
    return WideLine(content, starts, values)
