"""Streams of scans, wide and long."""

import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gridest.core.errors import InputError
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.scans import read_scans, scan_columns
from tests.power.common import case, table
from tests.power.inputs import grids

nan = np.nan
WIDE = """time,North V,p.line.0.from,p.line.0.from#2,q.bus.2,line.6.in_service
10:00,1.02,12.5,12.25,-3,
10:05,,13.5,13.75,-4,1
"""
LONG = """time,name,value
10:00,North V,1.02
10:00,p.line.0.from,12.5
10:00,p.line.0.from#2,12.25
10:00,q.bus.2,-3
10:05,line.6.in_service,TRUE
10:05,q.bus.2,-4
10:05,p.line.0.from,13.5
10:05,p.line.0.from,13.75
"""
LONG_BY_PLACE = """Time;Measurement type;Element type;Element;Side;Value
10:00;v;bus;0;;1,02
10:00;p;line;0;from;12,5
10:00;p;line;0;from;12,25
10:00;q;bus;2;;-3
10:05;P;Line;0;From;13,5
10:05;p;line;0;from;13,75
10:05;q;bus;2;;-4
10:05;in_service;line;6;;1
"""


@pytest.fixture(scope="module")
def setting():
    grid = grids.case("out_of_service").grid
    flow = ("p", "line", 0, 0, 0.1, "from")
    meters = grids.table(("v", "bus", 0, 1), flow, flow, ("q", "bus", 2, 0), ("v", "bus", 1, 1))
    return resolve(meters.assign(name=["North V", *[None] * 4]), grid).rows, grid


def saved(folder, text):
    path = folder / "scans.csv"
    path.write_text(text, "utf-8")
    return path


def check(scans):
    first, second = scans
    assert (first.time, first.controls) == ("10:00", [{}])
    assert (second.time, second.controls) == ("10:05", [{("line", 6, "in_service"): 1}])
    np.testing.assert_array_equal(first.values, [1.02, 12.5, 12.25, -3, nan])
    np.testing.assert_array_equal(second.values, [nan, 13.5, 13.75, -4, nan])


@pytest.mark.parametrize(
    "text",
    [
        *(WIDE, LONG, LONG_BY_PLACE),
        LONG.replace("TRUE", "1.000"),
        LONG_BY_PLACE.replace("6;;1", "6;;1,00E+00"),
        LONG.replace("\n", ",good\n").replace("value,good", "value,quality").rstrip(),
        "\ufeffExport of Monday\n\n" + WIDE.replace(",", "\t").replace("\n", "\r\n\r\n").upper(),
    ],
)
def test_every_form_of_file(setting, tmp_path, text):
    check(read_scans(saved(tmp_path, text), *setting))


@pytest.mark.parametrize("text", [WIDE, LONG])
def test_frames_and_workbooks(setting, tmp_path, text):
    frame = pd.read_csv(saved(tmp_path, text))
    before = frame.copy()
    check(read_scans(frame, *setting))
    check(read_scans(frame.set_index("time"), *setting))
    frame.to_excel(tmp_path / "scans.xlsx", index=False)
    check(read_scans(tmp_path / "scans.xlsx", *setting))
    pd.testing.assert_frame_equal(frame, before)


def test_headings(setting):
    assert scan_columns(setting[0]) == [*WIDE.split(",")[1:5], "v.bus.1"]


def test_an_area_picks_its_own_meters(setting, tmp_path):
    rows, grid = setting
    own, path = rows.take([0, 3]), saved(tmp_path, WIDE.replace("line.6", "line.60"))
    first, second = read_scans(path, own, grid, ignore_unknown=True)
    assert first.values.tolist() == [1.02, -3]
    assert second.controls == [{}]
    with pytest.raises(InputError, match=r"column 3: no meter is called 'p\.line\.0\.from'"):
        read_scans(path, own, grid)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE.replace("13.5,", ""), "row 3: 5 cells under 6 headings"),
        (WIDE.replace("13.5", "13,5"), "row 3: 7 cells under 6 headings"),
        (WIDE.replace("line.6", "line.9"), "row 3, .* line 9 cannot be switched in"),
        (WIDE.replace("line.6", "line.60"), "has no line 60"),
        (WIDE.replace("q.bus.2", "v.bus.0"), "columns 2 and 5 are both"),
        (WIDE.replace("10:05", ""), "row 3: the time is blank"),
        (WIDE + "Total,1,2,3,4,1\n", "row 4: 'Total' is not a time"),
        (WIDE.replace("time", "when"), "does not have a time column"),
        (WIDE.splitlines(True)[0], "has no scans"),
        (LONG[:-2], "row 9: .* cut short"),
        ("time,name,value,quality\n10:00,v.bus.0,1.02,19", "row 2: .* cut short"),
        ("time,name,value,quality\n10:00,v.bus.0,1.02,", "row 2: .* cut short"),
        ("time,v.bus.0\n10:00,1.02\n10:05,1.0", "row 3: .* cut short"),
        (WIDE.replace("line.6", "bus.1"), "column 6: bus 1 has no in_service that can be set"),
        (LONG + "10:05,q.bus.2,5\n", "row 10: 'q.bus.2' again at time 10:05"),
        (LONG + "10:00,v.bus.1,1\n", "row 10: time 10:00 comes back"),
    ],
)
def test_errors_name_the_place(setting, tmp_path, text, message):
    with pytest.raises(InputError, match=rf"scans\.csv.*{message}"):
        list(read_scans(saved(tmp_path, text), *setting))


@pytest.mark.parametrize("text", [WIDE, LONG])
@pytest.mark.parametrize("cell", ["Bad", "²", "1_3", "inf"])
def test_an_unreadable_cell_is_one_dropped_meter(setting, tmp_path, text, cell):
    first, second = read_scans(saved(tmp_path, text.replace("13.5", cell)), *setting)
    np.testing.assert_array_equal(second.values, [nan, nan, 13.75, -4, nan])
    (note,) = second.notes
    place = "row 3, column 'p.line.0.from'" if text == WIDE else "row 8, value"
    assert f"scans.csv, {place}: " in note and cell in note
    assert first.notes == second.complaints == []


def test_many_unreadable_cells_are_counted(setting, tmp_path):
    text = WIDE.replace("1.02,12.5,12.25,-3", "a,b,c,d")
    first, _ = read_scans(saved(tmp_path, text), *setting)
    assert len(first.notes) == 4 and "4 cells" in first.notes[-1]


def test_an_unreadable_status_switches_nothing_and_is_a_complaint(setting, tmp_path):
    _, second = read_scans(saved(tmp_path, WIDE.replace("-4,1", "-4,2")), *setting)
    assert second.controls == [{}]
    assert "row 3, column 'line.6.in_service', at 10:05: a status is 1 or 0" in second.complaints[0]


@pytest.mark.parametrize("shared", [False, True])
def test_an_attribute_that_an_element_lacks_is_refused(shared):
    grid = case("case14").grid
    rows = resolve(table("case14"), grid).rows
    frame = pd.DataFrame({"time": [0], "v.bus.0": [1.0], "shunt.0.tap_pos": [0]})
    with pytest.raises(InputError, match="shunt 0 has no tap_pos"):
        read_scans(frame, rows, grid, ignore_unknown=shared)
    with pytest.raises(InputError, match="has no shunt 7"):
        read_scans(frame.rename(columns={"shunt.0.tap_pos": "shunt.7.in_service"}), rows, grid)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("is_pipe", [False, True])
def test_excels_encodings(setting, tmp_path, encoding, is_pipe):
    rows, grid = setting
    rows = replace(rows, name=np.array(["Süd V", "", "", "", ""]))
    path, content = tmp_path / "scans.csv", WIDE.replace("North", "Süd").encode(encoding)
    if is_pipe:
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
    else:
        path.write_bytes(content)
    check(read_scans(path, rows, grid))


def test_numbers_are_read_to_the_last_bit(setting, tmp_path):
    random = np.random.default_rng(0)
    numbers = random.normal(size=500) * 10.0 ** random.integers(-300, 300, 500)
    text = "time,v.bus.0\n" + "".join(f"{t},{x!r}\n" for t, x in enumerate(numbers.tolist()))
    found = [scan.values[0] for scan in read_scans(saved(tmp_path, text), *setting)]
    assert found == numbers.tolist()


def test_memory_stays_flat(setting, tmp_path):
    lines = [WIDE.splitlines()[0], *(f"{time},1.0,2.0,3.0,4.0,1" for time in range(10_000))]
    scans = read_scans(saved(tmp_path, "\n".join(lines) + "\n"), *setting)
    tracemalloc.start()
    count = sum(1 for _ in scans)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_000
    assert peak < 100_000  # bytes; the file has twice as many


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_long_scan_may_span_several_blocks(setting, tmp_path, monkeypatch, size):
    monkeypatch.setattr("gridest.power.inputs.scans.long.CHUNK", size)
    check(read_scans(saved(tmp_path, LONG.replace("10:05,q", "10:05 ,q")), *setting))
    _, second = read_scans(saved(tmp_path, LONG.replace("13.75", "Bad")), *setting)
    assert "row 9, value" in second.notes[0]
    with pytest.raises(InputError, match=r"row 10: 'p\.line\.0\.from' again"):
        list(read_scans(saved(tmp_path, LONG + "10:05,p.line.0.from,5\n"), *setting))


def test_a_long_scan_from_a_pipe_comes_with_the_first_row_of_the_next(setting, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as reader:
        first = reader.submit(lambda: next(read_scans(path, *setting)))
        with path.open("w", buffering=1) as pipe:
            pipe.write("".join(LONG.splitlines(True)[:6]))
            assert first.result(10).time == "10:00"
