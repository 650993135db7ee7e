"""Each kind of error of the model is found, named and corrected."""

import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

from tests.power.inputs.grids import three_winding
from tests.power.scenes import (
    BUS,
    LINE,
    SECTION,
    SHUNT,
    TRAFO,
    assert_estimates,
    assert_true_flows,
    assert_true_state,
    changed,
    edited,
    names,
    only_finding,
    open_coupler,
    scene,
    shared_net,
    sound,
    split_busbar,
    standard_net,
)
from tests.power.test_hard_grids import chain

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)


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
    given = changed("line", LINE, x_ohm_per_km=factor * shared_net().line.x_ohm_per_km[LINE])
    result = given.estimate()
    finding = only_finding(result, "reactance", "line", LINE)
    assert_estimates(finding, factor * finding.given, precision=0.03 * finding.given)
    assert_true_state(result, given)


@pytest.mark.parametrize("factor", [0.2, 3])
def test_line_charging_is_found(factor):
    lines = shared_net().line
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
    lines = shared_net().line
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


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_an_open_coupler_is_found_and_each_busbar_gets_its_own_voltage(model):
    given = open_coupler(model)
    result = given.estimate()
    finding = only_finding(result, "status", "switch", 0)
    assert (finding.given, finding.estimated) == (1, 0)
    real = given.real.res_bus.va_degree
    assert abs(real[SECTION] - real[BUS]) > 20 * result.bus.va_std_degree[SECTION]
    assert_true_state(result, given)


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
