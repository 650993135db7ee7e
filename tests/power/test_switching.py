"""Scans that switch couplers and breakers give pandapower's power flow at that topology."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest

import gridest
from gridest.core.transport import Transport
from gridest.power.areas.study import divide, read_study
from gridest.power.areas.switching import check_changes
from gridest.power.model.checks import check_part
from gridest.power.model.controls import STATUS, Control
from gridest.power.runtime.topology import Topology
from gridest.power.team.team import learn_border_owners
from tests.launch import launch
from tests.power import operators
from tests.power.common import ALL, named
from tests.power.substations import (
    AT_SLACK,
    FEEDER,
    ON_LINE,
    ON_TRAFO,
    OPEN_END,
    RING,
    SPARE,
    SPLIT,
    flow,
    miss,
    readings,
    substations,
)
from tests.threads import on_threads

NET = substations()
METERS = named(readings(flow(NET)))
DAY = [
    {},
    {SPLIT: 0},
    {AT_SLACK: 0, RING[0]: 0},
    {RING[1]: 0, RING[2]: 0},
    {SPARE: 1, FEEDER: 0, ON_TRAFO: 0},
    {SPLIT: 0, ON_LINE: 0, OPEN_END: 1},
    {},
]
SOLVED = [flow(NET, states) for states in DAY]


def switches(states):
    return {("switch", switch): closed for switch, closed in states.items()}


def wide():
    rows = [
        {"time": f"t{at}"}
        | dict(zip(METERS.name, readings(solved).value, strict=True))
        | {f"switch.{switch}.closed": state for switch, state in solved.switch.closed.items()}
        for at, solved in enumerate(SOLVED)
    ]
    return pd.DataFrame(rows)


@pytest.mark.parametrize("method", ALL)
def test_solve(method):
    estimator = gridest.Estimator(NET, METERS, method=method, areas=4)
    for states, solved in zip(DAY, SOLVED, strict=True):
        result = estimator.solve(readings(solved).value, True, switches=switches(states))
        assert result.trusted and result.findings.empty
        assert miss(result, solved) < 1e-8
        assert result.gaps.worst().vm_pu < 1e-8
        for outcome in result.gathered.outcomes:
            check_part(outcome.part)


@pytest.mark.parametrize("form", ["wide", "long"])
def test_scans(form):
    scans = wide() if form == "wide" else wide().melt("time", var_name="name")
    estimator = gridest.Estimator(NET, METERS, areas=3)
    for result, solved in zip(estimator.stream(scans), SOLVED, strict=True):
        assert result.trusted and miss(result, solved) < 1e-8
    assert (estimator.meter_health.scans == len(DAY)).all()


def test_an_area_is_told_only_of_its_own_switches():
    estimator = gridest.Estimator(NET, METERS, areas=3)
    *_, last = estimator.stream(wide().iloc[:2])
    told = [pair for own in last.gathered.controls for pair in own]
    assert sorted(control.element for control, _ in told) == NET.switch.index.tolist()
    assert [value for _, value in sorted(told)] == SOLVED[1].switch.closed.tolist()


def test_area_files_on_ranks_where_only_one_area_hears_of_a_switch(tmp_path):
    gridest.split(NET, tmp_path / "areas", METERS, areas=3)
    wide().to_csv(tmp_path / "scans.csv", index=False)
    script = (
        "import sys, gridest; estimator = gridest.Estimator(sys.argv[1] + '/areas')\n"
        "for e in estimator.stream(sys.argv[1] + '/scans.csv'):\n"
        "    if estimator.transport.leads: print(int(e.trusted), *e.bus.va_degree)"
    )
    run = launch("python", "-c", script, tmp_path, ranks=3)
    assert run.returncode == 0, run.stderr
    found = np.loadtxt(run.stdout.splitlines())
    assert found[:, 0].all()
    np.testing.assert_allclose(found[:, 1:], [s.res_bus.va_degree for s in SOLVED], atol=1e-6)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_noisy_meters_give_the_estimate_of_a_net_that_was_saved_so(model):
    random = np.random.default_rng(0)
    options = {"model": model, "zero_injections": "empty"}
    estimator = gridest.Estimator(NET, METERS, method="sweep", areas=5, **options)
    for states in ({SPLIT: 0, SPARE: 1}, {AT_SLACK: 0, OPEN_END: 1}, {ON_TRAFO: 0}):
        solved = flow(NET, states, model)
        meters = readings(solved)
        meters["value"] += random.normal(0, meters.std_dev)
        ours = estimator.solve(meters.value, switches=switches(states))
        theirs = gridest.estimate(solved, meters, method="central", **options)
        assert ours.objective == pytest.approx(theirs.objective, rel=1e-7)
        assert ours.degrees_of_freedom == theirs.degrees_of_freedom
        columns = ["va_degree", "va_std_degree", "p_mw"]
        pd.testing.assert_frame_equal(ours.bus[columns], theirs.bus[columns], atol=1e-6)


def test_an_empty_section_that_is_split_off_still_injects_nothing():
    solved = SOLVED[3]
    meters = readings(solved)
    on_its_lines = (meters.element_type == "line") & meters.element.isin([3, 4])
    at_its_bus = (meters.element_type == "bus") & (meters.element == 17)
    values = meters.value.mask(on_its_lines | at_its_bus)
    estimator = gridest.Estimator(NET, METERS, method="central")
    plain = estimator.solve(METERS.value.mask(values.isna()))
    result = estimator.solve(values, switches=switches(DAY[3]))
    assert miss(result, solved) < 1e-8
    assert result.degrees_of_freedom == plain.degrees_of_freedom  # two unknowns, two equations


def test_results_go_back_into_the_net():
    solved, net = SOLVED[5], substations()
    estimator = gridest.Estimator(NET, METERS, areas=3)
    estimator.solve(readings(solved).value, switches=switches(DAY[5])).write_to(net)
    for column in ("p_from_mw", "vm_from_pu", "va_from_degree", "va_to_degree"):
        np.testing.assert_allclose(net.res_line_est[column], solved.res_line[column], atol=1e-5)


def test_islands_that_a_coupler_joins_keep_one_slack():
    net = substations()
    net.switch.loc[FEEDER, "closed"] = False
    far = pp.create_bus(net, net.bus.vn_kv[19])
    pp.create_line_from_parameters(net, 19, far, 1, 1e-5, 4e-5, 0, 1)
    source = pp.create_ext_grid(net, far, va_degree=20)
    estimator = gridest.Estimator(net, readings(flow(net)), areas=3)
    net.ext_grid.loc[source, "in_service"] = False
    solved = flow(net, {FEEDER: 1})
    result = estimator.solve(readings(solved).value, switches=switches({FEEDER: 1}))
    assert result.trusted and miss(result, solved) < 1e-8


def test_a_coupler_between_two_areas_is_not_closed_silently():
    areas = {bus: "spare" if bus == 18 else "rest" for bus in NET.bus.index}
    result = gridest.Estimator(NET, METERS, areas=areas).solve(switches=switches({SPARE: 1}))
    assert not result.trusted
    assert f"switch {SPARE} joins area rest to another" in result.problems[0]


def test_a_switch_with_an_impedance_that_is_open_in_the_case():
    net = substations()
    net.switch.loc[[SPARE, FEEDER], "z_ohm"] = 1e-4
    assert gridest.estimate(net, plan="full", noise=0).true_error.vm_pu < 1e-8
    solved = flow(net, {SPARE: 1})
    estimator = gridest.Estimator(net, METERS, method="central")
    assert (
        miss(estimator.solve(readings(solved).value, switches=switches({SPARE: 1})), solved) < 1e-8
    )


def test_any_areas_and_any_switches_with_one_area_silent():
    random = np.random.default_rng(0)
    for solved in SOLVED[1:-1]:
        areas = dict(enumerate(random.integers(4, size=len(NET.bus)).tolist()))
        areas[18] = areas[12]
        estimator = gridest.Estimator(NET, METERS, method="sweep", areas=areas)
        values, states = readings(solved).value, switches(solved.switch.closed)
        assert miss(estimator.solve(values, switches=states), solved) < 1e-8
        assert estimator.solve(values, switches=states, silent=["0"]).objective < 1e-9


def test_meter_health_builds_up_across_a_split():
    scans = wide().iloc[[0] * 30 + [1] * 30].assign(time=range(60))
    scans[METERS.name] += np.random.default_rng(0).normal(0, METERS.std_dev, (60, len(METERS)))
    scans.iloc[:30, scans.columns.get_loc("m30")] += 1.2  # only before the split
    estimator = gridest.Estimator(NET, METERS, method="central")
    assert all(result.converged for result in estimator.stream(scans))
    assert estimator.meter_health.query("status == 'biased'").name.tolist() == ["m30"]


def test_prepared_areas_with_a_breaker_on_their_tie(tmp_path):
    whole_net, table, _ = operators.whole()
    whole_net, table = copy.deepcopy(whole_net), table.drop(columns="operator")
    for operator in ("north", "south", "west"):
        net, meters, ties = operators.own_model("case30", operator)
        if operator == "west":
            line, side = ties.loc[0, ["element", "side"]]
            for each in (net, whole_net):
                pp.create_switch(each, net.line.at[line, f"{side}_bus"], line, "l", index=5)
        gridest.prepare(net, tmp_path / f"{operator}.npz", meters, ties=ties)
    options = {"bad_data": "keep", "method": "sweep"}
    joined = gridest.Estimator(tmp_path, **options).solve(switches=switches({5: 0}))
    whole_net.switch["closed"] = False
    reference = gridest.estimate(whole_net, table, **options)
    assert joined.objective == pytest.approx(reference.objective, rel=1e-8)
    assert joined.objective > 1.01 * operators.central().objective


def test_a_lost_area_stays_split_for_its_neighbours():
    areas = {bus: int(bus in (3, 14)) for bus in NET.bus.index}
    parts = divide(read_study(NET, METERS, "ac", 0, "auxiliary"), areas, None, centralized=False)
    controls = {1: {Control("switch", SPLIT, STATUS): 0.0}}

    def work(transport):
        own = [parts[transport.rank]]
        owners = learn_border_owners(own, own[0].layout, transport)
        topology = Topology(own, own[0].layout, owners, transport)
        assert topology.follow(controls)
        return topology

    survivor, _ = on_threads(2, work)
    survivor._transport = Transport()
    assert not survivor.follow({})
    assert len(survivor.parts[0].border) == len(parts[0].border) + 1

    change = survivor.changes[1]
    for spoilt in (change._replace(gone=[999]), change._replace(added=[])):
        with pytest.raises(ValueError, match="does not exist"):
            check_changes(parts[0].layout, {1: spoilt})
