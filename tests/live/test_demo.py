"""The demo's simulated PMUs, its files and its processes."""

import json
import os
import re
import select
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest

import gridest
from gridest.core.errors import InputError
from gridest.live.c37118.client import PmuFeed
from gridest.live.config import read_config
from gridest.live.demo import pmus
from gridest.live.demo.deployment import Deployment
from gridest.live.demo.plan import plan_pmus
from gridest.live.demo.simulation import Simulation
from gridest.live.feed import FeedStatus
from gridest.live.keys import public_of
from gridest.power.inputs.simulate import exact_values

MINUTE = 30 * 60 * 30_000_000  # a frame at which one begins


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    return Deployment("case118", tmp_path_factory.mktemp("demo"))


@pytest.mark.filterwarnings("ignore:tap_dependency_table")
def test_the_greatest_load_is_pandapowers_power_flow(deployment):
    net = pandapower.networks.case118()
    net.load.scaling = net.gen.scaling = 1.04
    pp.runpp(net, numba=False)
    expected = net.res_bus.vm_pu * np.exp(1j * np.radians(net.res_bus.va_degree))
    truth = deployment.simulation.truth(15 * 30)[deployment.case.grid.buses.node]
    np.testing.assert_allclose(truth, expected * np.exp(2j * np.pi * -0.03 * 15), atol=1e-7)


def test_values_are_the_truth_with_the_tables_noise(deployment):
    simulation, study = deployment.simulation, deployment.study
    errors = []
    for number in MINUTE + np.arange(0, 450, 9):
        exact = exact_values(study.meters, study.grid, simulation.truth(number))
        error = (simulation.values(number) - exact + 180) % 360 - 180
        errors.append(error / study.meters.rows.std_dev)
    assert np.std(errors) == pytest.approx(1, abs=0.02)
    assert abs(np.mean(errors, axis=0)).max() < 4.5 / np.sqrt(len(errors))


def test_each_fault_can_be_found(deployment):
    simulation = deployment.simulation
    for number in MINUTE + 30 * (17 + 20 * np.arange(4)):
        fault = simulation.fault(number)
        assert fault.start <= number / 30 < fault.end
        table = deployment.meters.assign(value=simulation.values(number))
        findings = gridest.estimate(deployment.case, table, method="central").findings
        assert simulation.name(fault.channel) in table.name[findings.meter.dropna()].tolist()


def test_a_grid_with_no_base_voltage_is_refused(deployment):
    case, grid = deployment.case, deployment.case.grid
    grid = replace(grid, nodes=replace(grid.nodes, base_kv=0 * grid.nodes.base_kv))
    with pytest.raises(InputError, match="no base voltage"):
        plan_pmus(replace(case, grid=grid), 30, 0, True)


def test_configurations_fit_together_by_any_route(deployment, tmp_path, monkeypatch):
    def route(caller, callee, address):
        return f"127.0.{caller}.{callee}", address[1]

    monkeypatch.setattr(pmus, "_STREAM_SIZE", 400)
    sites = Deployment(deployment.case, tmp_path, 3, route=route).sites
    configs = {name: read_config(site.config) for name, site in sites.items()}
    for name, config in configs.items():
        assert config.neighbours and len(config.feeds) > 1
        for other, neighbour in config.neighbours.items():
            assert name in configs[other].neighbours
            assert neighbour.address == route(name, other, configs[other].listen)
            assert neighbour.key == public_of(configs[other].key)
    streams = [stream for site in sites.values() for stream in site.streams]
    channels = [each for stream in streams for station in stream.stations for each in station]
    assert sorted(channels) == list(range(len(deployment.simulation.channels)))


def test_what_a_feed_receives_can_be_computed_afterwards(deployment):
    site, simulation = deployment.sites["2"], deployment.simulation
    [stream] = site.streams
    names, frames = [], []
    deadline = time.monotonic() + 30

    def phasors(channels, rate):
        names[:] = [channel.name for channel in channels]
        return SimpleNamespace(put=lambda *frame: frames.append(frame))

    def wait(seconds):
        time.sleep(seconds)
        return len(frames) >= 5 or time.monotonic() > deadline

    with deployment.start_pmus("2"):
        sink = SimpleNamespace(status=FeedStatus(""), phasors=phasors, wait=wait)
        PmuFeed(stream.address, stream.id).run(sink)

    assert set(names) == set(site.part.meters.rows.name)
    assert len(frames) >= 5
    own = np.concatenate(stream.stations)
    for stamp, *received in frames:
        np.testing.assert_array_equal(
            received, np.array(simulation.sent(round(stamp * 30)))[:, own]
        )


def test_a_child_ends_when_its_parent_is_killed(tmp_path):
    os.mkfifo(tmp_path / "alive")
    (tmp_path / "sleeper.py").write_text("import time\nheld = open('alive', 'w')\ntime.sleep(30)")
    parent = (
        "import pathlib, time\nfrom gridest.live.demo.child import Child\n"
        "child = Child('sleeper', [], pathlib.Path('log'))\ntime.sleep(30)"
    )
    path = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    process = subprocess.Popen([sys.executable, "-c", parent], cwd=tmp_path, env=os.environ | path)
    opened = []
    opener = threading.Thread(target=lambda: opened.append(open(tmp_path / "alive")), daemon=True)  # noqa: SIM115
    opener.start()
    opener.join(20)
    process.send_signal(signal.SIGKILL)
    process.wait()
    with opened[0] as alive:
        assert select.select([alive], [], [], 15)[0]  # it reads as ended once the child is gone


def test_the_demo_estimates_the_truth_and_leaves_nothing_behind():
    command = [sys.executable, "-m", "gridest", "demo", "case9", "--areas", "2", "--rate", "5"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            said = ""
            while "Ctrl-C" not in said:
                line = demo.stdout.readline()
                assert line
                said += line
            folder = Path(re.search(r"logs are in (.*)\. Ctrl-C", said)[1])
            simulation = Simulation.load(folder / pmus.SIMULATION_FILE)
            states = [trusted_state(url) for url in re.findall(r"http://\S+", said)]
        finally:
            demo.terminate()
        assert demo.wait(30) == 0

    assert "simulated" in said
    assert sum(len(state["buses"]) for state in states) == 9
    for state in states:
        truth = abs(simulation.truth(state["number"]))
        for bus in state["buses"]:
            assert abs(bus["vm_pu"] - truth[bus["bus"]]) < 6 * bus["vm_std_pu"]
    assert not folder.exists()
    for process in re.findall(r"process (\d+)", said):
        with pytest.raises(ProcessLookupError):
            os.kill(int(process), 0)


def trusted_state(url):
    """Of a frame without a fault."""
    deadline = time.monotonic() + 60
    while True:
        with build_opener(ProxyHandler({})).open(url + "state", timeout=30) as answer:
            state = json.load(answer)
        if state["trusted"] and state["time"] % 20 < 15:
            return state
        assert time.monotonic() < deadline, state["problems"]
        time.sleep(0.1)
