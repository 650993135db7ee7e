"""The CSV writer, against Python's own."""

import csv
import io

import numpy as np
import pytest

from gridest.report.csv_table import csv_bytes, csv_line, csv_lines
from gridest.report.text import as_text


def by_csv_module(columns):
    text = io.StringIO()
    for row in [columns, *zip(*(column.tolist() for column in columns.values()), strict=True)]:
        cells = [as_text(c) if isinstance(c, str) else "" if c != c else c for c in row]
        csv.writer(text).writerow(cells)
    return text.getvalue().encode("utf-8", "backslashreplace")


@pytest.mark.parametrize("rows", [0, 1, 4096, 9000])
def test_every_kind_of_column_is_written_as_the_csv_module_would(rows):
    random = np.random.default_rng(rows)
    edges = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 9.999e-5, 1e16, 1e16 - 2, 5e-324, 100.0]
    words = ["", "a,b", 'say "hi"', "two\nlines", "cr\r", "=1+1", " -x", "-3", "Łódź", "\ud800"]
    words += ["null", "],[", "\xff", "\udcff"]  # like what stands between the encoder's cells
    columns = {
        "any bits": np.frombuffer(random.bytes(8 * rows)),
        "=usual": random.normal(size=rows) * 10.0 ** random.integers(-6, 18, rows),
        "single": random.normal(size=rows).astype(np.float32),
        "edges, too": random.choice(edges, rows),
        "whole": np.frombuffer(random.bytes(8 * rows), np.int64),
        "flag": random.random(rows) < 0.5,
        "text": random.choice(words, rows),
        "mixed": random.choice(np.array([1, 1.0, True, None, np.nan, *words], object), rows),
    }
    with np.errstate(invalid="ignore"):  # signalling NaNs
        expected = by_csv_module(columns)
        assert csv_bytes(columns) == expected
        lines = [csv_line(columns), *csv_lines(columns.values())]
    assert len(lines) == 1 + rows and "\r\n".join([*lines, ""]).encode() == expected
