"""Tables as people save them: any usual separator or decimal mark, a title, empty rows, Excel."""

import csv
import io
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.power.inputs.encoding import open_text
from gridest.power.inputs.limits import HEADER_WITHIN, check_file
from gridest.power.inputs.tables.bad_rows import BadRows
from gridest.power.inputs.tables.numerals import Faults, Numerals
from gridest.power.inputs.tables.wide_line import wide_line
from gridest.power.inputs.tables.workbook import Row, Uncalculated, workbook_rows
from gridest.power.inputs.text import cell_text, identifiers

MAX_LINE = 1 << 27  # characters: a scan of five million meters
CHUNK = 20_000  # rows
WIDE = 500  # columns, from which a compiled pass over each line pays
WORKBOOKS = (".xlsx", ".xlsm")
SEPARATORS = ",;\t|"

IsHeader = Callable[[list[str]], bool]


def heading(cell: Any) -> str:
    """A column's title in one spelling: `Std Dev` is `std_dev`."""
    return "_".join(cell_text(cell).lower().replace("-", " ").split())


class Sheet:
    """One pass over a CSV file, an Excel workbook or a DataFrame, from the header on.

    The header is the first row whose headings `is_header` accepts; `expected` describes it.

    used: the headings of the columns that are read; by default all.
    uncut: the headings of columns in which a cell that was cut short would pass for another.
    endless: the file has any length and may be a pipe, and all of its columns are `uncut`.
        Its rows may come as `WideLine`s.
    """

    def __init__(
        self,
        source: Any,
        label: str,
        is_header: IsHeader,
        expected: str,
        *,
        used: Collection[str] | None = None,
        uncut: Collection[str] = (),
        endless: bool = False,
    ) -> None:
        self._used = used
        self._uncut = uncut
        self._endless = endless
        self._unfinished = False  # the line just read has nothing to show that it is whole
        self.frame = source if isinstance(source, pd.DataFrame) else None
        self._separator = ""
        self._rows: Iterator[Row] = iter(())
        header: Sequence[Any] = ()
        if self.frame is not None:
            self.name = self.frame.attrs.get("source", label)
            header = self.frame.columns.tolist()
        elif isinstance(source, str | os.PathLike):
            path = Path(source)
            self.name = str(path)
            if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
                raise InputError(f"{path}: save it as .xlsx or as CSV")
            if path.suffix.lower() in WORKBOOKS:
                self._rows = workbook_rows(
                    check_file(path), lambda cells: is_header([heading(cell) for cell in cells])
                )
            else:
                self._rows = self._text_rows(path if endless else check_file(path), is_header)
            header = next(self._rows, (0, ()))[1]
        else:
            raise InputError(f"{label} must be a DataFrame or a path, not {type(source).__name__}")
        self.titles = [cell_text(cell) for cell in header]
        self.headings = [heading(title) for title in self.titles]
        if not is_header(self.headings):
            where = "" if self.frame is not None else f" in its first {HEADER_WITHIN} rows"
            raise InputError(f"{self.name} does not have {expected}{where}")
        self.bad_rows = BadRows(self.name)
        self._numerals = Numerals(self._separator)

    def column(self, *names: str) -> int | None:
        """The position of the one column that has one of these headings."""
        found = [at for at, title in enumerate(self.headings) if title in names]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns for {names[0]}")
        return found[0] if found else None

    def rows(self, *, complete: bool = False, gather: bool = False) -> Iterator[Row]:
        """The rows, each as wide as the header. A file's empty rows are skipped.

        With `complete`, a short line of text is an error: its cells may have slipped.
        With `gather`, a faulty row is noted in `bad_rows` and passed on, instead of being raised.
        """
        if self.frame is not None:
            yield from zip(
                self.frame.index, self.frame.itertuples(index=False, name=None), strict=True
            )
        width = len(self.titles)
        least = len(np.trim_zeros(list(map(len, self.titles)), "b")) if complete else 0
        is_workbook = not self._separator
        position = 0
        for number, cells in self._rows:
            may_be_empty = is_workbook or not cells or not cells[0].strip()  # the quicker test
            if may_be_empty and not any(map(cell_text, cells)):
                continue
            if len(cells) != width or self._unfinished or is_workbook:
                if fault := self._fault(cells, least):
                    self.bad_rows.add_described({position: f"row {number}{fault}"})
                    if not gather:
                        self.bad_rows.check()
                cells = [*cells[:width], *[""] * (width - len(cells))]
            yield number, cells
            position += 1

    def _fault(self, cells: Sequence[Any], least: int) -> str:
        """What is wrong with a row as it was saved, worded to follow the row's number."""
        width = len(self.titles)
        if self._unfinished and len(cells) <= width:
            last = self.headings[len(cells) - 1]
            # A quality's word that was cut short is unknown, or means the same.
            is_word = last == "quality" and len(cells) == width and cells[-1].strip().isalpha()
            if (self._endless or last in self._uncut) and not is_word:
                return (
                    f": the file ends at {cells[-1][:40]!r} with no line break, so it may have "
                    "been cut short. If it is whole, add a line break at its end"
                )
        if any(map(cell_text, cells[width:])) or (self._separator and len(cells) < least):
            return f": {len(cells)} cells under {width} headings"
        if not self._separator:
            for title, name, cell in zip(self.titles, self.headings, cells, strict=False):
                if isinstance(cell, Uncalculated) and (self._used is None or name in self._used):
                    return f", {title}: {cell}"
        return ""

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows in blocks, indexed by row number, with the columns numbered from 0.

        Faulty rows are noted in `bad_rows`, which the caller checks.
        """
        if self.frame is not None:
            numbered = self.frame.copy(deep=False)
            numbered.columns = pd.RangeIndex(len(self.titles))
            yield numbered
            return
        rows = self.rows(gather=True)
        while True:
            numbers: list[int] = []
            flat: list[Any] = []  # a list for each row would keep the garbage collector busy
            for number, cells in islice(rows, CHUNK):
                numbers.append(number)
                flat += cells
            if not numbers:
                return
            block = np.fromiter(flat, object).reshape(len(numbers), -1)
            yield pd.DataFrame(block, index=np.array(numbers), dtype=object)

    def numbers(self, cells: Any, place: Callable[[int], str]) -> np.ndarray:
        """Cells as finite floats, NaN where blank. `place` names a cell by its position."""
        values, faults = self.read_numbers(cells)
        if faults:
            first = min(faults)
            raise InputError(f"{self.name}, {place(first)}: {faults[first]}")
        return values

    def read_numbers(self, cells: Any) -> tuple[np.ndarray, Faults]:
        """Cells as finite floats, NaN where blank or faulty, and the faults."""
        return self._numerals.read(cells)

    def read_whole_numbers(self, cells: Any) -> tuple[np.ndarray, Faults]:
        """Cells as integers, -1 where blank or faulty, and the faults."""
        values, faults = self.read_numbers(cells)
        for at in np.flatnonzero((values != np.round(values)) | (np.abs(values) > 2**53)).tolist():
            found = "a blank" if np.isnan(values[at]) else values[at]
            faults.setdefault(at, f"expected a whole number, found {found}")
            values[at] = -1
        return values.astype(int), faults

    def read_ids(self, cells: Any, as_text: bool) -> tuple[np.ndarray, Faults]:
        """Cells as identifiers, and the faults. Text is never taken for a number: 007 is not 7."""
        if not as_text:
            return self.read_whole_numbers(cells)
        ids = identifiers(cells, self.name)
        blanks = np.flatnonzero(ids == "").tolist()
        return ids, dict.fromkeys(blanks, "expected an identifier, found a blank")

    def _text_rows(self, path: Path, is_header: IsHeader) -> Iterator[Row]:
        try:
            with open_text(path, endless=self._endless) as file:
                lines = self._lines(file)
                for above, line in enumerate(islice(lines, HEADER_WITHIN)):
                    for separator in SEPARATORS:
                        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
                        if separator not in line or not is_header(_headings(line, dialect)):
                            continue
                        self._separator = separator
                        reader = csv.reader(chain([line], lines), **dialect)
                        header = next(reader)
                        yield above + reader.line_num, header
                        if self._endless and len(header) >= WIDE:
                            yield from self._wide_rows(lines, above + reader.line_num, dialect)
                            return
                        for cells in reader:
                            yield above + reader.line_num, cells
                        return
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is cut inside a character, or does not go on in {error.encoding} as it "
                "starts: save it as CSV UTF-8"
            ) from error
        except csv.Error as error:
            raise InputError(f"cannot read {path}: {error}; is a quote left open?") from error

    def _wide_rows(self, lines: Iterator[str], number: int, dialect: Any) -> Iterator[Row]:
        """The rows after line `number`."""
        width = len(self.titles)
        for line in lines:
            if cells := wide_line(line, width, self._separator, self._numerals.mark):
                number += 1
                yield number, cells
            else:
                reader = csv.reader(chain([line], lines), **dialect)
                texts = next(reader)
                number += reader.line_num
                yield number, texts

    def _lines(self, file: io.TextIOBase) -> Iterator[str]:
        while line := file.readline(MAX_LINE):
            if line[-1] not in "\r\n":
                if len(line) == MAX_LINE:
                    raise InputError(
                        f"{self.name} has a line longer than the limit of {MAX_LINE:,} characters"
                    )
                closes_quote = line.endswith('"') and line.count('"') % 2 == 0
                self._unfinished = not closes_quote
            yield line


def _headings(line: str, dialect: dict[str, Any]) -> list[str]:
    try:
        return [heading(cell) for cell in next(csv.reader([line], **dialect))]
    except csv.Error:  # with the wrong separator, a long line is one huge cell
        return []
