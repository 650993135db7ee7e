"""Each kind of error is found, named and corrected. The truth is pandapower's, of the real net."""

import copy
import json
from functools import cache
from typing import NamedTuple

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest
from pandapower.estimation import estimate as pandapower_estimate

import gridest
from gridest.core import Network
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate
from tests.launch import launch
from tests.power import trials
from tests.power.common import ALL, DISTRIBUTED, apart, case, named, table, voltages, with_errors
from tests.power.inputs.grids import three_winding
from tests.power.inputs.text_ids import with_text_ids
from tests.power.test_hard_grids import chain

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)
NEAR = 4  # stated deviations, for one number
ALL_NEAR = 5  # for the worst of hundreds
TRAFO, LINE, SHUNT, BUS = 0, 30, 2, 48  # of case118; the bus has twelve branches
SECTION = 118  # the bus that `sectioned` adds
NAME = ["kind", "element_type", "element"]


@cache
def _standard_net():
    net = pandapower.networks.case118()
    changer = ["tap_side", "tap_neutral", "tap_pos", "tap_step_percent", "tap_changer_type"]
    net.trafo.loc[TRAFO, changer] = "hv", 0, 1, 1.25, "Ratio"
    return net


def standard_net():
    return copy.deepcopy(_standard_net())


def edited(net, kind, index, **values):
    net = copy.deepcopy(net)
    for column, value in values.items():
        net[kind].loc[index, column] = value
    return net


def sectioned(closed):
    """Four of the bus's lines are on a second busbar, behind a coupler."""
    net = standard_net()
    pp.create_bus(net, net.bus.vn_kv[BUS], index=SECTION)
    pp.create_switch(net, BUS, SECTION, "b", closed=closed)
    net.line.loc[net.line.index[net.line.to_bus == BUS][:2], "to_bus"] = SECTION
    net.line.loc[net.line.index[net.line.from_bus == BUS][:2], "from_bus"] = SECTION
    return net


class Scene(NamedTuple):
    """The net as it is believed to be, the real one with its power flow, and what is measured."""

    net: pp.pandapowerNet
    real: pp.pandapowerNet
    meters: pd.DataFrame
    model: str = "ac"

    def estimate(self, method="central", **options):
        return gridest.estimate(self.net, self.meters, method=method, model=self.model, **options)

    def with_values(self, rows, values):
        return self._replace(meters=self.meters.assign(value=self.meters.value.mask(rows, values)))


def scene(net, real, model="ac", *, placed_on=None, pmus=False, noise=1.0):
    """All meters of `placed_on`, or else of the real net. They read the real net."""
    loaded = load_case(real)
    metered = loaded if placed_on is None else load_case(placed_on)
    plans = ["full", "pmu"] if pmus else ["full"]
    tables = [simulate(metered, model=model, plan=plan).table for plan in plans]
    meters = pd.concat(tables, ignore_index=True)
    exact = exact_values(meters, loaded.grid, loaded.power_flow(model))
    errors = noise * np.random.default_rng(0).normal(0, meters.std_dev)
    (pp.runpp if model == "ac" else pp.rundcpp)(real, numba=False)
    return Scene(net, real, meters.assign(value=exact + errors), model)


@cache
def changed(kind, index, model="ac", **values):
    """The real net differs from the standard one in these values."""
    net = standard_net()
    return scene(net, edited(net, kind, index, **values), model, placed_on=net)


@cache
def sound(model="ac", pmus=False, noise=1.0):
    return scene(standard_net(), standard_net(), model, pmus=pmus, noise=noise)


def names(result):
    return set(result.findings[NAME].itertuples(index=False, name=None))


def only_finding(result, *name):
    assert names(result) == {name}, result.findings.text.tolist()
    (finding,) = result.findings.itertuples()
    assert finding.certain and finding.applied
    return finding


def assert_estimates(finding, truth, precision):
    assert abs(finding.estimated - truth) < NEAR * finding.std_dev
    assert finding.std_dev < precision


def assert_true_flows(result, given):
    for kind, side in (("line", "from"), ("trafo", "hv")):
        found = result.branches[result.branches.element_type == kind].set_index("element")
        real = given.real[f"res_{kind}"].fillna(0)
        error = abs(found.p_from_mw - real[f"p_{side}_mw"])
        assert (error <= ALL_NEAR * found.p_std_mw + 1e-6).all()
        assert found.p_std_mw.max() < 2
        if given.model == "ac":
            error = abs(found.q_from_mvar - real[f"q_{side}_mvar"])
            assert (error <= ALL_NEAR * found.q_std_mvar + 1e-6).all()


def assert_true_state(result, given):
    assert result.trusted, result.problems
    assert result.bus.trusted.all() and result.branches.trusted.all()
    bus, real = result.bus, given.real.res_bus
    assert (abs(bus.va_degree - real.va_degree) < ALL_NEAR * bus.va_std_degree + 1e-9).all()
    if given.model == "ac":
        assert (abs(bus.vm_pu - real.vm_pu) < ALL_NEAR * bus.vm_std_pu).all()
    assert_true_flows(result, given)
    assert result.noise_scale == pytest.approx(1, abs=0.1)


def assert_same(result, central):
    assert result.problems == central.problems
    exact = [*NAME, "certain", "applied", "meter"]
    pd.testing.assert_frame_equal(result.findings[exact], central.findings[exact])
    numbers = ["given", "estimated", "std_dev"]
    np.testing.assert_allclose(result.findings[numbers], central.findings[numbers], rtol=1e-5)
    assert apart(result, central) < 1e-8
    assert result.bus.trusted.equals(central.bus.trusted)
    assert result.branches.trusted.equals(central.branches.trusted)
    np.testing.assert_allclose(result.bus.va_std_degree, central.bus.va_std_degree, 1e-5, 1e-12)


# Errors of the model


@pytest.mark.parametrize("side", ["hv", "lv"])
@pytest.mark.parametrize("position", [-2, 3])
def test_a_tap_is_found_with_its_position(side, position):
    net = edited(standard_net(), "trafo", TRAFO, tap_side=side)
    given = scene(net, edited(net, "trafo", TRAFO, tap_pos=position))
    result = given.estimate()
    finding = only_finding(result, "tap", "trafo", TRAFO)
    factor = ((1 + 0.0125 * position) / 1.0125) ** (1 if side == "hv" else -1)
    assert_estimates(finding, finding.given * factor, precision=0.002)
    assert finding.given_position == 1
    assert finding.estimated_position == pytest.approx(position, abs=0.3)
    assert f"at position {position}, not 1" in finding.text
    assert_true_state(result, given)


@pytest.mark.parametrize("side", ["hv", "mv", "lv"])
def test_a_three_winding_transformers_tap_is_found(side):
    net = edited(three_winding(), "trafo3w", 0, tap_side=side, tap_pos=0)
    result = scene(net, edited(net, "trafo3w", 0, tap_pos=4)).estimate()
    (finding,) = result.findings.query("kind == 'tap'").itertuples()
    assert (finding.element_type, finding.element) == ("trafo3w", 0)
    assert finding.estimated_position == pytest.approx(4, abs=0.5)
    assert finding.remark == f"{side} winding"
    assert finding.text.startswith(f"trafo3w 0 ({side} winding): ratio")


def test_in_dc_a_phase_shift_cannot_be_told_from_a_reactance():
    given = changed("trafo", TRAFO, "dc", shift_degree=3.0)
    result = given.estimate()
    assert {("phase_shift", "trafo", TRAFO), ("reactance", "trafo", TRAFO)} <= names(result)
    assert not result.findings.certain.any() and result.findings.applied.sum() == 1
    (finding,) = result.findings.query("kind == 'phase_shift'").itertuples()
    assert_estimates(finding, 3.0, precision=0.2)
    assert_true_flows(result, given)


def test_a_phase_shift_is_found():
    given = changed("trafo", TRAFO, shift_degree=3.0)
    result = given.estimate()
    finding = only_finding(result, "phase_shift", "trafo", TRAFO)
    assert finding.given == 0
    assert_estimates(finding, 3.0, precision=0.2)
    assert_true_state(result, given)


@pytest.mark.parametrize("factor", [0.6, 1.5])
def test_a_reactance_is_found(factor):
    given = changed("line", LINE, x_ohm_per_km=factor * _standard_net().line.x_ohm_per_km[LINE])
    result = given.estimate()
    finding = only_finding(result, "reactance", "line", LINE)
    assert_estimates(finding, factor * finding.given, precision=0.03 * finding.given)
    assert_true_state(result, given)


@pytest.mark.parametrize("factor", [0.2, 3])
def test_line_charging_is_found(factor):
    lines = _standard_net().line
    line = (lines.c_nf_per_km * lines.length_km).drop([6, 7]).idxmax()  # those two are radial
    given = changed("line", line, c_nf_per_km=factor * lines.c_nf_per_km[line])
    result = given.estimate()
    finding = only_finding(result, "charging", "line", line)
    assert_estimates(finding, factor * finding.given, precision=0.1 * finding.given)
    assert_true_state(result, given)


@pytest.mark.parametrize("step", [0, 2])
def test_a_shunt_is_found(step):
    given = changed("shunt", SHUNT, step=step)
    result = given.estimate()
    rated = given.net.shunt.q_mvar[SHUNT]
    (finding,) = result.findings.query("kind == 'shunt'").itertuples()
    assert (finding.element_type, finding.element) == ("shunt", SHUNT)
    assert finding.given == pytest.approx(rated)
    assert_estimates(finding, step * rated, precision=2)
    # Only the bus's own Q meter sees the shunt, so it may as well be that meter.
    (rival,) = result.findings.query("kind != 'shunt'").itertuples()
    assert (rival.kind, rival.element) == ("meter", given.net.shunt.bus[SHUNT])
    assert not finding.certain and not rival.certain
    assert_true_state(result, given)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_a_line_that_is_really_open_is_found(model):
    given = changed("line", LINE, model, in_service=False)
    result = given.estimate()
    finding = only_finding(result, "status", "line", LINE)
    assert (finding.given, finding.estimated) == (1, 0)
    assert not result.branches.in_service[LINE]
    assert_true_state(result, given)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_a_line_that_is_really_closed_is_found(model):
    given = sound(model)._replace(net=edited(standard_net(), "line", LINE, in_service=False))
    result = given.estimate()
    finding = only_finding(result, "status", "line", LINE)
    assert (finding.given, finding.estimated) == (0, 1)
    assert result.branches.in_service[LINE]
    assert_true_state(result, given)


def test_the_only_line_to_a_bus_is_found_closed():
    net = standard_net()
    ends = pd.concat([net.line.from_bus, net.line.to_bus])
    leaves = ends[~ends.duplicated(keep=False) & ~ends.isin([*net.trafo.hv_bus, *net.trafo.lv_bus])]
    line = leaves.index[0]
    given = sound()._replace(net=edited(net, "line", line, in_service=False))
    result = given.estimate()
    only_finding(result, "status", "line", line)
    assert_true_state(result, given)


def test_of_two_parallel_lines_the_open_one_is_found():
    lines = _standard_net().line
    line = lines.index[lines.duplicated(["from_bus", "to_bus"])][0]
    given = changed("line", line, in_service=False)
    result = given.estimate()
    only_finding(result, "status", "line", line)
    assert_true_state(result, given)


def test_a_feeder_that_is_really_open_is_left_dead():
    given = scene(chain(6), edited(chain(6), "line", 3, in_service=False), placed_on=chain(6))
    result = given.with_values(given.meters.value.isna(), 0.0).estimate()
    only_finding(result, "status", "line", 3)
    assert result.trusted and result.bus.energized.tolist() == [True] * 4 + [False] * 2


def test_a_three_winding_transformer_that_is_really_closed_costs_no_good_meter():
    result = scene(
        edited(three_winding(), "trafo3w", 0, in_service=False), three_winding()
    ).estimate()
    assert names(result) == {("status", "trafo3w", 0)}
    assert result.trusted and result.bus.energized[[6, 7]].all()


@pytest.mark.parametrize("end", ["from_bus", "to_bus"])
def test_a_line_switch_that_is_really_closed_is_found(end):
    net = standard_net()
    pp.create_switch(net, net.line[end][LINE], LINE, "l", closed=False)
    given = sound()._replace(net=net)
    result = given.estimate()
    finding = only_finding(result, "status", "line", LINE)
    assert (finding.given, finding.estimated) == (0, 1)
    assert_true_state(result, given)


@cache
def open_coupler(model="ac"):
    return scene(sectioned(closed=True), sectioned(closed=False), model)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_an_open_coupler_is_found_and_each_busbar_gets_its_own_voltage(model):
    given = open_coupler(model)
    result = given.estimate()
    finding = only_finding(result, "status", "switch", 0)
    assert (finding.given, finding.estimated) == (1, 0)
    real = given.real.res_bus.va_degree
    assert abs(real[SECTION] - real[BUS]) > 20 * result.bus.va_std_degree[SECTION]
    assert_true_state(result, given)


@cache
def split_busbar():
    """The model has one bus, and the second busbar has no meter but those of its lines."""
    _, real, meters, _ = open_coupler()
    is_on_section = (meters.element_type == "bus") & (meters.element == SECTION)
    return Scene(standard_net(), real, meters[~is_on_section].reset_index(drop=True))


def test_a_split_busbar_is_found_and_only_that_bus_is_in_doubt():
    given = split_busbar()
    result = given.estimate()
    finding = only_finding(result, "split_busbar", "bus", BUS)
    real, lines = given.real.res_bus.va_degree, given.real.line
    assert_estimates(finding, real[SECTION] - real[BUS], precision=0.1)
    moved = lines.index[(lines.from_bus == SECTION) | (lines.to_bus == SECTION)]
    assert finding.remark == ", ".join(f"line {line}" for line in moved)
    assert result.bus.index[~result.bus.trusted].tolist() == [BUS]
    assert_true_flows(result, given)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_a_wrong_zero_injection_is_found(model):
    given = sound(model)
    is_there = (given.meters.element_type == "bus") & (given.meters.element == 19)
    given = given._replace(meters=given.meters[~is_there])
    result = given.estimate(zero_injections=[19])
    assert names(result) == {("zero_injection", "bus", 19)}
    (active,) = result.findings.query("unit == 'MW'").itertuples()
    assert_estimates(active, given.real.res_bus.p_mw[19], precision=2)
    assert result.bus.p_mw[19] == pytest.approx(active.estimated, abs=1e-3)
    assert_true_state(result, given)


# Errors of meters


@cache
def places(model="ac", pmus=False):
    """The bus and the area of each meter."""
    return sound(model, pmus).estimate("sweep").meters


def wrong_clock(model="ac"):
    given, meters = sound(model, pmus=True), places(model, pmus=True)
    is_angle = meters.measurement_type.isin(["va", "ia"])
    bus = meters.bus[is_angle].mode()[0]
    return given.with_values(is_angle & (meters.bus == bus), given.meters.value + 4), bus


def test_a_pmus_clock_is_found():
    given, bus = wrong_clock()
    result = given.estimate()
    assert_estimates(only_finding(result, "clock", "bus", bus), 4, precision=0.2)
    assert not result.removed_meters
    assert_true_state(result, given)


def test_a_clock_and_its_only_angle_meter_are_rivals_that_leave_no_doubt():
    given, bus = wrong_clock("dc")
    result = given.estimate()
    assert ("clock", "bus", bus) in names(result)
    assert_true_state(result, given)


def wrong_scale(model="ac"):
    given, meters = sound(model), places(model)
    is_scaled = meters.measurement_type.isin(["p", "q"]) & (meters.area == "3")
    return given.with_values(is_scaled, 1.06 * given.meters.value)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_an_areas_scale_is_found(model):
    given = wrong_scale(model)
    result = given.estimate("sweep")
    assert_estimates(only_finding(result, "scale", "area", "3"), 1.06, precision=0.005)
    assert_true_state(result, given)


def assert_meters_found(given, rows):
    """Of the rows that differ from the sound scan, all that are clearly off, and no others."""
    result, right = given.estimate(), sound(given.model).meters
    is_far = abs(given.meters.value - right.value) > 8 * right.std_dev
    assert is_far.sum() > 1
    assert set(right.index[is_far]) <= set(result.removed_meters) <= set(right.index[rows])
    assert result.findings.meter.tolist() == result.removed_meters
    assert result.findings.group.nunique() == 1
    for finding in result.findings.itertuples():
        assert finding.given == given.meters.value[finding.meter]
        assert_estimates(finding, right.value[finding.meter], precision=4)
    assert_true_state(result, given)


def power_meters_at(bus, model="ac"):
    meters = places(model)
    return meters.measurement_type.isin(["p", "q"]) & (meters.bus == bus)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_a_dead_substation_is_found(model):
    rows = power_meters_at(BUS, model)
    assert_meters_found(sound(model).with_values(rows, 0.0), rows)


@pytest.mark.parametrize("seed", range(2))
def test_a_dead_power_station_in_a_sparse_plan_is_not_believed(seed):
    trial = trials.make_trial("case39", "dead_substation", "scada", seed)
    verdict = trials.judge(trial, trial.estimate())
    assert verdict.named and not verdict.wrong


def test_a_lines_meters_are_found_although_they_agree():
    meters = sound().meters
    rows = (meters.element_type == "line") & (meters.element == LINE)
    values = meters.value + np.where(meters.side == "from", 30, -30)
    assert_meters_found(sound().with_values(rows, values), rows)


def disagreeing_duplicates():
    """Their mean is right, so that no residual shows them."""
    meters = sound().meters
    meters = pd.concat([meters, meters.loc[[500]]], ignore_index=True)
    meters.loc[[500, len(meters) - 1], "value"] += np.array([40, -40]) * meters.std_dev[500]
    return sound()._replace(meters=meters)


def test_duplicates_that_disagree_are_found():
    given = disagreeing_duplicates()
    result = given.estimate()
    assert result.findings.meter.tolist() == [500, len(given.meters) - 1]
    for finding in result.findings.itertuples():
        assert_estimates(finding, sound().meters.value[500], precision=2)
    assert_true_state(result, given)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("row", [40, 200, 501])
def test_an_absurd_value_costs_only_its_own_meter(method, row):
    given = sound().with_values(sound().meters.index == row, 1e30)
    result = given.estimate(method)
    assert result.removed_meters == [row]
    assert_true_state(result, given)


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_absurd_values_of_many_sizes_cost_only_their_own_meters(model):
    meters, rows = sound(model).meters, [130, 200, 260, 330, 400, 470]
    values = pd.Series([1e30, -1e25, 1e20, 1e15, -1e10, 1e5], rows)
    given = sound(model).with_values(meters.index.isin(rows), values)
    result = given.estimate()
    assert result.removed_meters == rows
    assert_true_state(result, given)


# Mistakes of unit and sign

MISTAKES = {"kV": "unit", "kW": "unit", "like A": "unit", "opposite": "sign", "shunt": "sign"}


def mistaken(mistake, noise=1.0):
    given = sound("ac", mistake == "like A", noise)
    meters, real = given.meters, given.real
    kind, at_bus = meters.measurement_type, meters.element_type == "bus"
    if mistake == "kV":
        return given.with_values(kind == "v", meters.value * meters.element.map(real.bus.vn_kv))
    if mistake == "kW":
        return given.with_values(kind != "v", 1000 * meters.value)
    if mistake == "like A":
        return given.with_values(kind == "i", 1000 * meters.value)
    if mistake == "opposite":
        return given.with_values(at_bus & (kind != "v"), -meters.value)
    drawn = real.res_shunt.q_mvar.groupby(real.shunt.bus).sum()
    values = meters.value + meters.element.map(drawn).fillna(0)
    return given.with_values(at_bus & (kind == "q"), values)


@pytest.mark.parametrize("noise", [1, 3])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_and_untrusted_and_never_taken_for_noise(mistake, noise):
    result = mistaken(mistake, noise).estimate()
    assert not result.trusted and not result.bus.trusted.any()
    (problem,) = result.problems
    assert problem.startswith("likely cause") and mistake in problem
    assert result.findings.kind.tolist() == [MISTAKES[mistake]]
    assert result.noise_scale == pytest.approx(noise, rel=0.1)


def test_a_sign_is_named_although_only_one_load_is_metered():
    given = scene(chain(3), chain(3))
    meters = given.meters.query("side == 'from' or measurement_type == 'v' or element == 1")
    is_load = (meters.element_type == "bus") & (meters.measurement_type != "v")
    result = given._replace(meters=meters).with_values(is_load, -meters.value).estimate()
    assert not result.trusted and "opposite sign" in result.problems[0]


def test_no_mistake_is_blamed_for_a_scan_that_it_does_not_explain():
    result = sound().with_values(sound().meters.measurement_type != "v", 0.0).estimate()
    (problem,) = result.problems
    assert problem.startswith("poor fit") and result.findings.empty


# Several at once, on ties, and by every method


@cache
def several():
    """A tap, an open line, a reactance and two bad meters."""
    net = standard_net()
    real = edited(net, "trafo", TRAFO, tap_pos=-2)
    real.line.loc[LINE, "in_service"] = False
    real.line.loc[126, "x_ohm_per_km"] *= 1.5
    given = scene(net, real, placed_on=net)
    return given._replace(meters=with_errors(given.meters, [650, 900]))


def test_several_errors_are_found_at_once():
    result = several().estimate()
    of_model = {name for name in names(result) if name[0] != "meter"}
    assert of_model == {
        ("tap", "trafo", TRAFO),
        ("status", "line", LINE),
        ("reactance", "line", 126),
    }
    assert result.removed_meters == [650, 900] and result.findings.certain.all()
    assert_true_state(result, several())


def areas_across(kind, index):
    """Three areas, of which one is the first bus of this branch with all buses below it."""
    ends = _standard_net()[kind].loc[index].filter(like="_bus")
    return {bus: int(bus > ends.min()) + int(bus > 80) for bus in range(118)}


@pytest.mark.parametrize(
    ("finding", "kind", "index", "values"),
    [
        ("tap", "trafo", TRAFO, {"tap_pos": 4}),
        ("phase_shift", "trafo", TRAFO, {"shift_degree": -3.0}),
        ("reactance", "line", LINE, {"x_ohm_per_km": 45.0}),
        ("status", "line", LINE, {"in_service": False}),
    ],
)
def test_an_error_on_a_tie_is_found_alike_by_all_methods(finding, kind, index, values):
    given, areas = changed(kind, index, **values), areas_across(kind, index)
    central = given.estimate(areas=areas)
    for method in DISTRIBUTED:
        result = given.estimate(method, areas=areas)
        assert result.branches.set_index(["element_type", "element"]).tie[kind, index]
        only_finding(result, finding, kind, index)
        assert_true_state(result, given)
        assert_same(result, central)


SCENES = {
    "several": several,
    "closed": lambda: sound()._replace(net=edited(standard_net(), "line", LINE, in_service=False)),
    "shunt": lambda: changed("shunt", SHUNT, step=0),
    "coupler": open_coupler,
    "coupler in dc": lambda: open_coupler("dc"),
    "split": split_busbar,
    "clock": lambda: wrong_clock()[0],
    "scale": wrong_scale,
    "substation": lambda: sound().with_values(power_meters_at(BUS), 0.0),
    "duplicates": disagreeing_duplicates,
    "sign": lambda: mistaken("opposite"),
}


@pytest.mark.parametrize("name", SCENES)
def test_all_methods_reach_the_same_findings_and_estimate(name):
    given = SCENES[name]()
    given = given._replace(net=load_case(given.net))
    central = given.estimate(areas=8)
    assert len(central.findings)
    for method in DISTRIBUTED:
        assert_same(given.estimate(method, areas=8), central)


@pytest.mark.parametrize("method", DISTRIBUTED)
def test_ranks_reach_the_same_from_a_split_folder(method, tmp_path):
    given, out = several(), tmp_path / "out"
    gridest.split(given.net, tmp_path / "areas", given.meters, areas=4)
    run = launch("gridest", tmp_path / "areas", "--method", method, "--out", out, ranks=2)
    assert run.returncode == 0, run.stdout + run.stderr
    central, findings = given.estimate(), pd.read_csv(out / "findings.csv")
    assert findings[NAME].to_numpy().tolist() == central.findings[NAME].to_numpy().tolist()
    of_model = findings.kind != "meter"
    expected = central.findings.estimated[of_model]
    np.testing.assert_allclose(findings.estimated[of_model], expected, rtol=1e-6)
    buses = pd.read_csv(out / "buses.csv")
    found = buses.vm_pu * np.exp(1j * np.radians(buses.va_degree))
    assert abs(found - voltages(central)).max() < 1e-8
    summary = json.loads((out / "summary.json").read_text())
    assert summary["noise_scale"] == pytest.approx(central.noise_scale)


@pytest.mark.parametrize("name", ["several", "clock", "substation", "duplicates", "sign"])
def test_no_meters_value_is_in_any_message_of_a_diagnosis(name, monkeypatch):
    given, sent, deliver = SCENES[name](), [], Network.deliver

    def spy(network, links, messages):
        sent.extend(np.ravel(message).view(np.uint8).copy() for message in messages.values())
        return deliver(network, links, messages)

    monkeypatch.setattr(Network, "deliver", spy)
    result = given.estimate("sweep", areas=4)
    assert len(result.findings)
    assert sum(message.nbytes for message in sent) == result.bytes_sent

    values = given.meters.value[given.meters.value != 0].to_numpy()
    secrets = abs(np.concatenate([values, values / 100, np.radians(values)]))
    stream = np.concatenate(sent).tobytes()
    for start in range(8):  # a record's numbers may begin at any byte
        numbers = np.frombuffer(stream, float, (len(stream) - start) // 8, start)
        assert not pd.Series(abs(numbers)).isin(secrets).any()


@pytest.mark.parametrize("method", ALL)
def test_a_warm_stream_finds_an_error_as_it_comes_and_forgets_it_as_it_goes(method):
    moved, opened = changed("trafo", TRAFO, tap_pos=3), changed("line", LINE, in_service=False)
    scenes = [sound(), moved, moved, sound(), opened, sound()]
    meters = named(sound().meters)
    frame = pd.DataFrame([each.meters.value.to_numpy() for each in scenes], columns=meters.name)
    estimator = gridest.Estimator(sound().net, meters, method=method, areas=4)
    results = list(estimator.stream(frame.assign(time=range(len(frame)))))
    tap, status = {("tap", "trafo", TRAFO)}, {("status", "line", LINE)}
    assert [names(result) for result in results] == [set(), tap, tap, set(), status, set()]
    cold = gridest.Estimator(sound().net, meters, method="central")
    for result, given in zip(results, scenes, strict=True):
        assert result.trusted
        assert apart(result, cold.solve(given.meters.value)) < 1e-8


def test_findings_bear_text_identifiers():
    net = with_text_ids(pandapower.networks.case9(), ["bus", "line"])
    line = net.line.index[4]
    meters, real = (
        simulate(load_case(net)).table,
        load_case(edited(net, "line", line, in_service=False)),
    )
    meters["value"] = exact_values(meters, real.grid, real.power_flow())
    for method in ALL:
        result = gridest.estimate(net, meters, method=method, areas=2)
        finding = only_finding(result, "status", "line", line)
        assert isinstance(line, str) and f"line {line}: open" in finding.text
        assert finding.bus == net.line.from_bus[line]


def test_the_users_net_and_table_stay_as_they_are():
    given = several()
    net, meters = copy.deepcopy(given.net), given.meters.copy()
    estimator = gridest.Estimator(given.net, given.meters, method="central")
    assert len(estimator.solve().findings) == 5
    assert pp.toolbox.nets_equal(given.net, net) and given.meters.equals(meters)
    after = estimator.solve(sound().meters.value)
    assert after.findings.empty and apart(after, sound().estimate()) < 1e-8


@pytest.mark.parametrize("method", DISTRIBUTED)
def test_a_limit_on_rounds_ends_a_diagnosis_cleanly(method):
    loaded, meters = load_case(several().net), several().meters
    needed = gridest.estimate(loaded, meters, method=method, areas=4).rounds
    for limit in np.linspace(0.2 * needed, 0.9 * needed, 5).astype(int).tolist():
        result = gridest.estimate(loaded, meters, method=method, areas=4, max_rounds=limit)
        assert result.rounds <= limit and "stopped short" in result.problems[0]
        assert not result.bus.trusted.any() and result.findings.empty
        assert len(result.meters) == len(meters) and not result.branches.trusted.any()


# Other treatments, and the size of the noise


@pytest.mark.filterwarnings("ignore")
def test_keep_is_plain_least_squares_and_lists_what_it_did_not_correct():
    given = changed("trafo", TRAFO, tap_pos=4)
    given = given._replace(meters=with_errors(given.meters, [650]))
    net = copy.deepcopy(given.net)
    net.measurement = given.meters.astype({"element": "uint32"})
    assert pandapower_estimate(net, tolerance=1e-10)["success"]
    expected = net.res_bus_est.vm_pu * np.exp(1j * np.radians(net.res_bus_est.va_degree))
    for method in ALL:
        result = given.estimate(method, bad_data="keep")
        assert abs(voltages(result) - expected).max() < 1e-8
        assert not result.trusted and not result.removed_meters
        assert ("tap", "trafo", TRAFO) in names(result) and not result.findings.applied.any()


@pytest.mark.parametrize("noise", [1.2, 2, 3])
def test_huber_stays_robust_in_more_noise_than_stated(noise):
    meters, rows = table("case118", noise=noise), [130, 500, 900]
    spoilt, options = with_errors(meters, rows, 200), {"method": "central", "bad_data": "huber"}
    clean = gridest.estimate(case("case118"), meters, **options)
    robust = gridest.estimate(case("case118"), spoilt, **options)
    kept = gridest.estimate(case("case118"), spoilt, method="central", bad_data="keep")
    assert robust.trusted and robust.removed_meters == rows
    assert robust.findings.text.str.endswith("the estimate gives it little weight").all()
    assert apart(robust, clean) < apart(kept, clean) / 10
    assert robust.noise_scale == pytest.approx(noise, rel=0.08)


@pytest.mark.parametrize("noise", [1 / 3, 0.5, 1.2, 2, 3])
def test_the_noise_scale_is_estimated_and_diagnosis_works_at_any(noise):
    net = standard_net()
    given = scene(net, edited(net, "trafo", TRAFO, tap_pos=4), noise=noise)
    given = given._replace(meters=with_errors(given.meters, [650], 10 * noise))
    result = given.estimate()
    assert result.trusted and result.removed_meters == [650] and len(result.findings) == 2
    assert result.noise_scale == pytest.approx(noise, rel=0.08)

    rightly_stated = given.meters.assign(std_dev=noise * given.meters.std_dev)
    expected = given._replace(meters=rightly_stated).estimate()
    np.testing.assert_allclose(result.bus.va_std_degree, expected.bus.va_std_degree, 0.02, 1e-12)
    np.testing.assert_allclose(result.branches.q_std_mvar, expected.branches.q_std_mvar, rtol=0.02)
    np.testing.assert_allclose(result.findings.std_dev, expected.findings.std_dev, rtol=0.02)


@pytest.mark.parametrize("kind", ["v", "p", "q"])
def test_one_type_of_meter_that_is_noisier_than_stated_costs_no_good_meter(kind):
    exact = table("case118", noise=0)
    estimator = gridest.Estimator(case("case118"), exact, method="central")
    real_std_dev = exact.std_dev * np.where(exact.measurement_type == kind, 3, 1)
    for seed in range(4):
        result = estimator.solve(np.random.default_rng(seed).normal(exact.value, real_std_dev))
        assert result.trusted and result.findings.empty
        error = abs(result.bus.vm_pu - abs(case("case118").power_flow()))
        assert (error < ALL_NEAR * result.bus.vm_std_pu).all()


def test_meters_that_are_far_better_than_stated_cost_no_other_meter():
    exact = table("case118", noise=0)
    estimator = gridest.Estimator(case("case118"), exact, method="central")
    for seed in range(4):
        random = np.random.default_rng(seed)
        real_std_dev = exact.std_dev * random.choice([0.1, 1], len(exact))
        result = estimator.solve(random.normal(exact.value, real_std_dev))
        assert result.trusted and result.findings.empty


# A slice of the Monte Carlo


def test_sections_that_lie_far_apart_still_rival_two_bad_meters():
    trial = trials.make_trial("case118", "coupler", "scada", 8)
    judgement = trials.judge(trial, trial.estimate())
    assert judgement.named and not judgement.wrong


@pytest.mark.parametrize(("plan", "most_wrong"), [("full", 0.02), ("scada", 0.06)])
def test_one_error_of_each_kind_is_seldom_wrong_and_mostly_named(plan, most_wrong):
    wrong, found = [], []
    for grid in ("case39", "case118"):
        for kind in trials.kinds_of(grid):
            for seed in range(2):
                trial = trials.make_trial(grid, kind, plan, seed)
                verdict = trials.judge(trial, trial.estimate())
                if trial.visibility != trials.INVISIBLE:
                    wrong.append(verdict.wrong)
                if trial.detectable and verdict.named is not None:
                    found.append(verdict.named)
    assert len(found) > 30
    assert np.mean(wrong) <= most_wrong
    assert np.mean(found) >= 0.9


@pytest.mark.parametrize("plan", trials.PLANS)
def test_clean_data_is_trusted_and_its_deviations_are_calibrated(plan):
    trusted = []
    for noise in (0.5, 1, 2):
        errors = []
        for seed in range(17):
            trial = trials.clean_trial("case118", plan, noise, seed)
            result = trial.estimate()
            trusted.append(result.trusted)
            errors.append(trials.flow_errors(trial, result.table("branches")))
        assert np.sqrt(np.nanmean(np.square(errors))) == pytest.approx(1, abs=0.2)
    assert np.mean(trusted) >= 0.98


def test_a_real_scan_is_mostly_trusted_and_hardly_wrong():
    trial = trials.real_scan("case1354pegase", "full", 0)
    result = trial.estimate()
    verdict = trials.judge(trial, result)
    assert verdict.trusted_share >= 0.9 and verdict.wrong_share <= 0.005
    assert result.noise_scale == pytest.approx(1.5, rel=0.05)
