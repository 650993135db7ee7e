"""Scans in the wide form: a row for each time, and a column for each meter or control."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.power.inputs.controls import Target
from gridest.power.inputs.scans.directory import TIME, Directory
from gridest.power.inputs.scans.scan import NoScans, Scan, note_faults, read_time, set_controls
from gridest.power.inputs.tables.numerals import Faults
from gridest.power.inputs.tables.sheet import Sheet
from gridest.power.inputs.tables.wide_line import WideLine

BLOCK = 1 << 20  # cells of a DataFrame that are converted at once


def wide_scans(sheet: Sheet, directory: Directory) -> Iterator[Scan]:
    """The header is checked at once, and each row when its scan is taken."""
    time = sheet.column(*TIME)
    assert time is not None
    if "quality" in sheet.headings and not directory.has_name("quality"):
        raise InputError(f"{sheet.name}: only scans in the long form can have a quality column")
    targets: dict[int | Target, int] = {}
    for at, title in enumerate(sheet.titles):
        if title and at != time:
            target = directory.find(title, f"{sheet.name}, column {at + 1}")
            if target is not None and targets.setdefault(target, at) != at:
                raise InputError(
                    f"{sheet.name}: columns {targets[target] + 1} and {at + 1} are both {title!r}"
                )
    controls = {target: at for target, at in targets.items() if isinstance(target, Target)}
    meters = {target: at for target, at in targets.items() if isinstance(target, int)}
    if directory.size and not meters:
        raise NoScans(f"{sheet.name} has no column for any of the meters")
    return _scans(sheet, directory, time, meters, controls)


def _scans(
    sheet: Sheet,
    directory: Directory,
    time: int,
    meters: dict[int, int],
    controls: dict[Target, int],
) -> Iterator[Scan]:
    """`time` is a column, as is each value of `meters` and `controls`."""
    rows = np.array(list(meters), int)
    numeric, stating = list(meters.values()), list(controls.values())

    def place(number: Any, columns: list[int], at: int) -> str:
        return f"row {number}, column {sheet.titles[columns[at]]!r}"

    number = None
    for number, (values, faults), (when, *states) in _split(sheet, numeric, [time, *stating]):
        scan = directory.new_scan(read_time(sheet, number, when))
        scan.values[rows] = values
        note_faults(scan, sheet, faults, partial(place, number, numeric))
        stated = zip(controls, states, strict=True)
        set_controls(scan, sheet, stated, partial(place, number, stating))
        yield scan
    if number is None:
        raise NoScans(f"{sheet.name} has no scans")


def _split(
    sheet: Sheet, numeric: list[int], other: list[int]
) -> Iterator[tuple[Any, tuple[np.ndarray, Faults], Sequence[Any]]]:
    """For each row: its number, the numbers in the `numeric` columns, and the `other` cells."""
    read = sheet.read_numbers
    if sheet.frame is None:
        take, columns, rest = _taker(numeric), np.array(numeric, int), np.array(other)
        for number, cells in sheet.rows(complete=True):
            if isinstance(cells, WideLine):
                yield number, cells.numbers(columns, read), cells.texts(rest)
            else:
                yield number, read(take(cells)), [cells[at] for at in other]
        return
    step = max(BLOCK // len(sheet.titles), 1)
    for start in range(0, len(sheet.frame), step):
        block = sheet.frame.iloc[start : start + step]
        values = np.ascontiguousarray(block.take(numeric, axis=1).to_numpy())
        others = block.take(other, axis=1).itertuples(index=False, name=None)
        yield from zip(block.index, map(read, values), others, strict=True)


def _taker(columns: list[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Picks these columns from a row. They mostly stand together, and then a slice is quickest."""
    first = columns[0] if columns else 0
    if columns == list(range(first, first + len(columns))):
        return itemgetter(slice(first, first + len(columns)))
    return itemgetter(*columns)
