import csv
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.report import files
from gridest.report.csv_table import csv_bytes
from gridest.report.files import write_own, write_results
from gridest.report.folder import folder_names, remove_stale
from gridest.report.text import as_text
from tests.report import runs

ALL = {"buses.csv", "branches.csv", "elements.csv", "meters.csv", "gaps.csv", "gaps.png"}
ALL |= {"findings.csv", "summary.json", "report.html"}


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def out(written, tmp_path):
    """A folder with an earlier run's results."""
    return shutil.copytree(written(runs.good), tmp_path / "out")


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(files, "_pictures", lambda *arguments: {})


def test_the_files_hold_the_estimate_to_the_last_digit(out):
    estimate = runs.good()
    assert set(contents(out)) == ALL
    frames = {"buses": estimate.bus, "branches": estimate.branches, "meters": estimate.meters}
    for name, frame in (frames | {"gaps": estimate.gaps.by_round()}).items():
        read = pd.read_csv(out / f"{name}.csv", float_precision="round_trip")
        assert set(frame) <= set(read)
        for column in frame.select_dtypes(exclude=object):
            np.testing.assert_array_equal(read[column], frame[column])
    assert json.loads((out / "summary.json").read_text()) == estimate.summary()


def test_meters_csv_can_be_read_back_as_measurements(out):
    again = gridest.estimate(runs.net(), out / "meters.csv", method="central")
    np.testing.assert_allclose(again.bus.va_degree, runs.central().bus.va_degree, atol=1e-9)


def test_what_is_unknown_is_blank(written):
    with (written(runs.unobservable) / "buses.csv").open() as file:
        blank = [row for row in csv.DictReader(file) if not row["va_degree"]]
    assert [(row["bus"], row["observable"]) for row in blank] == [("25", "False")]


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " -x", "-5\n=1"])
def test_formulas_become_text(cell):
    assert as_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["-5", "-1.5e-3", "+7", "Bus-1", "a=b", ""])
def test_numbers_and_plain_names_stay(cell):
    assert as_text(cell) == cell


def test_any_text_comes_back_in_its_own_cell():
    random = np.random.default_rng(0)
    names = ["".join(random.choice(list('=-a,;" \r\n東'), 5)) for _ in range(300)]
    content = csv_bytes({"name": np.array(names, object), "x": -np.arange(300.0)})
    _, *rows = csv.reader(io.StringIO(content.decode(), newline=""))
    assert [(name.removeprefix("'"), float(x)) for name, x in rows] == [
        (name, -place) for place, name in enumerate(names)
    ]
    assert not any(name.lstrip().startswith(("=", "-")) for name, _ in rows)


def test_names_from_a_case_are_no_formulas(written):
    buses = pd.read_csv(written(runs.odd_names) / "buses.csv", dtype=str)
    assert set(buses["name"]) == set(runs.NAMES) - {"=1+1"} | {"'=1+1"}


def test_area_folders_are_distinct_and_stay_inside(tmp_path):
    names = folder_names(["North", "north", "a/b", "a_b", "a\\b", "..", "x" * 200, "x" * 199])
    assert len({name.casefold() for name in names}) == 8
    write_own(runs.odd_names(), tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    tables = [pd.read_csv(path) for path in tmp_path.glob("out/area-*/meters.csv")]
    assert sorted(pd.concat(tables)["meter"]) == list(range(len(runs.rows())))


def test_a_failure_leaves_the_earlier_results_as_they_were(out, no_pictures, monkeypatch):
    before, open_file = contents(out), type(out).open

    def disk_fills_up(path, mode="r", **options):
        if path.name.endswith("summary.json") and "w" in mode:
            raise OSError(28, "No space left on device")
        return open_file(path, mode, **options)

    monkeypatch.setattr(type(out), "open", disk_fills_up)
    with pytest.raises(gridest.InputError, match=r"summary\.json: No space"):
        write_results(runs.bad_data(), out)
    assert contents(out) == before


def test_an_input_is_never_overwritten(out):
    before = contents(out)
    with pytest.raises(gridest.InputError, match="--measurements"):
        write_results(runs.bad_data(), out, settings={"measurements": str(out / "meters.csv")})
    assert contents(out) == before


def test_a_users_own_meters_csv_is_never_overwritten(tmp_path):
    (tmp_path / "area-1").mkdir()
    table = "measurement_type;element_type;element;value;std_dev\nv;bus;0;1,0;0,01\n"
    for write, path in ((write_results, "meters.csv"), (write_own, "area-1/meters.csv")):
        (tmp_path / path).write_text(table)
        with pytest.raises(gridest.InputError, match="is a measurement table"):
            write(runs.good(), tmp_path)
        assert (tmp_path / path).read_text() == table


def test_a_split_run_replaces_a_whole_one(out, tmp_path):
    gridest.split(runs.net(), tmp_path / "areas", areas=4, plan="full")
    estimate = gridest.Estimator(tmp_path / "areas", method="sweep").solve(runs.with_errors())
    write_own(runs.odd_names(), out)
    write_own(estimate, out)
    write_results(estimate, out)
    folders = {f"area-{area}" for area in "1234"}
    common = {"buses.csv", "findings.csv", "summary.json", "report.html"}
    assert set(contents(out)) == common | folders
    assert len(pd.read_csv(out / "buses.csv")) == 30
    assert "only which of them talk" in (out / "report.html").read_text()


def test_area_folders_of_another_run_go(out, no_pictures):
    write_own(runs.bad_data(), out)
    write_results(runs.good(), out)
    assert not list(out.glob("area-*"))


def test_files_that_only_share_a_name_with_results_stay(tmp_path):
    (tmp_path / "area-1").mkdir()
    own = [tmp_path / name for name in ("scans.csv", "meters.csv", "gaps.png", "area-1/buses.csv")]
    for path in own:
        path.write_text("time,V1,V2\n0,1.0,1.0\n")
    remove_stale(tmp_path, ())
    assert all(path.exists() for path in own)
