"""Observability, bad data, variances and likely causes, by every method."""

import copy
from functools import cache

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

import gridest
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate
from tests.power.common import ALL, apart, case, table, touching, voltages, with_errors

pytestmark = pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")


shared_net118 = cache(pandapower.networks.case118)


def net118():
    return copy.deepcopy(shared_net118())


def run(name, meters, method="central", **options):
    return gridest.estimate(case(name), meters, method=method, **options)


def bad_rows(result):
    return set(result.meters.index[result.meters.status == "bad"])


def statuses(result):
    """The lines that were found closed (1) or open (0), for certain, against the grid."""
    found = result.findings.query("kind == 'status' and element_type == 'line' and certain")
    return dict(zip(found.element, found.estimated, strict=True))


def with_suggestions(name, meters, result):
    kinds, buses = zip(*result.suggested_meters, strict=True)
    added = pd.DataFrame({"measurement_type": kinds, "element_type": "bus", "element": buses})
    added = added.assign(value=0.0, std_dev=0.01, side=None)
    added["value"] = exact_values(added, case(name).grid, case(name).power_flow())
    return pd.concat([meters, added], ignore_index=True)


@pytest.mark.parametrize("method", ALL)
def test_the_observable_part_is_estimated_and_the_rest_named(method):
    meters = table("case118", noise=0)
    meters = meters[~touching("case118", meters, [20, 21, 86])]
    result = run("case118", meters, method)
    assert result.converged and not result and result.problems == ["unobservable: bus 20, 21, 86"]
    blank = ~result.bus.observable
    assert result.bus[blank][["vm_pu", "va_degree", "va_std_degree"]].isna().all(axis=None)
    assert abs(voltages(result) - case("case118").power_flow())[~blank].max() < 1e-8
    assert len(result.suggested_meters) == 7  # a magnitude and an angle at each, and the slack's
    assert run("case118", with_suggestions("case118", meters, result), method).trusted


@pytest.mark.parametrize("seed", range(20))
def test_observability_is_the_rank_of_the_dc_model(seed):
    random, grid = np.random.default_rng(seed), case("case57").grid
    meters = table("case57", model="dc", noise=0)
    meters = meters[random.random(len(meters)) < random.uniform(0.3, 0.6)]
    zero = exact_values(meters, grid, np.zeros(57))
    jacobian = np.column_stack([exact_values(meters, grid, unit) - zero for unit in np.eye(57)])
    _, singular, right = np.linalg.svd(np.vstack([jacobian, np.eye(57)[0]]))
    null = right[np.count_nonzero(singular > 1e-8) :]
    expected = abs(null).max(0, initial=0) < 1e-9
    for method in ALL:
        result = run("case57", meters, method, model="dc")
        # Any angle meter brings the unknown offset with it, and so needs one more.
        assert result.converged and len(result.suggested_meters) == len(null) + bool(len(null))
        if not result.reference_buses:
            assert (result.bus.observable == expected).all()
            error = np.radians(result.bus.va_degree.to_numpy()) - case("case57").power_flow("dc")
            assert (abs(error[expected]) < 1e-8).all() and np.isnan(error[~expected]).all()


@pytest.mark.parametrize("seed", range(10))
def test_what_is_called_observable_is_right_and_the_suggestions_restore_the_rest(seed):
    meters = table("case57", noise=0)
    meters = meters[np.random.default_rng(seed).random(len(meters)) < 0.45]
    central = run("case57", meters)
    for method in ALL:
        result = run("case57", meters, method)
        assert result.converged and apart(result, central) < 1e-8
        if not result.reference_buses:
            assert np.nanmax(abs(voltages(result) - case("case57").power_flow())) < 1e-8
        if result.suggested_meters:
            assert run("case57", with_suggestions("case57", meters, result), method).trusted


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("kept", [["v"], ["p", "q"], ["p"]])
def test_plenty_of_meters_of_the_wrong_kind_are_not_enough(method, kept):
    meters = table("case14")
    result = run("case14", meters[meters.measurement_type.isin(kept)], method)
    assert not result and result.bus.observable.sum() <= 1 and result.suggested_meters


@pytest.mark.parametrize("method", ALL)
def test_an_unmetered_slack_gives_way_to_a_stated_reference(method):
    meters = table("case118", noise=0)
    result = run("case118", meters[~touching("case118", meters, [68])], method)
    assert result.reference_buses == [0] and not result.bus.observable[68]
    assert "relative to bus 0" in result.problems[0]
    truth = case("case118").power_flow()
    assert np.nanmax(abs(voltages(result) - truth * abs(truth[0]) / truth[0])) < 1e-8


@pytest.mark.parametrize("method", ALL)
def test_critical_meters_are_those_whose_loss_costs_observability(method):
    meters = table("case30", model="dc", plan="scada").iloc[::-1].iloc[:36].reset_index(drop=True)
    estimator = gridest.Estimator(case("case30"), meters, model="dc", method="central")
    seen = estimator.solve().bus.observable.sum()
    found = run("case30", meters, method, model="dc").meters
    assert found.critical.any() and not found.critical.all()
    for row in found.index[found.status == "used"]:
        values = meters.value.mask(meters.index == row)
        assert found.critical[row] == (estimator.solve(values).bus.observable.sum() < seen)


@pytest.mark.parametrize("seed", range(5))
def test_fifteen_gross_errors_are_found_alike_by_all_methods(seed):
    meters = table("case118", seed=seed)
    rows = np.random.default_rng(seed).choice(len(meters), 15, replace=False)
    spoilt = with_errors(meters, rows, seed=seed)
    results = [run("case118", spoilt, method) for method in ALL]
    for result in results:
        assert result.trusted and bad_rows(result) == bad_rows(results[0])
        assert set(rows) <= bad_rows(result) and len(bad_rows(result)) <= 16
        off = (result.meters.value - result.meters.estimate)[rows] / meters.std_dev[rows]
        assert (abs(abs(off) - 40) < 6).all() and "off by" in result.meters.reason[rows[0]]
        assert apart(result, results[0]) < 1e-8


@pytest.mark.parametrize("method", ALL)
def test_an_error_on_a_tie_line_is_found(method):
    meters = table("case118")
    ties = run("case118", meters, "sweep").branches.query("tie and element_type == 'line'").element
    row = meters.index[(meters.element_type == "line") & (meters.element == ties.iloc[0])][0]
    assert bad_rows(run("case118", with_errors(meters, [row], 10), method)) == {row}


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("kind", ["v", "p", "q"])
def test_a_wild_value_is_named_and_does_not_stop_the_estimate(method, kind):
    meters = table("case118")
    row = meters.index[meters.measurement_type == kind][40]
    meters.loc[row, "value"] = 99999.0
    result = run("case118", meters, method)
    assert result.trusted and bad_rows(result) == {row}


@pytest.mark.parametrize("method", ALL)
def test_two_meters_that_cannot_be_told_apart_are_said_to_be(method):
    meters = table("case14", model="dc")
    pair = meters.index[touching("case14", meters, [7]) & (meters.element_type != "bus")]
    meters = meters[~touching("case14", meters, [7]) | meters.index.isin(pair)]
    result = run("case14", with_errors(meters, pair[1:]), method, model="dc")
    assert len(pair) == 2 and not result and "cannot be told apart" in result.problems[0]
    assert result.meters.reason.str.contains("cannot be told apart").sum() == 2


@pytest.mark.parametrize("method", ALL)
def test_keep_reports_a_poor_fit_and_huber_resists(method):
    meters, rows = table("case118"), [130, 500, 900]
    clean, spoilt = run("case118", meters), with_errors(meters, rows, 100)
    kept = run("case118", spoilt, method, bad_data="keep")
    assert not kept.converged and "poor fit" in kept.problems[0] and not bad_rows(kept)
    assert set(kept.meters.normalized_residual.abs().nlargest(3).index) == set(rows)
    robust = run("case118", spoilt, method, bad_data="huber")
    assert robust.trusted and bad_rows(robust) == set(rows)
    assert apart(robust, clean) < apart(kept, clean) / 10 and max(robust.gaps.worst()) < 1e-8


def test_alarms_and_intervals_have_their_nominal_rates():
    meters, truth = table("case57", plan="scada", noise=0), case("case57").power_flow()
    estimator = gridest.Estimator(case("case57"), meters, method="central")
    random, alarms, covered = np.random.default_rng(0), 0, []
    for _ in range(2000):
        result = estimator.solve(meters.value.to_numpy() + random.normal(0, meters.std_dev))
        bus, alarms = result.table("bus"), alarms + result.alarm
        angle_error = bus["va_degree"] - np.degrees(np.angle(truth))
        errors = (bus["vm_pu"] - abs(truth)) / bus["vm_std_pu"]
        covered.append(abs(np.append(errors, angle_error[1:] / bus["va_std_degree"][1:])) < 1.96)
    assert 10 <= alarms <= 36  # 1% and a little, within three standard deviations
    assert np.mean(covered) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("method", ["ci", "sweep"])
def test_distributed_variances_and_residuals_equal_the_centralized(method):
    meters = table("case118", plan="scada")
    result, central = run("case118", meters, method), run("case118", meters)
    for column in ("vm_std_pu", "va_std_degree"):
        np.testing.assert_allclose(result.bus[column], central.bus[column], rtol=1e-6)
    found, expected = result.meters.normalized_residual, central.meters.normalized_residual
    np.testing.assert_allclose(found, expected, atol=1e-4)


def spoil(mistake):
    net, meters = net118(), table("case118")
    kind, at_bus = meters.measurement_type, meters.element_type == "bus"
    if mistake == "opposite sign":
        meters.loc[at_bus & (kind != "v"), "value"] *= -1
    elif mistake == "kW":
        meters.loc[kind != "v", "value"] *= 1000
    elif mistake == "kV":
        meters.loc[kind == "v", ["value", "std_dev"]] *= net.bus.vn_kv.to_numpy()[:, None]
    elif mistake == "shunt":
        pp.runpp(net, numba=False)
        shunts = net.res_shunt.q_mvar.groupby(net.shunt.bus).sum()
        rows = at_bus & (kind == "q")
        meters.loc[rows, "value"] += meters.element[rows].map(shunts).fillna(0)
    elif mistake == "really closed":
        net.line.loc[30, "in_service"] = False
    else:
        net.line.loc[30, "in_service"] = False
        meters, net = simulate(load_case(net)).table, net118()
    return net, meters


@pytest.mark.parametrize("mistake", ["opposite sign", "kW", "kV", "shunt"])
def test_a_systematic_mistake_is_named(mistake):
    net, meters = spoil(mistake)
    for method in ALL:
        result = gridest.estimate(load_case(net), meters, method=method)
        assert not result and not result.converged
        assert "likely cause" in result.problems[-1] and mistake in result.problems[-1]
        assert len(bad_rows(result)) <= 0.05 * len(meters)


@pytest.mark.parametrize(("mistake", "status"), [("really closed", 1), ("really open", 0)])
def test_a_wrong_status_is_corrected(mistake, status):
    net, meters = spoil(mistake)
    wrong = load_case(net)
    net.line.loc[30, "in_service"] = bool(status)
    expected = gridest.estimate(net, meters, method="central")
    for method in ALL:
        result = gridest.estimate(wrong, meters, method=method)
        assert result.trusted and statuses(result) == {30: status} and len(result.findings) == 1
        assert apart(result, expected) < 1e-8


@pytest.mark.parametrize("method", ALL)
def test_a_poor_fit_is_not_repaired_by_discarding_meters(method):
    result = run("case118", table("case118", noise=6), method)
    assert not result.converged and not bad_rows(result) and len(result.problems) == 1


@pytest.mark.parametrize("line", [25, 56, 88, 124, 148, 171])
def test_an_open_line_is_named_although_its_neighbours_take_the_misfit(line):
    net = net118()
    net.line.loc[line, "in_service"] = False
    opened, meters = load_case(net), table("case118")
    noise = meters.value - table("case118", noise=0).value
    meters["value"] = exact_values(meters, opened.grid, opened.power_flow()) + noise
    for method in ("central", "sweep"):
        result = run("case118", meters, method)
        assert result.trusted and statuses(result) == {line: 0} and not bad_rows(result)


def test_a_wrong_status_is_found_among_other_gross_errors():
    net, meters = spoil("really open")
    result = gridest.estimate(net, with_errors(meters, range(200, 1000, 80)), method="sweep")
    assert result.trusted and statuses(result) == {30: 0}
    assert bad_rows(result) == set(range(200, 1000, 80))


def test_meters_on_a_line_that_the_grid_has_out_of_service_are_heard():
    net, meters = pandapower.networks.case14(), table("case14")
    net.line.loc[0, "in_service"] = False
    flows = meters[(meters.element_type != "bus") | (meters.measurement_type == "v")]
    result = gridest.estimate(net, flows)
    assert result.trusted and statuses(result) == {0: 1}
    assert apart(result, run("case14", flows)) < 1e-8


@pytest.mark.parametrize("method", ALL)
def test_a_wrong_zero_injection_is_named(method):
    result = run("case30", table("case30"), method, zero_injections=[7])
    named = result.findings[["kind", "element", "unit"]].to_numpy().tolist()
    assert named == [["zero_injection", 7, "MW"], ["zero_injection", 7, "Mvar"]]
    assert (abs(result.findings.estimated - 30) < 4 * result.findings.std_dev).all()
    assert result.trusted and apart(result, run("case30", table("case30"))) < 1e-8


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("std_dev", [1e-3, 1e-5, 1e-9])
def test_pseudo_measurements_with_tiny_deviations_act_as_constraints(method, std_dev):
    meters, exact = table("case118"), table("case118", noise=0)
    zero = (exact.element_type == "bus") & (abs(exact.value) < 1e-6)
    buses = exact.element[zero].value_counts().loc[lambda count: count == 2].index
    zero &= meters.element.isin(buses)
    constrained = run("case118", meters[~zero], zero_injections=buses)
    meters.loc[zero, ["value", "std_dev"]] = 0, std_dev
    result = run("case118", meters, method)
    assert result.trusted and apart(result, constrained) < max(std_dev**2, 1e-8)
    np.testing.assert_allclose(result.bus.va_std_degree, constrained.bus.va_std_degree, rtol=1e-3)

    meters.loc[row := meters.index[zero][0], "value"] = 30
    assert run("case118", meters, method).removed_meters == [row]


def from_ends_only(name):
    meters = table(name)
    keep = (meters.measurement_type == "v") | meters.side.isin(["from", "hv"])
    return meters[keep].reset_index(drop=True)


def test_a_huge_error_in_a_sparse_plan_costs_no_good_meter():
    meters = from_ends_only("case30")
    estimator = gridest.Estimator(case("case30"), meters, method="central")
    clean, trusted = estimator.solve(), 0
    for row in meters.index[(meters.measurement_type == "p") & ~clean.meters.critical]:
        result = estimator.solve(meters.value + 300 * (meters.index == row))
        trusted += result.trusted
        assert not result.trusted or (
            result.removed_meters == [row] and apart(result, clean) < 0.02
        )
    assert trusted > 15


def test_huber_is_not_trusted_where_it_follows_the_error():
    meters = from_ends_only("case118")
    estimator = gridest.Estimator(case("case118"), meters, method="central", bad_data="huber")
    rows = meters.index[meters.measurement_type == "p"][::4]
    results = [estimator.solve(meters.value + 100 * (meters.index == row)) for row in rows]
    assert sum(map(bool, results)) > 10
    assert sum("Huber" in " ".join(result.problems) for result in results) > 3


def test_an_implausible_voltage_is_not_trusted():
    meters, state = table("case14"), case("case14").power_flow()
    meters["value"] = exact_values(meters, case("case14").grid, 0.4 * state)
    assert "implausible" in run("case14", meters, "sweep").problems[0]


def test_the_dc_model_does_not_take_kilowatts_nor_blame_them_for_losses():
    meters = table("case118", model="dc")
    meters[["value", "std_dev"]] *= 1000
    assert "kW" in run("case118", meters, model="dc").problems[0]
    lossy = run("case118", table("case118"), model="dc")
    assert not any("likely cause" in problem for problem in lossy.problems)
    assert not lossy.findings.kind.isin(["unit", "sign", "scale"]).any()
    assert 1.3 < lossy.noise_scale < 2  # the losses count as noise


def test_every_row_is_accounted_for():
    meters = table("case14")
    meters.loc[5, "value"] = np.nan
    result = run("case14", meters, "sweep")
    assert result.meters.value.equals(meters.value) and "dropped out" in result.meters.reason[5]
    assert result.meter_counts == {
        "used": 121,
        "merged": 0,
        "ignored": 1,
        "bad": 0,
        "dropped_out": 1,
    }
    assert result.degrees_of_freedom == 121 - 27
    dc = run("case14", meters, model="dc").meters
    assert (dc.status == "ignored").equals((meters.measurement_type != "p") | meters.value.isna())
