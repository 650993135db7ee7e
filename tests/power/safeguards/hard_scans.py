"""Inputs on which the estimate suffers without one of the solver's safeguards.

The tests choose their seeds, as most scans need no safeguard. A limit on iterations or rounds lies
between the counts with the safeguard and without it.
"""

import copy
from functools import cache

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd

import gridest
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import simulate
from tests.power.common import apart

COLUMNS = ["measurement_type", "element_type", "element", "value", "std_dev", "side"]


@cache
def standard_net(name):
    return getattr(pandapower.networks, name)()


@cache
def grid(name, leaves=0, load=1, slack_degree=0):
    """A standard case. Every third bus gets an empty neighbour behind `leaves` pu of reactance."""
    net = copy.deepcopy(standard_net(name))
    if leaves:
        for bus in net.bus.index[::3]:
            leaf = pp.create_bus(net, net.bus.vn_kv[bus])
            pp.create_impedance(net, bus, leaf, rft_pu=0, xft_pu=leaves, sn_mva=100)
    net.load[["p_mw", "q_mvar"]] *= load
    net.gen["p_mw"] *= load
    net.ext_grid["va_degree"] += slack_degree
    return load_case(net)


def scan(case, plan, seed, *, also=(), keep=1, decades=0, precise=0, noise=1, wild=0):
    """The case and a simulated table.

    also: the types of meter to add from the plan "pmu".
    keep: the share of meters that stay.
    decades: over how many the standard deviations are spread.
    precise: the share of meters that are a million times more precise.
    wild: the error of one meter, in standard deviations.
    """
    random = np.random.default_rng(seed)
    meters = simulate(case, plan=plan, seed=seed, noise=0).table
    if also:
        pmu = simulate(case, plan="pmu", seed=seed, noise=0).table
        meters = pd.concat([meters, pmu[pmu.measurement_type.isin(also)]])
    meters = meters[random.random(len(meters)) < keep].reset_index(drop=True)
    count = len(meters)
    std_dev = meters.std_dev * 10 ** random.uniform(-decades / 2, decades / 2, count)
    std_dev[random.random(count) < precise] *= 1e-6
    value = meters.value + noise * random.normal(0, np.minimum(std_dev, meters.std_dev))
    row = random.integers(count)
    value[row] += wild * std_dev[row]
    return case, meters.assign(value=value, std_dev=std_dev)


def weak(name, reactance, plan, seed, **options):
    """A scan with buses so weakly tied that meter noise rivals the most that they can draw."""
    return scan(grid(name, leaves=reactance), plan, seed, **options)


def solve(problem, method="central", **options):
    return gridest.estimate(*problem, method=method, **options)


def assert_converges(problem, within=np.inf, removing=0, **options):
    result = solve(problem, **options)
    assert result.converged, result.problems
    assert result.bad_readings == removing
    assert result.iterations <= within


def assert_first_fit_is_best(problem, objective):
    """Whatever the diagnosis makes of the meters."""
    result = solve(problem, bad_data="keep")
    assert not any(each.startswith("not converged") for each in result.problems)
    assert result.objective < objective


def assert_meets_tolerance(problem, tol, bad_data="remove", **options):
    result = solve(problem, tol=tol, bad_data=bad_data, **options)
    limit = solve(problem, tol=1e-12, bad_data=bad_data)
    assert result.converged and limit.converged
    assert apart(result, limit) < tol


def feeder(loads_mw):
    """Lines in a row, from the slack to one bus for each load."""
    net = pp.create_empty_network(sn_mva=100)
    pp.create_buses(net, 1 + len(loads_mw), 110)
    pp.create_ext_grid(net, 0)
    for bus, load in enumerate(loads_mw, 1):
        pp.create_line_from_parameters(net, bus - 1, bus, 10, 0.1, 0.4, 0, 1)
        pp.create_load(net, bus, load, load / 4)
    return net


def with_rows(meters, *rows):
    return pd.concat([meters, pd.DataFrame(rows, columns=COLUMNS)], ignore_index=True)
