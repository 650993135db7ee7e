"""Scans of case118 with known errors, and checks of an estimate against pandapower's truth."""

import copy
from functools import cache
from typing import NamedTuple

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

import gridest
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate
from tests.power.common import apart, with_errors

NEAR = 4  # stated deviations, for one number
ALL_NEAR = 5  # for the worst of hundreds
TRAFO, LINE, SHUNT, BUS = 0, 30, 2, 48  # of case118; the bus has twelve branches
SECTION = 118  # the bus that `sectioned` adds
NAME = ["kind", "element_type", "element"]


@cache
def shared_net():
    """For reading only."""
    net = pandapower.networks.case118()
    changer = ["tap_side", "tap_neutral", "tap_pos", "tap_step_percent", "tap_changer_type"]
    net.trafo.loc[TRAFO, changer] = "hv", 0, 1, 1.25, "Ratio"
    return net


def standard_net():
    return copy.deepcopy(shared_net())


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


@cache
def open_coupler(model="ac"):
    return scene(sectioned(closed=True), sectioned(closed=False), model)


@cache
def split_busbar():
    """The model has one bus, and the second busbar has no meter but those of its lines."""
    _, real, meters, _ = open_coupler()
    is_on_section = (meters.element_type == "bus") & (meters.element == SECTION)
    return Scene(standard_net(), real, meters[~is_on_section].reset_index(drop=True))


@cache
def places(model="ac", pmus=False):
    """The bus and the area of each meter."""
    return sound(model, pmus).estimate("sweep").meters


def wrong_clock(model="ac"):
    given, meters = sound(model, pmus=True), places(model, pmus=True)
    is_angle = meters.measurement_type.isin(["va", "ia"])
    bus = meters.bus[is_angle].mode()[0]
    return given.with_values(is_angle & (meters.bus == bus), given.meters.value + 4), bus


def wrong_scale(model="ac"):
    given, meters = sound(model), places(model)
    is_scaled = meters.measurement_type.isin(["p", "q"]) & (meters.area == "3")
    return given.with_values(is_scaled, 1.06 * given.meters.value)


def power_meters_at(bus, model="ac"):
    meters = places(model)
    return meters.measurement_type.isin(["p", "q"]) & (meters.bus == bus)


def disagreeing_duplicates():
    """Their mean is right, so that no residual shows them."""
    meters = sound().meters
    meters = pd.concat([meters, meters.loc[[500]]], ignore_index=True)
    meters.loc[[500, len(meters) - 1], "value"] += np.array([40, -40]) * meters.std_dev[500]
    return sound()._replace(meters=meters)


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


@cache
def several():
    """A tap, an open line, a reactance and two bad meters."""
    net = standard_net()
    real = edited(net, "trafo", TRAFO, tap_pos=-2)
    real.line.loc[LINE, "in_service"] = False
    real.line.loc[126, "x_ohm_per_km"] *= 1.5
    given = scene(net, real, placed_on=net)
    return given._replace(meters=with_errors(given.meters, [650, 900]))


# Checks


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
