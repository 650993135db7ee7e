"""What the live service's result files and page cost, and whether the files survive kills."""

import copy
import multiprocessing
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import header, ms, row
from live_common import DIRECT

from gridest.live.demo.deployment import Deployment
from gridest.live.estimator import LiveEstimator
from gridest.live.feed import Frame
from gridest.live.recorder import Recorder
from gridest.live.snapshot import Status
from gridest.live.web import Dashboard
from gridest.power.inputs.formats.area_file import read_area

SECONDS = 10
FORK = multiprocessing.get_context("fork")


class Replay:
    """One frame's estimate of simulated PMUs, under any number. Each builds its tables anew."""

    def __init__(self, case, rate):
        with tempfile.TemporaryDirectory() as folder:
            deployment = Deployment(case, Path(folder), 1, rate=rate, faults=False)
            (site,) = deployment.sites.values()
            stored = read_area(site.config.with_suffix(".npz"))
        self.rate, self.grid = rate, stored.part.grid
        values = deployment.simulation.values(0)[stored.part.meters.rows.number]
        estimator = LiveEstimator(stored, rate, {})
        estimator.add(Frame(0, 0.0, values, None, {}), 0.0)
        (self._result,) = estimator.advance(0.0)[1]

    def frame(self, number):
        result = copy.copy(self._result)
        result._outcome = replace(result._outcome)  # without the flows that it has worked out
        result.number, result.time = number, 1.8e9 + number / self.rate
        return result


def recording(replay):
    count = SECONDS * replay.rate
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(Path(folder))
        start, cpu = time.monotonic(), time.process_time()
        for number in range(count):
            time.sleep(max(0, start + number / replay.rate - time.monotonic()))
            recorder.add(replay.frame(number), 0.1)
        recorder.close()
        cpu = time.process_time() - cpu
        size = sum(path.stat().st_size for path in Path(folder).glob("*/*"))
    return ms(cpu / count), recorder.dropped, f"{size / SECONDS * 3600 / 1e9:.2g} GB"


def ask(url, pause):
    while True:
        DIRECT.open(url).read()
        time.sleep(pause)


def viewing(replay, path, viewers, pause):
    """The share of a core that the server takes, with the viewers in processes of their own."""

    def status():
        return Status("A", replay.rate, replay.frame(0), False, 0.1, 1, 0, 0, [], [])

    dashboard = Dashboard(("127.0.0.1", 0), replay.grid, status)
    dashboard.start()
    url = "http://{}:{}".format(*dashboard.address) + path
    DIRECT.open(url).read()
    others = [FORK.Process(target=ask, args=(url, pause)) for _ in range(viewers)]
    for other in others:
        other.start()
    cpu = time.process_time()
    time.sleep(SECONDS)
    cpu = time.process_time() - cpu
    for other in others:
        other.kill()
    dashboard.stop()
    return f"{cpu / SECONDS:.1%}"


def record_from_the_start(folder, replay):
    """As a service would whose clock was set back at every restart."""
    recorder = Recorder(folder)
    for number in range(10**9):
        dropped = recorder.dropped
        recorder.add(replay.frame(number))
        if recorder.dropped == dropped:
            time.sleep(1 / replay.rate)


def times_in(folder, file):
    lines = [path.read_text().splitlines() for path in sorted(folder.glob(f"*/{file}.csv"))]
    assert len({line.count(",") for some in lines for line in some}) == 1, f"{file} has a torn line"
    return [float(line.partition(",")[0]) for some in lines for line in some[1:]]


def kills(replay, count=40):
    random, torn = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for _ in range(count):
            before = set(folder.glob("*/vm_pu.csv"))
            (writer := FORK.Process(target=record_from_the_start, args=(folder, replay))).start()
            while not (new := set(folder.glob("*/vm_pu.csv")) - before):
                pass
            path = new.pop()
            while path.stat().st_size < 60_000:  # past its header, so as to strike mid-write
                pass
            time.sleep(random.choice([0, 0.001, 0.12]))
            writer.kill()
            writer.join()
            sizes = {path: path.stat().st_size for path in folder.glob("*/*")}
            Recorder(folder).close()
            torn += sizes != {path: path.stat().st_size for path in folder.glob("*/*")}
        times = [
            times_in(folder, file)
            for file in ("frames", "vm_pu", "va_degree", "vm_std_pu", "va_std_degree", "trusted")
        ]
    agree = all(np.array_equal(times[0], other) for other in times)
    row(count, torn, len(times[0]), int((np.diff(times[0]) <= 0).sum()), "yes" if agree else "NO")


if __name__ == "__main__":
    replays = [Replay("case300", 30), Replay("case9241pegase", 60)]
    header("Result files", "Buses", "Frames a second", "CPU a frame", "Dropped", "An hour")
    for replay in replays:
        row(len(replay.grid.buses), replay.rate, *recording(replay))
    header("The server's share of a core", "Buses", "One page", "8 clients on /state, no pause")
    for replay in replays:
        shares = viewing(replay, "/page/view", 1, 0.5), viewing(replay, "/state", 8, 0)
        row(len(replay.grid.buses), *shares)
    header("Kills", "Kills", "Mended", "Frames", "Twice or out of order", "Files agree")
    kills(replays[1])
