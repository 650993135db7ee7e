"""The service's result files, read back with pandas."""

import logging
import os
import shutil
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from gridest.core.errors import InputError
from gridest.live import recorder as recorder_module
from gridest.live import segments
from gridest.live.recorder import Recorder
from tests.full_disk import files_limited_to
from tests.live import waiting
from tests.live.shown import FIRST, Frame, frame, frame_of
from tests.report import runs

until = partial(waiting.until, seconds=20)
BY_BUS = ("vm_pu", "va_degree", "vm_std_pu", "va_std_degree", "trusted")


@pytest.fixture(autouse=True)
def short_pause(monkeypatch):
    monkeypatch.setattr(recorder_module, "_PAUSE", 0.002)


def record(folder, frames, **options):
    with closing(Recorder(folder, **options)) as recorder:
        for each in frames:
            recorder.add(each, 0.05)
    return recorder


def run_of(first, numbers):
    return [first.after(number) for number in numbers]


def read(folder, name):
    paths = sorted(folder.glob(f"*/{name}.csv"))
    return pd.concat(pd.read_csv(p, index_col="time", float_precision="round_trip") for p in paths)


def numbers(folder):
    """Of the frames held, once all files are seen to agree."""
    frames = read(folder, "frames")
    for name in BY_BUS:
        assert read(folder, name).index.equals(frames.index)
    assert len(read(folder, "findings")) == frames.findings.sum()
    return (frames.number - FIRST).tolist()


def has_written(folder, last):
    paths = folder.glob("*/frames.csv")
    return any(f",{FIRST + last}," in path.read_text() for path in paths)


def test_a_frame_comes_back_as_it_was(tmp_path):
    first = frame_of(runs.silent())
    record(tmp_path, [first])
    (row,) = read(tmp_path, "frames").itertuples()
    assert (row.Index, row.trusted, row.delay) == (first.time, False, 0.05)
    assert pd.Timestamp(row.utc).timestamp() == first.time
    assert row.angle_reference == "slack"
    assert row.problems == "; ".join(first.problems)
    assert read(tmp_path, "findings").text.tolist() == first.findings()["text"].tolist()
    assert np.isnan(first.bus()["vm_pu"]).any()
    for name in BY_BUS:
        table = read(tmp_path, name)
        assert table.columns.astype(int).tolist() == first.bus()["bus"].tolist()
        np.testing.assert_allclose(table.iloc[0], first.bus()[name], atol=1e-4)


def test_the_digits_follow_the_deviation(tmp_path):
    random = np.random.default_rng(0)
    angles, deviations = random.uniform(-180, 180, 30), np.logspace(-9, 1, 30)
    deviations[:2] = 0, np.nan
    record(tmp_path, [frame().changed("bus", va_degree=angles, va_std_degree=deviations)])
    error = abs(read(tmp_path, "va_degree").iloc[0].to_numpy() - angles)
    assert (error <= np.fmax(0.005 * deviations, 1e-12)).all()
    np.testing.assert_allclose(read(tmp_path, "va_std_degree").iloc[0], deviations, rtol=0.005)


def test_text_stays_text_and_on_its_line(tmp_path):
    ids = np.array(["=1+1", 'a,"b"\nc', *map(str, range(28))])
    odd = replace(frame().changed("bus", bus=ids), problems=("@SUM(A1)\r\n1,2",))
    record(tmp_path, [odd])
    record(tmp_path, [odd.after(1)])
    assert numbers(tmp_path) == [0, 1]
    assert read(tmp_path, "vm_pu").columns[:2].tolist() == ["'=1+1", 'a,"b"\\nc']
    assert set(read(tmp_path, "frames").problems) == {"'@SUM(A1)\\r\\n1,2"}


def test_no_frame_is_written_twice_or_out_of_order_across_restarts(tmp_path):
    assert record(tmp_path, run_of(frame(), [0, 1, 1, 4, 2])).dropped == 2
    assert record(tmp_path, run_of(frame(), [3, 4, 5])).dropped == 2
    assert numbers(tmp_path) == [0, 1, 4, 5]


def test_files_cut_anywhere_are_mended(tmp_path):
    first, random = frame_of(runs.bad_data()), np.random.default_rng(1)
    record(whole := tmp_path / "whole", run_of(first, range(3)))
    for trial in range(12):
        folder = shutil.copytree(whole, tmp_path / str(trial))
        path = next(folder.glob(f"*/{random.choice([*BY_BUS, 'frames'])}.csv"))
        kept = path.read_bytes()[: random.integers(path.stat().st_size)]
        path.write_bytes(kept + b"\0" * 50 * (trial % 2))  # a power cut can leave zeros
        record(folder, run_of(first, [9]))
        assert numbers(folder) == [*range(kept.count(b"\n") - 1), 9]


def test_the_oldest_make_room_and_the_users_files_stay(tmp_path):
    record(tmp_path, [frame()])
    own = segments.segments(tmp_path)[0] / "remarks.txt"
    own.write_text("mine")
    record(tmp_path, run_of(frame(), range(1, 200)), segment_bytes=10_000, total_bytes=60_000)
    held = numbers(tmp_path)
    assert held == list(range(held[0], 200))
    assert 35_000 < sum(path.stat().st_size for path in tmp_path.glob("*/*.csv")) <= 60_000
    assert own.read_text() == "mine"


def test_other_buses_get_a_new_segment(tmp_path):
    record(tmp_path, [frame(), frame("2").after(1)])
    widths = [pd.read_csv(path).shape for path in sorted(tmp_path.glob("*/vm_pu.csv"))]
    assert widths == [(1, 31), (1, 1 + len(frame("2").bus()["bus"]))]


def test_a_segment_may_be_moved_away_while_it_is_written(tmp_path):
    with closing(Recorder(folder := tmp_path / "out")) as recorder:
        recorder.add(frame())
        until(lambda: has_written(folder, 0))
        segments.segments(folder)[0].rename(tmp_path / "kept")
        recorder.add(frame().after(1))
    assert (numbers(folder), recorder.dropped) == ([1], 0)


def test_a_folder_has_one_service_and_no_newer_format(tmp_path):
    with closing(Recorder(tmp_path)), pytest.raises(InputError, match="another"):
        Recorder(tmp_path)
    (newer := tmp_path / "20270101T000000.000000Z.v2").mkdir()
    with pytest.raises(InputError, match="newer gridest"):
        Recorder(tmp_path)
    newer.rmdir()
    record(tmp_path, [])  # the refusal has freed the lock


def test_a_full_disk_is_logged_once_and_counted(tmp_path, caplog):
    with closing(Recorder(tmp_path)) as recorder:
        recorder.add(frame())
        until(lambda: has_written(tmp_path, 0))
        with files_limited_to(60):
            for number in (1, 2, 3):
                recorder.add(frame().after(number))
                until(lambda: recorder.dropped == number)  # noqa: B023
        recorder.add(frame().after(4))
    assert numbers(tmp_path) == [0, 4]
    assert len(os.listdir(tmp_path)) == 3  # two segments and the lock
    (error,) = [each.message for each in caplog.records if each.levelno == logging.ERROR]
    assert "cannot write" in error


def test_a_stalled_writer_blocks_no_one(tmp_path):
    stalled, released = threading.Event(), threading.Event()

    class Stalling(Frame):
        def findings(self):
            stalled.set()
            released.wait(20)
            return super().findings()

    with closing(Recorder(tmp_path, queue_frames=5)) as recorder:
        recorder.add(Stalling(frame().tables))
        stalled.wait(20)
        for each in run_of(frame(), range(1, 20)):
            recorder.add(each)
        assert recorder.dropped == 14
        released.set()
    assert numbers(tmp_path) == list(range(6))
