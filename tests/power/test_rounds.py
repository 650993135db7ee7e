"""The rounds of `sweep`: later scans, the choice of the tree, and many areas."""

import time

import numpy as np
import pytest

import gridest
from gridest.core.graph import Graph
from gridest.core.relay import Tree
from gridest.power.team import fronts
from gridest.power.team.fronts import choose_tree
from tests.launch import launch
from tests.power.common import apart, case, named, scans, table

TOL = 3e-6  # under 1% of any voltage's standard deviation on case118


@pytest.fixture(scope="module")
def meters():
    return named(table("case118"))


@pytest.fixture(scope="module")
def values(meters):
    return scans("case118", meters, 6, swing=0.1).drop(columns="time").to_numpy()


def later_scans(meters, values, **options):
    """Each scan but the first, by `sweep` from the one before and by `central` from nothing."""
    sweep = gridest.Estimator(case("case118"), meters, method="sweep", **options)
    central = gridest.Estimator(case("case118"), meters, method="central", tol=1e-12)
    sweep.solve(values[0])
    return [(sweep.solve(scan, warm_start=True), central.solve(scan)) for scan in values[1:]]


def test_a_later_scan_comes_within_a_hundredth_of_a_deviation_in_8_rounds(meters, values):
    for found, optimum in later_scans(meters, values, tol=TOL):
        assert found.trusted and found.rounds == 8
        assert apart(found, optimum) < TOL < 0.01 * optimum.bus.vm_std_pu.min()


def test_a_bad_meter_is_found_in_a_later_scan(meters, values):
    spoilt = values[:3].copy()
    spoilt[2, 500] += 10 * meters.std_dev[500]
    _, (found, optimum) = later_scans(meters, spoilt, tol=TOL)
    assert found.removed_meters == optimum.removed_meters == [500]
    assert apart(found, optimum) < TOL


@pytest.mark.parametrize("seed", range(4))
def test_one_area_can_object_that_its_meters_have_changed(meters, values, seed):
    gapped = values.copy()
    gapped[2, np.random.default_rng(seed).integers(len(meters))] = np.nan
    results = later_scans(meters, gapped)
    for found, optimum in results:
        assert found.trusted and not found.removed_meters and apart(found, optimum) < 1e-8
    assert results[-1][0].rounds <= results[0][0].rounds


SCRIPT = """
import sys, numpy as np, gridest
from gridest.core.transport import Transport, world
found = []
for transport in (world(), Transport()):
    estimator = gridest.Estimator(sys.argv[1], method="sweep", transport=transport)
    results = [estimator.solve(scan, warm_start=True) for scan in np.load(sys.argv[2])]
    assert all(result.trusted and not result.removed_meters for result in results)
    found.append([(result.rounds, result.bytes_sent) for result in results])
assert found[0] == found[1], found
"""


def test_an_objection_reaches_every_rank(meters, values, tmp_path):
    gridest.split(case("case118"), tmp_path / "areas", meters, areas=4)
    gapped = values.copy()
    gapped[2, 500] = np.nan
    np.save(tmp_path / "values.npy", gapped)
    run = launch("python", "-c", SCRIPT, tmp_path / "areas", tmp_path / "values.npy", ranks=2)
    assert run.returncode == 0, run.stderr


def wheel(spokes=12, rim=300):
    """A hub with one node in common with each area of a chain, whose own borders are long."""
    between = np.arange((spokes - 1) * rim).reshape(-1, rim) + spokes
    borders = [np.append(k, between[max(k - 1, 0) : k + 1]) for k in range(spokes)]
    links = [(k, k + 1) for k in range(spokes - 1)] + [(k, spokes) for k in range(spokes)]
    return [*borders, np.arange(spokes)], Graph(spokes + 1, links)


def test_slow_rounds_get_a_shallow_tree():
    quick, slow = (choose_tree(*wheel(), delay) for delay in (0, 1))
    assert len(slow.levels) == 2 < len(quick.levels)


@pytest.mark.parametrize("option, waits", [("delay", True), ("latency", False)])
def test_a_simulated_or_a_stated_delay_reaches_the_choice(monkeypatch, option, waits):
    sleeps = []
    monkeypatch.setattr(time, "sleep", sleeps.append)
    monkeypatch.setattr(fronts, "_ROUND", 0)  # or so small a grid always gets a shallow tree
    quick = gridest.estimate(case("case118"), method="sweep", areas=32)
    slow = gridest.estimate(case("case118"), method="sweep", areas=32, **{option: 1})
    assert slow.rounds < quick.rounds and apart(slow, quick) < 1e-8
    assert bool(sleeps) == waits


def test_many_areas_do_not_each_grow_a_tree(monkeypatch):
    roots, grow = set(), Tree.grow
    monkeypatch.setattr(Tree, "grow", lambda root, *rest: roots.add(root) or grow(root, *rest))
    chain = Graph(201, [(k, k + 1) for k in range(200)])
    tree = choose_tree([np.array([k, k + 1]) for k in range(201)], chain, 0)
    assert tree.root == 100 and len(roots) < 20


def test_among_very_many_areas_the_default_spends_no_round_on_ci():
    default, sweep = (
        gridest.estimate(case("case300"), areas=129, method=name) for name in (None, "sweep")
    )
    assert default.trusted and default.rounds == sweep.rounds and apart(default, sweep) == 0
    assert default.notes == ["ci would be slow here, so it handed over to sweep"]
