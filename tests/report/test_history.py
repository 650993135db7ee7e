"""A result folder belongs to one run at a time, and a stream's lines are whole and stay."""

import csv
import json
from importlib import import_module

import pandas as pd
import pytest

import gridest
from gridest.core.files import LOCK_FILE, locked
from gridest.report import files, stream_page
from gridest.report.recorder import Recorder
from tests.full_disk import files_limited_to
from tests.power.feeds import Split, history
from tests.report import runs


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return Split(tmp_path_factory.mktemp("areas"), count=4)


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr(files, "_pictures", lambda *arguments: {})
    monkeypatch.setattr(stream_page, "_voltage_figure", lambda *arguments: None)


def run(name, *arguments):
    command = getattr(import_module(f"gridest.cli.{name}"), name)
    return command.main([str(argument) for argument in arguments], standalone_mode=False)


def stream(split, out, frame, *options):
    source = out.parent / "input.csv"
    frame.to_csv(source, index=False, quoting=csv.QUOTE_ALL)
    options = ("--scans", source, "--method", "sweep", "--out", out, *options)
    return run("estimate", split.folder, *options)


def contents(out):
    paths = [path for path in out.rglob("*") if path.is_file() and path.name != LOCK_FILE]
    return {path: path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    "command", [("estimate", "case14"), ("compare", "case14"), ("split", "case14"), ("learn", "x")]
)
def test_no_command_writes_to_a_folder_that_another_run_holds(tmp_path, command):
    with locked(tmp_path), pytest.raises(gridest.InputError, match="another run is writing"):
        run(*command, "--out", tmp_path)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("options", [(), ("--per-area",)])
def test_a_history_is_replaced_only_on_request(split, tmp_path, options):
    out = tmp_path / "out"
    assert stream(split, out, split.frame, *options) == 0
    before = contents(out)
    for attempt in (
        lambda: stream(split, out, split.frame[2:], *options),
        lambda: run("estimate", split.folder, "--out", out),
        lambda: run("learn", "digits", "--out", out),
        lambda: files.write_results(runs.good(), out),
    ):
        with pytest.raises(gridest.InputError, match=r"history of a stream.*--overwrite"):
            attempt()
    with pytest.raises(gridest.InputError, match="time column"):
        stream(split, out, split.frame.drop(columns="time"), "--overwrite")
    assert contents(out) == before

    assert stream(split, out, split.frame[2:], "--overwrite", *options) == 0
    written = [path for path in contents(out) if path.suffix == ".csv"]
    tables = [path for path in written if path.stem not in ("findings", "meter_health")]
    assert len(tables) == (7 if options else 3)
    assert all(pd.read_csv(path).time.tolist() == ["t2", "t3"] for path in tables)
    assert run("estimate", split.folder, "--out", out, "--overwrite") == 0
    assert {path.name for path in set(written) & set(contents(out))} == {"findings.csv"}
    assert "time" not in pd.read_csv(out / "findings.csv")


def test_a_scan_that_does_not_fit_the_disk_is_in_no_file(split, tmp_path):
    *earlier, last = gridest.Estimator(split.folder, method="sweep").stream(split.frame)
    recorder = Recorder(tmp_path, per_area=False)
    for estimate in earlier:
        recorder.record(estimate, leads=True)
    before = contents(tmp_path)
    line_bytes = len(before[tmp_path / "vm_pu.csv"].splitlines(True)[-1])
    room = len(before[tmp_path / "vm_pu.csv"]) + line_bytes
    with pytest.raises(gridest.InputError, match=r"va_degree\.csv"), files_limited_to(room):
        recorder.record(last, leads=True)
    assert contents(tmp_path) == before


def test_a_line_break_in_a_time_stays_in_its_cell(split, tmp_path):
    times = ["a\r=1+1", "b\n=1+1", 'c",=1', "=1+1"]
    assert stream(split, tmp_path / "out", split.frame.assign(time=times)) == 0
    for name in ("scans", "vm_pu", "va_degree"):
        with (tmp_path / "out" / f"{name}.csv").open(newline="") as file:
            assert [row[0] for row in csv.reader(file)] == ["time", *times[:3], "'=1+1"]


def test_an_unreadable_cell_is_reported_everywhere(split, tmp_path, capsys):
    out, frame = tmp_path / "out", split.frame.astype(object)
    frame.loc[2, "m6"] = "<Bad>"
    assert stream(split, out, frame) == 0
    assert history(out).dropped_out.tolist() == ["0", "0", "1", "0"]
    for text in (
        capsys.readouterr().out,
        history(out).notes[2],
        json.loads((out / "summary.json").read_text())["notes"][0],
        runs.Page((out / "report.html").read_text()).text,
    ):
        assert "row 4, column 'm6': '<Bad>' is not a number" in text
        assert "are simulated" not in text


def test_a_stream_that_bad_input_ends_keeps_its_summary_and_report(split, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(gridest.InputError, match="row 4: the time is blank"):
        stream(split, out, split.frame.assign(time=["a", "b", "", "d"]))
    summary = json.loads((out / "summary.json").read_text())
    assert summary["scans"] == 2 and not summary["converged"] and "row 4" in summary["cut_short"]
    assert "Cut short:" in (out / "report.html").read_text()


def test_a_stream_on_simulated_meters_says_so(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("time,v.bus.0\n0,1.06\n")
    out = tmp_path / "out"
    run("estimate", "case14", "--method", "central", "--scans", tmp_path / "in.csv", "--out", out)
    assert "are simulated" in capsys.readouterr().out
    assert "are simulated" in (out / "report.html").read_text()
    assert json.loads((out / "summary.json").read_text())["simulated"] is True


def test_learning_replaces_a_history_on_request(split, tmp_path):
    pytest.importorskip("torch")
    out = tmp_path / "out"
    stream(split, out, split.frame)
    assert run("learn", "digits", "--nodes", 2, "--rounds", 1, "--out", out, "--overwrite") == 0
    assert (out / "accuracy.csv").exists()
    assert not (out / "scans.csv").exists() and not (out / "vm_pu.csv").exists()
