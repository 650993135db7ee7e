"""Live feeds and stalled leaders, on real MPI ranks."""

import json
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.power.inputs.simulate import exact_values
from gridest.power.streams.feed import Delivery, Feed
from gridest.power.streams.lineup import Lineup
from gridest.power.streams.ties import TieControl
from tests.launch import launch
from tests.power.common import case
from tests.power.feeds import AREAS, Split, history, pipe
from tests.threads import on_threads


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return Split(tmp_path_factory.mktemp("areas"), count=5)


def wait_for_scans(out, count):
    deadline, path = time.monotonic() + 60, out / "scans.csv"
    while time.monotonic() < deadline:
        if path.exists() and path.read_text().count("\n") > count:
            return
        time.sleep(0.02)


def check_lines(split, out, run):
    assert run.returncode == 1, run.stderr
    assert run.stdout.count("case30: 5 scans") == 1
    for name in ("scans", "vm_pu", "va_degree"):
        assert pd.read_csv(out / f"{name}.csv").time.tolist() == split.times


def check_angles(split, out, number, silent):
    angles = pd.read_csv(out / "va_degree.csv", index_col="time").iloc[number]
    expected = split.expected(number, silent).table("bus")["va_degree"]
    np.testing.assert_allclose(angles, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("late", ["1", "3"])
def test_each_scan_gets_one_line_although_a_feed_is_late(split, tmp_path, late):
    out = tmp_path / "out"

    def live(area):
        lines = split.lines[area]
        yield from lines[:2]
        if area != late:
            yield lines[2]
        wait_for_scans(out, 2)
        if area == late:
            yield lines[2]
        time.sleep(2.5)  # all are idle for longer than the time-out
        yield from lines[3:]

    for area in AREAS:
        pipe(tmp_path / f"feed-{area}", live(area))
    options = ["--scans", tmp_path / "feed-{area}", "--method", "sweep", "--timeout", 2]
    run = launch("gridest", split.folder, *options, "--out", out, ranks=3, timeout=90)
    check_lines(split, out, run)
    assert history(out).silent_areas.tolist() == ["", late, "", "", ""]
    check_angles(split, out, 1, [late])
    check_angles(split, out, 2, [])


STALLING = """
import os, pathlib, time
import gridest.cli
from gridest.report.recorder import Recorder

record, awaited = Recorder.record, pathlib.Path(os.environ["AWAITED"])

def stall_then_record(self, estimate, leads):
    if os.environ["PMI_RANK"] == "0" and estimate.number == 1:
        while not awaited.exists():
            time.sleep(0.02)
    record(self, estimate, leads)

Recorder.record = stall_then_record
gridest.cli.main()
"""


def test_a_leader_that_stalls_before_writing_leaves_no_gap_and_no_second_result(
    split, tmp_path, monkeypatch
):
    out = tmp_path / "out"
    monkeypatch.setenv("AWAITED", str(out / "summary.json"))
    options = ["--scans", split.files(tmp_path), "--method", "sweep", "--timeout", 2, "--out", out]
    run = launch("python", "-c", STALLING, split.folder, *options, ranks=3, timeout=90)
    check_lines(split, out, run)
    assert "before it had written" in history(out).problems[1]
    assert history(out).silent_areas.tolist() == ["", "", "1", "1", "1"]
    assert json.loads((out / "summary.json").read_text())["scans"] == 5
    assert (out / "report.html").exists()


def test_a_skipped_scan_and_a_missing_file_on_other_ranks(split, tmp_path):
    skipping = split.lines["2"][:3] + split.lines["2"][4:]
    source = split.files(tmp_path, area_2=skipping, area_3=None)
    out = tmp_path / "out"
    run = launch("gridest", split.folder, "--scans", source, "--out", out, ranks=3, timeout=90)
    check_lines(split, out, run)
    assert history(out).silent_areas.tolist() == ["3", "3", "2 3", "3", "3"]
    assert "scans-3.csv is missing" in run.stdout
    check_angles(split, out, 3, ["3"])


@pytest.mark.parametrize("source", ["/dev/stdin", "feed"])
def test_one_pipe_for_several_ranks_is_refused(split, tmp_path, source):
    text = split.frame.to_csv(index=False)
    pipe(tmp_path / "feed", [text])
    options = {"ranks": 2, "timeout": 60, "cwd": tmp_path, "input": text}
    run = launch("gridest", split.folder, "--scans", source, **options)
    assert run.returncode == 2
    assert run.stderr.count(f"the scans {source} are a pipe") == 1


OVERSLEEPING = """
import os, pathlib, time
import gridest.cli
from gridest.power.runtime import runner

estimate_scan, awaited = runner.Pipeline.estimate, pathlib.Path(os.environ["AWAITED"])

def stall_then_estimate(*arguments):
    while os.environ["PMI_RANK"] == "0" and not awaited.exists():
        time.sleep(0.02)
    return estimate_scan(*arguments)

runner.Pipeline.estimate = stall_then_estimate
gridest.cli.main()
"""


def test_a_leader_that_wakes_after_a_single_estimate_leaves_the_result_alone(
    split, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWAITED", str(tmp_path / "summary.json"))
    options = ["--method", "sweep", "--timeout", 2, "--out", tmp_path]
    run = launch("python", "-c", OVERSLEEPING, split.folder, *options, ranks=3, timeout=90)
    assert run.returncode == 1 and run.stdout.count("NOT TRUSTED") == 1, run.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["silent_areas"] == ["1"]


def values_without(split, line):
    """What the meters would read with this line out of service."""
    grid = case("case30").grid
    is_line = (grid.branches.kind == "line") & (grid.branches.index == line)
    opened = replace(grid, branches=replace(grid.branches, in_service=~is_line))
    return exact_values(split.meters, opened, case("case30").power_flow())


def test_a_ties_status_reaches_both_ends_wherever_they_run(split, tmp_path):
    first = split.expected(0)
    tie = first.branches.query("tie and element_type == 'line'").iloc[0]
    near, far = first.bus.area[[tie.from_bus, tie.to_bus]]
    # One end opens it, and the other closes it. Then they disagree, and say no more.
    stated = {near: ["", "0", "", "1", ""], far: ["", "", "1", "0", ""]}
    is_closed = [True, False, True, False, False]
    frame = split.frame.copy()
    frame.iloc[[1, 3, 4], 1:] = np.tile(values_without(split, tie.element), (3, 1))
    for area in AREAS:
        own = frame[["time", *split.names[area]]].copy()
        if area in stated:
            own[f"line.{tie.element}.in_service"] = stated[area]
        own.to_csv(tmp_path / f"scans-{area}.csv", index=False)

    source, out = tmp_path / "scans-{area}.csv", tmp_path / "out"
    options = ["--scans", source, "--method", "sweep", "--out", out]
    run = launch("gridest", split.folder, *options, ranks=3, timeout=90)
    check_lines(split, out, run)
    dispute = (
        f"line {tie.element} is in service in the scans of area {near}, "
        f"but not in those of area {far}: it is taken as out of service"
    )
    assert history(out).problems.tolist() == ["", "", "", dispute, dispute]

    angles = pd.read_csv(out / "va_degree.csv", index_col="time")
    alone = gridest.Estimator(split.folder, method="sweep")
    for number, closed in enumerate(is_closed):
        expected = alone.solve(frame.iloc[number, 1:], switches={("line", tie.element): closed})
        wanted = expected.table("bus")["va_degree"]
        np.testing.assert_allclose(angles.iloc[number], wanted, rtol=0, atol=1e-6)
    assert [result.trusted for result in alone.stream(source)] == [True] * 3 + [False] * 2


def test_a_late_feeds_tie_status_reaches_other_ranks_unless_a_later_scan_has_said_more():
    def scan(time, area, *ties):
        statuses = [
            TieControl((line, "in_service"), "", str(area), float(closed)) for line, closed in ties
        ]
        return Delivery(time, {area: np.zeros(1)}, {}, [], [], statuses)

    scans = [
        [scan("t0", 0), scan("t1", 0), scan("t2", 0, (7, True)), scan("t3", 0)],
        [scan("t0", 1), scan("t2", 1), scan("t1", 1, (7, False), (8, False)), scan("t3", 1)],
    ]

    def work(transport):
        lineup = Lineup([Feed(lambda: iter(scans[transport.rank]), False)], [], transport, None)
        while turn := lineup.next_turn():
            lineup.finish(turn)
        return lineup._ties.values()

    assert on_threads(2, work) == [{(7, "in_service"): 1, (8, "in_service"): 0}] * 2
