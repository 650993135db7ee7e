"""Tables as CSV. Numbers keep all their digits, NaN is blank, and text is never a formula.

A large grid's tables have ten million cells, so msgspec writes them. A JSON array is numbers with
commas between them, and a cell that it would spell otherwise is handed to it ready written.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Raw, json

from gridest.report.text import as_text

_NEEDS_QUOTES = re.compile(r'[",\r\n]')
_ROWS_AT_ONCE = 4096  # whose cells fit the processor's cache
_ROW_END = b"\xff"  # which no UTF-8 text contains
_BLANK = Raw(b"")


def csv_blocks(columns: Mapping[str, np.ndarray]) -> Iterator[bytes]:
    """A whole file with its header, in pieces, so that a large one need not be held in memory."""
    yield _utf8(csv_line(columns) + "\r\n")
    for start in range(0, max(map(len, columns.values())), _ROWS_AT_ONCE):
        rows = _rows([column[start : start + _ROWS_AT_ONCE] for column in columns.values()])
        yield b"\r\n".join([*rows, b""])


def csv_bytes(columns: Mapping[str, np.ndarray]) -> bytes:
    """A whole file with its header."""
    return b"".join(csv_blocks(columns))


def csv_lines(columns: Iterable[np.ndarray]) -> list[str]:
    """Each row as a line without its end."""
    return [row.decode() for row in _rows(list(columns))]


def csv_line(cells: Iterable[object]) -> str:
    """One row as a line without its end."""
    return ",".join(map(_cell, cells))


def _rows(columns: Sequence[np.ndarray]) -> list[bytes]:
    """All cells go into one array, with a mark after each row, at which its text is cut."""
    width = len(columns) + 1
    cells: list[object] = [Raw(_ROW_END)] * (width * len(columns[0]))
    for place, column in enumerate(columns):
        cells[place::width] = _numbers(column) if column.dtype.kind in "fiu" else _texts(column)
    rows = json.encode(cells).split(_ROW_END)[:-1]
    return [row[1:-1] for row in rows]  # without the comma or bracket on either side


def _numbers(column: np.ndarray) -> list[object]:
    """msgspec writes a number as `repr` does, unless it has an exponent or is not finite."""
    cells: list[object] = column.tolist()
    if column.dtype.kind == "f":
        size = np.abs(column.astype(float))
        for row in np.flatnonzero(np.isnan(size)).tolist():
            cells[row] = _BLANK
        for row in np.flatnonzero((size > 0) & (size < 1e-4) | (size >= 1e16)).tolist():
            cells[row] = Raw(repr(cells[row]))
    return cells


def _texts(column: np.ndarray) -> list[object]:
    """Most columns have few distinct values, and each is written once."""
    values = column.tolist()
    distinct = set(values)
    if column.dtype.kind == "O" and not all(isinstance(value, str) for value in distinct):
        return list(map(_written, values))  # 1, 1.0 and True would pass for the same
    written = {value: _written(value) for value in distinct}
    return list(map(written.__getitem__, values))


def _written(value: object) -> Raw:
    return Raw(_utf8(_cell(value)))


def _cell(value: object) -> str:
    if value is None or value != value:
        return ""
    text = as_text(value) if isinstance(value, str) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")
