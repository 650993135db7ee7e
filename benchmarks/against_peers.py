"""The estimator against power-grid-model and pandapower, on the same work in the same run."""

import ctypes
import sys
import tempfile
from collections import deque
from pathlib import Path

import numpy as np
import pandapower.networks
import pandas as pd
from common import (
    HERE,
    case,
    footprint,
    header,
    moving_scans,
    ms,
    on_ranks,
    race,
    resident_peak,
    row,
    voltages,
)
from pandapower.estimation import estimate as pandapower_estimate
from pgm import Peer
from power_grid_model.errors import PowerGridError

import gridest
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.simulate import simulate

TOL = 1e-8  # for both sides
TUNED = ("case118", "case300", "case1354pegase", "case2869pegase", "case9241pegase")
OTHERS = ("case1888rte.m", "case3120sp.m", "GBnetwork", "case6470rte.m")


def solve():
    """A centralized AC solve from a cold start, against power-grid-model's Newton-Raphson."""
    columns = "gridest", "peer", "ratio"
    header(solve.__doc__, "Case", *columns, *(f"with set-up: {c}" for c in columns), "difference")
    for name, plan in [(name, "full") for name in TUNED + OTHERS] + [("case300", "scada")]:
        _solve(name, plan)


def _solve(name, plan):
    loaded = case(name)
    meters = resolve(simulate(loaded, plan=plan).table, loaded.grid)

    def set_up():
        return gridest.Estimator(loaded, meters, method="central", tol=TOL)

    ours, peer, label = set_up(), Peer(loaded.grid, meters).build(), f"{name}, {plan}"
    try:
        difference = abs(voltages(ours.solve()) - peer.voltages(peer.solve(TOL))).max()
    except PowerGridError as error:
        alone = ms(race(ours.solve)[0])
        return row(label, alone, f"fails: {type(error).__name__}", *[""] * 5)
    assert difference < 2e-8, difference
    a, b = race(lambda: ours.solve(meters.rows.value), lambda: peer.solve(TOL))
    c, d = race(lambda: set_up().solve(), lambda: peer.build().solve(TOL))
    row(label, ms(a), ms(b), f"{b / a:.1f}x", ms(c), ms(d), f"{d / c:.1f}x", f"{difference:.0e}")


def defaults():
    """`solve(values)` with each side's default method, and its distance from the optimum."""
    columns = "`central`", "default, 8 areas", "Newton-Raphson", "iterative linear"
    header(
        defaults.__doc__, "Case", *columns, "its distance", "its magnitudes, in standard deviations"
    )
    for name in TUNED:
        _defaults(name)


def _defaults(name):
    loaded = case(name)
    meters = resolve(simulate(loaded).table, loaded.grid)
    peer, values = Peer(loaded.grid, meters).build(), meters.rows.value
    central = gridest.Estimator(loaded, meters, method="central")
    default = gridest.Estimator(loaded, meters)
    optimum = peer.voltages(peer.solve(1e-11))
    for ours in (central, default):
        assert abs(voltages(ours.solve(values)) - optimum).max() < 1e-7

    name = f"{name}, default by `{default.solve(values).method}`"
    runs = [lambda: central.solve(values), lambda: default.solve(values), lambda: peer.solve(TOL)]
    try:
        linear = peer.voltages(peer.solve(TOL, "iterative_linear"))
    except PowerGridError as error:
        return row(name, *map(ms, race(*runs)), f"fails: {type(error).__name__}", "", "")
    times = race(*runs, lambda: peer.solve(TOL, "iterative_linear"))
    deviations = abs(abs(linear) - abs(optimum)) / central.solve(values).table("bus")["vm_std_pu"]
    distances = f"{abs(linear - optimum).max():.1e} pu", f"{deviations.max():.2g}"
    row(name, *map(ms, times), *distances)


def stream(name="case2869pegase", count=192):
    """Scans a second on case2869pegase with moving loads, against power-grid-model's batch."""
    loaded = case(name)
    table = simulate(loaded).table
    table["name"] = [f"m{index}" for index in range(len(table))]
    values = moving_scans(name, table, count)
    frame = pd.DataFrame(values, columns=table.name).assign(time=range(count))
    ours = gridest.Estimator(loaded, table, method="central", tol=TOL)
    peer = Peer(loaded.grid, ours.context.study.meters).build()
    batch = peer.batch(values)
    optimum = peer.voltages(peer.solve(1e-11, update_data=batch))
    difference = abs(np.array([voltages(result) for result in ours.stream(frame)]) - optimum).max()
    assert difference < 1e-8, difference

    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(file := Path(folder) / "scans.csv", index=False, float_format="%.7g")

        def peer_from_csv():
            read = np.loadtxt(file, delimiter=",", skiprows=1)  # quicker than pandas on wide files
            peer.solve(TOL, update_data=peer.batch(read[:, :-1]))

        runs = {
            "peer, one thread": lambda: peer.solve(TOL, update_data=batch),
            "peer, two threads": lambda: peer.solve(TOL, update_data=batch, threading=2),
            "peer, one thread, from a CSV file": peer_from_csv,
            "`solve(warm_start=True)`": lambda: deque((ours.solve(v, True) for v in values), 0),
            "`stream` from a DataFrame": lambda: deque(ours.stream(frame), 0),
            "the same, reading each bus table": lambda: [voltages(e) for e in ours.stream(frame)],
            "`stream` from a CSV file": lambda: deque(ours.stream(file), 0),
        }
        times = race(*runs.values())
    header(stream.__doc__, "", "scans/s", "against one thread", "against two")
    for label, time in zip(runs, times, strict=True):
        row(label, f"{count / time:.0f}", f"{times[0] / time:.1f}x", f"{times[1] / time:.1f}x")
    print(f"\nLargest distance from the optimum: {difference:.0e}")


def tables():
    """From a net to result tables, against pandapower's `estimate`."""
    columns = "gridest", "pandapower", "ratio"
    header(tables.__doc__, "Case, method", *columns, *(f"memory: {c}" for c in columns))
    for name in ("case118", "case1354pegase", "case2869pegase"):
        _tables(name)


def _contenders(name):
    net = getattr(pandapower.networks, name)()
    net.measurement = simulate(case(name)).table.astype({"element": "uint32"})

    def ours(method):
        result = gridest.estimate(net, method=method)
        return result.bus, result.branches, result.meters

    return net, {
        "pandapower": lambda: pandapower_estimate(net, tolerance=TOL),
        "central": lambda: ours("central"),
        "default": lambda: ours(None),
    }


def _added_memory(name, side):
    """In MB, in a fresh process. Pages that are asked for but never touched do not count."""
    return float(on_ranks(1, Path(sys.executable).name, __file__, name, side))


def _measure_memory(name, side):
    _contenders("case14")[1][side]()  # imports and compilation are not the estimate's
    run = _contenders(name)[1][side]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_peak()
    run()
    print(resident_peak() - before)


def _tables(name):
    net, runs = _contenders(name)
    times = dict(zip(runs, race(*runs.values(), seconds=8), strict=True))
    memory = {side: _added_memory(name, side) for side in runs}
    their_time, their_memory = times.pop("pandapower"), memory["pandapower"]
    for side, time in times.items():
        assert abs(runs[side]()[0].vm_pu - net.res_bus_est.vm_pu).max() < 1e-8
        cells = ms(time), ms(their_time), f"{their_time / time:.1f}x"
        sizes = (f"{size:.0f} MB" for size in (memory[side], their_memory))
        row(f"{name}, {side}", *cells, *sizes, f"{their_memory / memory[side]:.0f}x")


def command():
    """Whole commands, against `plain_pandapower.py`."""
    with tempfile.TemporaryDirectory() as folder:
        gridest.split("case118", areas := Path(folder) / "areas")
        runs = {
            "the plain pandapower script": (
                1,
                Path(sys.executable).name,
                HERE / "plain_pandapower.py",
            ),
            "`mpirun -n 8 gridest case118`": (8, "gridest", "case118"),
            "the same with `--out`": (8, "gridest", "case118", "--out", Path(folder) / "out"),
            "`gridest case118`": (1, "gridest", "case118"),
            "`mpirun -n 8 gridest DIR`, split": (8, "gridest", areas),
        }
        times = race(*(lambda run=run: on_ranks(*run) for run in runs.values()))
        header(command.__doc__, "Command", "time", "against the script", "largest process")
        for label, time in zip(runs, times, strict=True):
            row(label, ms(time), f"{time / times[0]:.2f}", footprint(*runs[label]))


if __name__ == "__main__":
    _measure_memory(sys.argv[1], sys.argv[2])
