"""Cases and comparisons that the estimator's tests share."""

from functools import cache

import numpy as np
import pandas as pd

from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate

case = cache(load_case)
DISTRIBUTED = ("ci", "sweep")
ALL = ("central", *DISTRIBUTED)


def table(name, **options):
    """Simulated measurements."""
    return simulate(case(name), **options).table


def voltages(estimate):
    bus = estimate.table("bus")
    return bus["vm_pu"] * np.exp(1j * np.radians(bus["va_degree"]))


def apart(first, second):
    """The largest difference in voltage, where both must be blank at the same buses."""
    a, b = voltages(first), voltages(second)
    assert (np.isnan(a) == np.isnan(b)).all()
    return np.nanmax(abs(a - b))


def touching(name, meters, buses):
    """The rows whose value depends on the voltage of any of these buses."""
    grid, state = case(name).grid, case(name).power_flow()
    moved = state.copy()
    moved[grid.buses.node[np.isin(grid.buses.index, buses)]] *= 1.01 + 0.01j
    return exact_values(meters, grid, moved) != exact_values(meters, grid, state)


def with_errors(meters, rows, size=40, seed=0):
    spoilt = meters.copy()
    signs = np.random.default_rng(seed).choice([-1, 1], len(rows))
    spoilt.loc[rows, "value"] += signs * size * spoilt.std_dev[rows]
    return spoilt


def named(meters):
    return meters.assign(name=[f"m{row}" for row in range(len(meters))])


def scans(name, meters, count, swing=0.02, seed=0):
    """A wide table of scans for `named` meters, with moving angles and fresh noise."""
    grid, state, random = case(name).grid, case(name).power_flow(), np.random.default_rng(seed)
    angle = np.angle(state) - np.nanmax(grid.nodes.slack_angle)
    rows = [
        exact_values(meters, grid, state * np.exp(1j * swing * np.sin(t / 5) * angle))
        + random.normal(size=len(meters)) * meters.std_dev.to_numpy()
        for t in range(count)
    ]
    frame = pd.DataFrame(rows, columns=meters.name.to_numpy())
    frame.insert(0, "time", [f"t{t}" for t in range(count)])
    return frame
