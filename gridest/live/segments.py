"""A segment: a folder of CSV files that hold the same run of frames, a line for each."""

import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gridest.core.errors import InputError
from gridest.live.snapshot import Result
from gridest.power.results.finding_table import COLUMNS
from gridest.power.results.tables import Table
from gridest.report.csv_table import csv_line
from gridest.report.history import HistoryFile, append_together
from gridest.report.text import printable

VERSION = 1

_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.v(\d+)")
_DEVIATIONS = {"vm_pu": "vm_std_pu", "va_degree": "va_std_degree"}
_BY_BUS = (*_DEVIATIONS, *_DEVIATIONS.values(), "trusted")
_FILES = (*_BY_BUS, "findings", "frames")
_FRAME_COLUMNS = (
    "time",
    "utc",
    "number",
    "trusted",
    "delay",
    "findings",
    "angle_reference",
    "problems",
    "notes",
)
_FEWEST_DECIMALS, _MOST_DECIMALS = 4, 13


class Segment:
    """The one being written. Lines wait in memory until `flush`."""

    def __init__(self, parent: Path, first: Result) -> None:
        start = datetime.fromtimestamp(first.time, UTC)
        self.folder = parent / f"{start:%Y%m%dT%H%M%S.%f}Z.v{VERSION}"
        self.buses = first.bus()["bus"]
        self.size = 0  # about so many bytes, with the lines that wait
        self._files = {name: HistoryFile(self.folder / f"{name}.csv") for name in _FILES}
        self._lines: dict[str, list[str]] = {name: [] for name in _FILES}

    def add(self, result: Result, delay: float | None) -> None:
        for name, lines in _lines(result, delay).items():
            self._lines[name] += lines
            self.size += sum(map(len, lines))

    def flush(self) -> None:
        if not self._files["frames"].size:  # all files exist before any of them holds a frame
            headers = dict.fromkeys(_BY_BUS, _line("time", *self.buses.tolist()))
            headers |= {"findings": _line("time", *COLUMNS), "frames": _line(*_FRAME_COLUMNS)}
            append_together({self._files[name]: [header] for name, header in headers.items()})
        append_together({self._files[name]: lines for name, lines in self._lines.items() if lines})
        self._lines = {name: [] for name in _FILES}

    def is_intact(self) -> bool:
        """False once someone has moved or changed a file."""
        return all(_size(file.path) == file.size for file in self._files.values())


def segments(parent: Path) -> list[Path]:
    """The oldest first."""
    found = []
    for folder in sorted(parent.iterdir()):
        if (name := _NAME.fullmatch(folder.name)) and folder.is_dir() and not folder.is_symlink():
            if int(name[1]) > VERSION:
                raise InputError(f"{folder} was written by a newer gridest: choose another folder")
            found.append(folder)
    return found


def size_of(folder: Path) -> int:
    return sum(map(_size, _paths(folder)))


def remove(folder: Path) -> None:
    for path in _paths(folder):
        path.unlink()
    with suppress(OSError):  # the user has put something else there
        folder.rmdir()


def mend(folder: Path) -> float | None:
    """Cut the files back to the last frame that all hold whole, and return its time.

    A segment with no such frame is removed.
    """
    paths = _paths(folder)
    lasts = [_last_line(path, math.inf)[0] for path in paths if path.stem != "findings"]
    last = min(lasts, default=-math.inf)
    if last == -math.inf:
        remove(folder)
        return None
    for path in paths:
        if (end := _last_line(path, last)[1]) < _size(path):
            os.truncate(path, end)
    return last


def _last_line(path: Path, until: float) -> tuple[float, int]:
    """The time and the end of the last whole line up to `until`. The header's time is -inf."""
    if not _size(path):
        return -math.inf, 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n") + 1
        while end and (start := text.rfind(b"\n", 0, end - 1) + 1):
            line = text[start:end]
            with suppress(ValueError):
                # After a power cut, a file can have zeros in place of what was last written.
                if (time := float(line.partition(b",")[0])) <= until and b"\0" not in line:
                    return time, end
            end = start
    return -math.inf, end


def _paths(folder: Path) -> list[Path]:
    return [path for name in _FILES if (path := folder / f"{name}.csv").exists()]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _lines(result: Result, delay: float | None) -> dict[str, list[str]]:
    time = float(result.time)
    lines = {name: [f"{time},{_cells(values)}"] for name, values in _rounded(result.bus())}
    findings = zip(*(column.tolist() for column in result.findings().values()), strict=True)
    lines["findings"] = [_line(time, *row) for row in findings]
    frame = _line(
        time,
        datetime.fromtimestamp(time, UTC).isoformat(timespec="microseconds"),
        result.number,
        result.trusted,
        None if delay is None else round(delay, 5),
        len(lines["findings"]),
        "; ".join(sorted(set(result.bus()["angle_reference"].tolist()) - {""})),
        "; ".join(result.problems),
        "; ".join(result.notes),
    )
    return lines | {"frames": [frame]}


def _rounded(bus: Table) -> Iterator[tuple[str, np.ndarray]]:
    """Each value and its deviation, to the deviation's third digit."""
    for value, deviation in _DEVIATIONS.items():
        with np.errstate(divide="ignore"):
            decimals = 2 - np.floor(np.log10(bus[deviation]))
        scale = 10.0 ** np.fmax(np.fmin(decimals, _MOST_DECIMALS), _FEWEST_DECIMALS)
        yield value, np.rint(bus[value] * scale) / scale
        yield deviation, np.rint(bus[deviation] * scale) / scale
    yield "trusted", bus["trusted"].astype(np.uint8)


def _cells(values: np.ndarray) -> str:
    """A JSON list is CSV but for its brackets and nulls, and msgspec writes it fastest."""
    return msgspec.json.encode(values.tolist())[1:-1].replace(b"null", b"").decode()


def _line(*cells: Any) -> str:
    """With line breaks spelt out, so that a line's end is a record's end."""
    return csv_line(printable(cell) if isinstance(cell, str) else cell for cell in cells)
