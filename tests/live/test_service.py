"""Whole services, on real sockets, with simulated values from feeds of the user's own."""

import json
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
import zmq

import gridest
from gridest.core.errors import InputError
from gridest.live import service
from gridest.live.feed import FeedStatus
from gridest.live.journal import Journal
from gridest.live.keys import read_public, read_secret, write_keys
from gridest.live.service import Service
from gridest.live.snapshot import NeighbourStatus, Status
from gridest.live.wire import Peer, Wire
from gridest.power.inputs.formats.area_file import read_area
from tests.live import waiting

until = partial(waiting.until, seconds=180)  # the kernels may have to be compiled
RATE = 20


class Steady:
    """Repeats the values in an area's file."""

    name = "steady"

    def __init__(self, path, meters):
        self.rows = meters.iloc[read_area(path).part.meters.rows.number]

    def run(self, sink):
        sink.status.is_connected = True
        while not sink.wait(1 / RATE - time.time() % (1 / RATE)):
            stamp = round(time.time() * RATE) / RATE
            for name, value in zip(self.rows.name, self.rows.value, strict=True):
                sink.put(stamp, name, value)


class Pair:
    """The files of two operators, 1 and 2."""

    def __init__(self, folder, case, meters):
        self.folder, self.meters = folder, meters
        self.areas = dict(zip("12", gridest.split(case, folder, meters, areas=2), strict=True))
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "123"]
            self.ports = dict(
                zip(["1", "2", "http"], (p.getsockname()[1] for p in probes), strict=True)
            )
        for name in "12":
            write_keys(folder / name)

    def config(self, name, more=""):
        other = "2" if name == "1" else "1"
        path = self.folder / f"{name}.toml"
        path.write_text(
            f'area = "{self.areas[name].name}"\nkey = "{name}.key"\nrate = {RATE}\n'
            f'listen = "127.0.0.1:{self.ports[name]}"\nwait = 0.02\n{more}\n'
            f'[neighbours.{other}]\naddress = "127.0.0.1:{self.ports[other]}"\nkey = "{other}.pub"'
        )
        return path

    def feed(self, name):
        return Steady(self.areas[name], self.meters)

    @contextmanager
    def running(self, name, more="", feeds=()):
        running = Service(self.config(name, more), feeds or [self.feed(name)])
        thread = threading.Thread(target=running.run, daemon=True)
        thread.start()
        try:
            yield running
        finally:
            running.stop()
            thread.join(60)
        assert not thread.is_alive()


@pytest.fixture(scope="module")
def case():
    return gridest.load_case("case14")


@pytest.fixture(scope="module")
def meters(case):
    table = gridest.simulate(case).table
    return table.assign(name=[f"meter {row}" for row in range(len(table))])


@pytest.fixture
def pair(tmp_path, case, meters):
    return Pair(tmp_path, case, meters)


def joint_result(running):
    latest = running.status().latest
    return latest if latest and latest.trusted and not latest.notes else None


def test_two_services_reach_the_central_estimate_and_outlast_each_other(pair, case):
    central = gridest.estimate(case, pair.meters, method="central").bus
    more = f'out = "results"\nhttp = "127.0.0.1:{pair.ports["http"]}"'
    with pair.running("1", more) as first:
        for _ in range(2):
            with pair.running("2") as second:
                for running in (first, second):
                    bus = pd.DataFrame(until(lambda r=running: joint_result(r)).bus())
                    ours = central.loc[bus.bus]
                    assert (abs(bus.vm_pu.values - ours.vm_pu) < 0.1 * ours.vm_std_pu).all()
                until(lambda: first.status().neighbours[0].state == "joined")
                assert first.status().neighbours[0].delay > 0
            until(lambda: "nothing answers" in first.status().neighbours[0].remark)
            until(lambda: not joint_result(first))
        url = f"http://127.0.0.1:{pair.ports['http']}/state"
        with build_opener(ProxyHandler({})).open(url) as answer:
            assert len(json.load(answer)["buses"]) == len(first.status().latest.bus()["bus"])
    (file,) = pair.folder.glob("results/*/frames.csv")
    numbers = pd.read_csv(file).number
    assert len(numbers) == first.status().estimated and (np.diff(numbers) > 0).all()


def test_a_neighbours_nonsense_is_counted_and_stops_nothing(pair):
    poller = zmq.Poller()
    peer = Peer(("127.0.0.1", pair.ports["1"]), read_public(pair.folder / "1.pub"))
    secret = read_secret(pair.folder / "2.key")
    wire = Wire(("127.0.0.1", pair.ports["2"]), secret, {"1": peer}, poller)

    def is_counted():
        wire.receive(dict(poller.poll(0)), time.monotonic())
        wire.send("1", b"nonsense", time.monotonic())
        status = running.status()
        return status.estimated > 2 and status.neighbours[0].dropped.get("malformed")

    with ExitStack() as stack:
        stack.callback(wire.close)
        running = stack.enter_context(pair.running("1"))
        until(is_counted)


def test_a_feed_that_fails_is_run_again_and_logged_once(pair, monkeypatch, caplog):
    class Failing(Steady):
        runs = 0

        def run(self, sink):
            self.runs += 1
            if self.runs < 4:
                raise RuntimeError("no historian")
            super().run(sink)

    monkeypatch.setattr(service, "_RETRY", 0.01)
    with pair.running("1", feeds=[Failing(pair.areas["1"], pair.meters)]) as running:
        assert running.status().is_stale
        until(lambda: not running.status().is_stale)
    assert caplog.text.count("feed steady failed") == 1


@pytest.mark.parametrize("key", ["listen", "http"])
def test_an_address_in_use_names_its_key_and_leaves_nothing_open(pair, key):
    config = pair.config("1", f'out = "results"\nhttp = "127.0.0.1:{pair.ports["http"]}"')
    with socket.create_server(("127.0.0.1", pair.ports.get(key, pair.ports["1"]))):
        for _ in range(2):  # the folder's lock and the other port are free again
            with pytest.raises(InputError, match=f"{key}: cannot listen"):
                Service(config, [pair.feed("1")]).run()


def test_feeds_and_the_area_are_checked_before_anything_starts(pair):
    config, feed = pair.config("1"), pair.feed("1")
    with pytest.raises(InputError, match="feeds is missing"):
        Service(config)
    with pytest.raises(InputError, match="two named 'steady'"):
        Service(config, [feed, feed])
    pair.areas["1"].unlink()
    with pytest.raises(InputError, match=r"area: .* is missing"):
        Service(config, [feed])


def test_the_command_needs_no_mpi_logs_no_frames_and_stops_cleanly_on_a_signal(pair):
    program = "import sys; sys.modules['mpi4py'] = None; from gridest.cli import main; main()"
    with ExitStack() as stack:
        started = []
        for name, number in {"1": signal.SIGTERM, "2": signal.SIGINT}.items():
            scada = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            scada.settimeout(180)
            feed = f'[[feeds]]\ntype = "rows"\naddress = "127.0.0.1:{scada.getsockname()[1]}"'
            command = [sys.executable, "-c", program, "serve", pair.config(name, feed)]
            process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            started.append((pair.feed(name).rows, scada, process, number))
        for rows, scada, _, _ in started:
            lines = rows.assign(time=time.time())[["time", "name", "value"]].to_csv(index=False)
            stack.enter_context(scada.accept()[0]).sendall(lines.encode())
        for _, _, process, number in started:
            log = ""
            while "trusted" not in log:
                log += next(process.stderr)
            process.send_signal(number)
            log += process.stderr.read()
            assert process.wait(30) == 0
            assert re.search(r"stopped after [1-9]\d* frames\n$", log) and "iteration" not in log


def test_the_log_has_changes_alone(caplog):
    caplog.set_level(logging.INFO, "gridest")
    journal = Journal()
    for second in range(100):
        state = "joined" if second < 50 else "silent"
        neighbour = NeighbourStatus("NL", state, "a\nb" * (second >= 50), None, {"stale": second})
        feed = FeedStatus("PMUs", is_connected=True)
        journal.note(Status("BE", 30, None, True, None, second, 0, 0, [feed], [neighbour]), second)
    assert caplog.messages == [
        "estimate: none (no frame has come lately)",
        "feed PMUs: connected",
        "neighbour NL: joined",
        "neighbour NL: messages dropped (stale): 1 so far",
        "neighbour NL: silent (a\\nb)",
        "neighbour NL: messages dropped (stale): 61 so far",
    ]
