"""Scans in the long form: a row for each value, with its time, its meter and perhaps a quality."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.power.inputs.controls import Target
from gridest.power.inputs.scans.directory import IDENTITY, NAME, TIME, Directory, place_key
from gridest.power.inputs.scans.scan import NoScans, Scan, note_faults, read_time, set_controls
from gridest.power.inputs.tables.quality import unknown_quality, verdicts
from gridest.power.inputs.tables.sheet import CHUNK, Sheet
from gridest.power.inputs.text import cell_text, distinct
from gridest.power.model.arrays import ranks
from gridest.power.model.controls import parse_control

REMEMBERED_TIMES = 1000  # the first ones, to notice a table that is sorted by meter
REMEMBERED_LABELS = 1_000_000  # besides two for each meter: a shared table has other areas' too

# In place of a meter's row.
_SKIPPED, _CONTROL, _UNSEEN = -1, -2, -3


class _Block(NamedTuple):
    """Rows that follow each other and have one time."""

    time: str
    numbers: list[Any]
    cells: list[Any]  # row after row: a list for each would keep the garbage collector busy
    width: int
    is_last: bool  # of its time

    def column(self, at: int) -> list[Any]:
        return self.cells[at :: self.width]

    def row(self, at: int) -> list[Any]:
        return self.cells[at * self.width : (at + 1) * self.width]


def long_scans(sheet: Sheet, directory: Directory) -> Iterator[Scan]:
    """The header is checked at once, and each row when its scan is taken."""
    time, value, quality = sheet.column(*TIME), sheet.column("value"), sheet.column("quality")
    assert time is not None and value is not None
    labels = _Labels(sheet, directory)
    if sheet.frame is not None:
        sheet.frame = _tidied(sheet.frame, time, labels.columns, sheet.name)

    def scans() -> Iterator[Scan]:
        gathering = None
        for block in _blocks(sheet, time):
            gathering = gathering or _Gathering(sheet, directory, labels, block.time)
            gathering.add(block, value, quality)
            if block.is_last:
                yield gathering.finished()
                gathering = None

    return scans()


def _tidied(frame: pd.DataFrame, time: int, naming: list[int], name: str) -> pd.DataFrame:
    """With cells that equal their like, as NaN does not, and the rows of each time together."""
    frame = frame.copy(deep=False)
    codes, times = distinct(frame.iloc[:, time], f"{name}, time")
    frame.isetitem(time, times.astype(object)[codes])
    for column in naming:
        cells = frame.iloc[:, column]
        frame.isetitem(column, np.where(cells.isna(), "", cells.to_numpy(object)))
    return frame.iloc[np.argsort(codes, kind="stable")]


def _blocks(sheet: Sheet, column: int) -> Iterator[_Block]:
    """A scan's last block comes as soon as a row has another time in this column."""
    width = len(sheet.titles)
    earlier: set[str] = set()
    time, spelling = "", object()
    numbers: list[Any] = []
    flat: list[Any] = []
    for number, cells in sheet.rows():
        if cells[column] != spelling or len(numbers) == CHUNK:
            spelling = cells[column]
            new_time = read_time(sheet, number, spelling)
            if new_time in earlier:
                raise InputError(
                    f"{sheet.name}, row {number}: time {new_time} comes back after another: "
                    "sort the table by time"
                )
            if numbers:
                is_last = new_time != time
                yield _Block(time, numbers, flat, width, is_last)
                if is_last and len(earlier) < REMEMBERED_TIMES:
                    earlier.add(time)
            time, numbers, flat = new_time, [], []
        numbers.append(number)
        flat += cells
    if not numbers:
        raise NoScans(f"{sheet.name} has no scans")
    yield _Block(time, numbers, flat, width, is_last=True)


class _Labels:
    """What each row is about. Only the first with its naming cells is looked up."""

    def __init__(self, sheet: Sheet, directory: Directory) -> None:
        self._source, self._directory = sheet.name, directory
        self._naming = [sheet.column(*NAME), *map(sheet.column, IDENTITY)]
        self.columns = [column for column in self._naming if column is not None]
        self._rows: dict[Any, int] = {}
        self._targets: dict[Any, Target] = {}

    def find(self, block: _Block) -> tuple[np.ndarray, dict[int, Target]]:
        """Each one's row among the meters, and the controls by their positions in the block."""
        if len(self._rows) > REMEMBERED_LABELS + 2 * self._directory.size:
            self._rows.clear()
            self._targets.clear()
        columns = [block.column(column) for column in self.columns]
        keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        rows = np.fromiter(map(self._rows.get, keys, repeat(_UNSEEN)), int, len(keys))
        for at in np.flatnonzero(rows == _UNSEEN).tolist():
            found = self._directory.find(self.label(block, at), self._place(block, at))
            if isinstance(found, Target):
                self._targets[keys[at]], found = found, _CONTROL
            rows[at] = self._rows[keys[at]] = _SKIPPED if found is None else found
        controls = np.flatnonzero(rows == _CONTROL).tolist()
        return rows, {at: self._targets[keys[at]] for at in controls}

    def label(self, block: _Block, at: int) -> str:
        """As the wide form would head its column."""
        cells = block.row(at)
        name, *parts = ("" if each is None else cell_text(cells[each]) for each in self._naming)
        if name:
            return name
        measurement_type, element_type, element, side = parts
        if not measurement_type:
            raise InputError(f"{self._place(block, at)}: it does not say which meter it is")
        if not self._directory.has_text_ids:
            element, side = element.removesuffix(".0"), side.removesuffix(".0")
        if parse_control(control := f"{element_type}.{element}.{measurement_type}"):
            return control
        return self._directory.as_key(place_key(measurement_type, element_type, element, side))

    def _place(self, block: _Block, at: int) -> str:
        return f"{self._source}, row {block.numbers[at]}"


class _Gathering:
    """One scan, as its blocks come in."""

    def __init__(self, sheet: Sheet, directory: Directory, labels: _Labels, time: str) -> None:
        self._sheet, self._directory, self._labels = sheet, directory, labels
        self._scan = directory.new_scan(time)
        self._is_given = np.zeros(directory.size, bool)
        self._repeats: Counter[str] = Counter()
        self._faults: list[tuple[Any, str]] = []  # with their rows' numbers

    def add(self, block: _Block, value: int, quality: int | None) -> None:
        """`value` and `quality` are columns."""
        rows, controls = self._labels.find(block)
        cells = np.fromiter(block.column(value), object)
        if quality is not None:
            cells[self._is_left_out(block, quality, rows != _SKIPPED)] = ""

        stating = list(controls)
        stated = zip(controls.values(), cells[stating], strict=True)
        set_controls(
            self._scan, self._sheet, stated, lambda at: f"row {block.numbers[stating[at]]}, value"
        )

        metered = np.flatnonzero(rows >= 0)
        rows = rows[metered]
        is_repeat = self._is_given[rows] | (ranks(rows) > 0)
        self._is_given[rows] = True
        for at in np.flatnonzero(is_repeat).tolist():
            rows[at] = self._next_in_place(block, metered[at])
        self._scan.values[rows], faults = self._sheet.read_numbers(cells[metered])
        self._faults += [(block.numbers[metered[at]], faults[at]) for at in sorted(faults)]

    def finished(self) -> Scan:
        faults = {at: fault for at, (_, fault) in enumerate(self._faults)}
        note_faults(self._scan, self._sheet, faults, lambda at: f"row {self._faults[at][0]}, value")
        return self._scan

    def _is_left_out(self, block: _Block, column: int, counts: np.ndarray) -> np.ndarray:
        """The rows whose quality is not good. In one that `counts`, it must be known."""
        cells = np.fromiter(block.column(column), object)
        is_good, is_unknown = verdicts(cells, f"{self._sheet.name}, quality")
        if len(wrong := np.flatnonzero(is_unknown & counts)):
            number, fault = block.numbers[wrong[0]], unknown_quality(cells[wrong[0]])
            raise InputError(f"{self._sheet.name}, row {number}, quality: {fault}")
        return ~is_good

    def _next_in_place(self, block: _Block, at: int) -> int:
        """A label that comes again means the next meter in the same place, if there is one."""
        label = self._labels.label(block, at)
        self._repeats[label] += 1
        key = f"{self._directory.as_key(label)}#{self._repeats[label] + 1}"
        row = self._directory.keys.get(key)
        if row is None or self._is_given[row]:
            raise InputError(
                f"{self._sheet.name}, row {block.numbers[at]}: {label!r} again at time {block.time}"
            )
        self._is_given[row] = True
        return row
