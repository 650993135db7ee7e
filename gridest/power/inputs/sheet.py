"""Tables as people save them: any usual separator or decimal mark, a title, empty rows, Excel."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from fastnumbers import try_array

from gridest.core.errors import InputError
from gridest.power.inputs.limits import check_file, check_size
from gridest.power.inputs.text import cell_text

HEADER_WITHIN = 50  # rows
MAX_LINE = 1 << 27  # characters: a scan of five million meters
CHUNK = 20_000  # rows
WORKBOOKS = (".xlsx", ".xlsm")
BLANKS = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "none", "<na>"])
DECIMAL_COMMA = re.compile(r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # a thousand and more, or one and a bit?

Row = tuple[int, Sequence[Any]]  # its number in the file, and its cells
IsHeader = Callable[[list[str]], bool]


def heading(cell: Any) -> str:
    """A column's title in one spelling: `Std Dev` is `std_dev`."""
    return "_".join(cell_text(cell).lower().replace("-", " ").split())


class Sheet:
    """One pass over a CSV file, an Excel workbook or a DataFrame, from the header on.

    The header is the first row whose headings `is_header` accepts; `expected` describes it.
    """

    def __init__(
        self, source: Any, label: str, is_header: IsHeader, expected: str, *, endless: bool = False
    ) -> None:
        self.frame = source if isinstance(source, pd.DataFrame) else None
        self._mark = ""  # the decimal mark, once a number has shown it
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
                self._rows = _workbook_rows(check_file(path), is_header)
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

    def column(self, *names: str) -> int | None:
        """The position of the one column that has one of these headings."""
        found = [at for at, title in enumerate(self.headings) if title in names]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns for {names[0]}")
        return found[0] if found else None

    def rows(self, *, complete: bool = False) -> Iterator[Row]:
        """The rows, each as wide as the header. A file's empty rows are skipped.

        With `complete`, a short line of text is an error: its cells may have slipped.
        """
        if self.frame is not None:
            yield from ((row[0], row[1:]) for row in self.frame.itertuples(name=None))
        width = len(self.titles)
        least = len(np.trim_zeros(list(map(len, self.titles)), "b")) if complete else 0
        for number, cells in self._rows:
            if not any(map(cell_text, cells)):
                continue
            if len(cells) != width:
                if any(map(cell_text, cells[width:])) or (self._separator and len(cells) < least):
                    raise InputError(
                        f"{self.name}, row {number}: {len(cells)} cells under {width} headings"
                    )
                cells = [*cells[:width], *[""] * (width - len(cells))]
            yield number, cells

    def chunks(self) -> Iterator[pd.DataFrame]:
        """The rows in blocks, indexed by row number, with the columns numbered from 0."""
        if self.frame is not None:
            numbered = self.frame.copy(deep=False)
            numbered.columns = pd.RangeIndex(len(self.titles))
            yield numbered
            return
        rows = self.rows()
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
        if isinstance(cells, pd.Series | np.ndarray) and cells.dtype.kind in "fiu":
            values = np.array(cells, float)
        else:
            values = self._parse(cells.tolist() if hasattr(cells, "tolist") else cells, place)
        for at in np.flatnonzero(np.isinf(values))[:1]:
            raise InputError(f"{self.name}, {place(at)}: {values[at]} is not a finite number")
        return values

    def whole_numbers(self, cells: Any, place: Callable[[int], str]) -> np.ndarray:
        """Cells as integers, none of them blank."""
        values = self.numbers(cells, place)
        for at in np.flatnonzero((values != np.round(values)) | (np.abs(values) > 2**53))[:1]:
            found = "a blank" if np.isnan(values[at]) else values[at]
            raise InputError(f"{self.name}, {place(at)}: expected a whole number, found {found}")
        return values.astype(int)

    def _parse(self, cells: Sequence[Any], place: Callable[[int], str]) -> np.ndarray:
        with suppress(TypeError, ValueError):
            return self._plain(cells)
        # Cell by cell, then, to accept more or to name the culprit.
        commas = (cell.strip() for cell in cells if isinstance(cell, str) and "," in cell)
        if not self._mark and any(
            DECIMAL_COMMA.fullmatch(c) and not GROUPED.fullmatch(c) for c in commas
        ):
            self._mark = ","
        return np.array([self._number(cell, place, at) for at, cell in enumerate(cells)], float)

    def _plain(self, cells: Sequence[str]) -> np.ndarray:
        """All at once, if all are empty or plain numbers with the table's decimal mark."""
        joined = "\n".join(cells)
        if not joined.isascii() or ("." if self._mark == "," else ",") in joined:
            raise ValueError  # fastnumbers would read a footnote's ² as 2
        texts = joined.replace(",", ".").split("\n") if self._mark == "," else cells
        values = try_array(texts, on_fail=lambda text: float(text.replace("_", "?") or "nan"))
        if len(values) != len(cells):
            raise ValueError
        if "." in joined:
            self._mark = "."
        return values

    def _number(self, cell: Any, place: Callable[[int], str], at: int) -> float:
        if isinstance(cell, int | float | np.number) and not isinstance(cell, bool):
            return float(cell)
        text = cell_text(cell).replace("−", "-")
        if text.lower() in BLANKS:
            return np.nan
        try:
            value = float(text.replace(",", ".").replace("_", "?"))
        except ValueError:
            grouped = re.fullmatch(r"-?\d[\d.,'\s]+", text)
            hint = ": use no thousands separators" if grouped else ""
            raise InputError(
                f"{self.name}, {place(at)}: {text[:40]!r} is not a number{hint}"
            ) from None
        if mark := "," if "," in text else "." if "." in text else "":
            unclear = not self._mark and self._separator != ";" and GROUPED.fullmatch(text)
            if unclear or self._mark not in ("", mark):
                raise InputError(
                    f"{self.name}, {place(at)}: cannot tell what {mark!r} means in {text!r}: "
                    "use one decimal mark throughout, and no thousands separators"
                )
            self._mark = mark
        return value

    def _text_rows(self, path: Path, is_header: IsHeader) -> Iterator[Row]:
        try:
            with path.open(encoding="utf-8-sig", newline="") as file:
                lines = _lines(file, path)
                for above, line in enumerate(islice(lines, HEADER_WITHIN)):
                    for separator in ",;\t|":
                        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
                        if separator not in line or not is_header(_headings(line, dialect)):
                            continue
                        self._separator = separator
                        reader = csv.reader(chain([line], lines), **dialect)
                        for cells in reader:
                            yield above + reader.line_num, cells
                        return
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
        except csv.Error as error:
            raise InputError(f"cannot read {path}: {error}; is a quote left open?") from error


def _headings(line: str, dialect: dict[str, Any]) -> list[str]:
    try:
        return [heading(cell) for cell in next(csv.reader([line], **dialect))]
    except csv.Error:  # with the wrong separator, a long line is one huge cell
        return []


def _lines(file: io.TextIOBase, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise InputError(f"{path} has a line longer than the limit of {MAX_LINE:,} characters")
        yield line


def _workbook_rows(path: Path, is_header: IsHeader) -> Iterator[Row]:
    """The rows of the one worksheet that has such a header."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            found = {}
            for page in book.worksheets:
                page.reset_dimensions()  # some programs state them wrongly
                rows = enumerate(page.iter_rows(values_only=True), 1)
                for number, cells in islice(rows, HEADER_WITHIN):
                    if is_header([heading(cell) for cell in cells]):
                        found[page.title] = chain([(number, cells)], rows)
                        break
            if len(found) > 1:
                raise InputError(f"{path} has such a table on several sheets: {list(found)}")
            yield from chain(*found.values())
    except InputError:
        raise
    except Exception as error:  # a damaged workbook can fail anywhere in openpyxl
        raise InputError(f"cannot read {path} as an Excel workbook: {error}") from error
