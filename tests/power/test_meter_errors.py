"""Each kind of error of the meters is found and named, whatever the size of the noise."""

import copy

import numpy as np
import pandas as pd
import pytest
from pandapower.estimation import estimate as pandapower_estimate

import gridest
from tests.power import trials
from tests.power.common import ALL, apart, case, table, voltages, with_errors
from tests.power.scenes import (
    ALL_NEAR,
    BUS,
    LINE,
    TRAFO,
    assert_estimates,
    assert_true_state,
    changed,
    disagreeing_duplicates,
    edited,
    mistaken,
    names,
    only_finding,
    power_meters_at,
    scene,
    sound,
    standard_net,
    wrong_clock,
    wrong_scale,
)
from tests.power.test_hard_grids import chain

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)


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


@pytest.mark.filterwarnings("error::RuntimeWarning")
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
