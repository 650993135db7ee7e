"""Scans whose blanks mean a meter's last value."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.core.errors import InputError
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.simulate import exact_values
from gridest.power.streams.holding import Holder, common_turn
from gridest.power.streams.ramp import Ramp
from tests.launch import launch
from tests.power.common import apart, case, named, table
from tests.threads import on_threads

RATE = 30


@cache
def mixed():
    """SCADA, and PMUs that see only a part of the grid. Also a mask of the SCADA rows."""
    scada, pmu = table("case30", plan="scada"), table("case30", plan="pmu")
    pmu = pmu[(pmu.element_type == "bus") | (pmu.element % 4 == 0)]
    meters = named(pd.concat([scada, pmu], ignore_index=True))
    return meters, meters.index < len(scada)


def moving(count, period, ramp=0.002, rate=RATE, seed=0):
    """Wide scans with SCADA in every `period`-th, at 0.1 Hz off nominal, and the true states."""
    (meters, is_scada), grid = mixed(), case("case30").grid
    base, times = case("case30").power_flow(), np.arange(count) / rate
    states = [base * np.exp(1j * ramp * time * np.angle(base)) for time in times]
    resolved = resolve(meters, grid)
    values = np.array([exact_values(resolved, grid, state) for state in states])
    values += np.random.default_rng(seed).normal(size=values.shape) * meters.std_dev.to_numpy()
    is_angle = meters.measurement_type.isin(["va", "ia"]).to_numpy()
    values[:, is_angle] = (values[:, is_angle] + 36 * times[:, None] + 180) % 360 - 180
    values[(np.arange(count) % period > 0)[:, None] & is_scada] = np.nan
    return pd.DataFrame(values, columns=meters.name).assign(time=times), states


def stream(scans, hold=10, **options):
    estimator = gridest.Estimator(case("case30"), mixed()[0], **{"method": "central"} | options)
    return list(estimator.stream(scans, hold=hold, variances=True))


def test_scada_in_every_thirtieth_scan_is_trusted_only_if_it_is_held():
    scans, _ = moving(61, 30)
    assert sum(each.trusted for each in stream(scans, hold=None)) == 3
    assert all(each.trusted for each in stream(scans))


def test_the_deviations_are_calibrated_while_the_load_moves():
    scans, states = moving(150, 3, rate=3)
    errors = []
    for estimate, state in zip(stream(scans), states, strict=True):
        bus = estimate.table("bus")
        errors.append((bus["vm_pu"] - abs(state)) / bus["vm_std_pu"])
        errors.append(
            (bus["va_degree"] - np.degrees(np.angle(state)))[1:] / bus["va_std_degree"][1:]
        )
    assert 0.85 < np.sqrt(np.mean(np.concatenate(errors) ** 2)) < 1.15


def ramping(ramp, count=130, period=40):
    """Precise meters on flows that all grow by `ramp` a second, with ten scans a second."""
    meters, is_scada = mixed()
    is_flow = meters.measurement_type.isin(["p", "q", "i", "ia"])
    meters = meters.assign(std_dev=meters.std_dev.mask(is_flow, meters.std_dev / 30))
    grid, base, times = case("case30").grid, case("case30").power_flow(), np.arange(count) / 10
    states = [base[0] + (base - base[0]) * (1 + ramp * time) for time in times]
    resolved = resolve(meters, grid)
    values = np.array([exact_values(resolved, grid, state) for state in states])
    values += np.random.default_rng(0).normal(size=values.shape) * meters.std_dev.to_numpy()
    values[(np.arange(count) % period > 0)[:, None] & is_scada] = np.nan
    return meters, pd.DataFrame(values, columns=meters.name).assign(time=times), states


def test_the_deviations_allow_for_a_ramp_that_leaves_all_held_flows_behind():
    meters, scans, states = ramping(0.002)
    estimator = gridest.Estimator(case("case30"), meters, method="central")
    estimates = list(estimator.stream(scans, hold=10, variances=True))[40:]  # from SCADA's second
    assert all(each.trusted and not len(each.findings) for each in estimates)
    buses = [each.table("bus") for each in estimates]
    pairs = zip(buses, states[40:], strict=True)
    errors = [(bus["vm_pu"] - abs(state)) / bus["vm_std_pu"] for bus, state in pairs]
    assert 0.5 < np.sqrt(np.mean(np.square(errors))) < 1.3


@pytest.mark.parametrize("rate", [0, 0.002, -0.004])
def test_a_ramp_is_measured_though_a_meter_jumps(rate):
    meters, scans, _ = ramping(rate, count=9, period=1)
    ramp = Ramp(resolve(meters, case("case30").grid).rows)
    values = scans[meters.name].to_numpy()
    values[-1, np.nanargmax(abs(meters.value / meters.std_dev).where(meters.side.notna()))] *= 2
    for at in (0, -1):
        ramp.measure(values[at], np.full(len(meters), scans.time.iloc[at]))
    assert ramp.rate == pytest.approx(abs(rate), rel=0.2)


@pytest.mark.parametrize("options", [{}, {"method": "sweep", "areas": 3}])
def test_held_values_that_have_not_moved_make_no_meter_look_better_or_worse(options):
    estimates = stream(moving(12, 100, ramp=0, rate=0.5)[0], hold=60, **options)[4:]
    assert all(each.trusted and each.noise_scale == 1 for each in estimates)
    assert not any(len(each.findings) for each in estimates)
    meters, is_scada = mixed()
    np.testing.assert_allclose(estimates[-1].meters.std_dev, meters.std_dev * (1 + 3 * is_scada))


def test_values_end_when_too_old_when_something_switches_and_when_time_goes_back():
    scans, _ = moving(6, 100, rate=1)
    assert [each.trusted for each in stream(scans, hold=3)] == [True] * 4 + [False] * 2
    for changed in (
        scans.assign(**{"line.40.in_service": [1, 1, 1, 0, 0, 0]}),
        scans.assign(time=[5, 6, 7, 0, 1, 2]),
    ):
        is_held = [np.isfinite(each.table("meters")["value"]).all() for each in stream(changed)]
        assert is_held == [True] * 3 + [False] * 3


def test_a_bad_value_is_found_for_as_long_as_it_is_held():
    scans, _ = moving(5, 100, rate=1)
    meters, _ = mixed()
    row = meters.index[(meters.measurement_type == "p") & (meters.element_type == "line")][0]
    scans.loc[0, meters.name[row]] += 60 * meters.std_dev[row]
    assert all(each.meters.status[row] == "bad" for each in stream(scans))


def test_a_held_value_is_neither_frozen_nor_biased():
    estimator = gridest.Estimator(case("case30"), mixed()[0], method="central")
    for _ in estimator.stream(moving(200, 100)[0], hold=10):
        pass
    assert set(estimator.meter_health.status) <= {"ok", "unchecked"}


def test_long_scans_with_iso_times_give_the_same():
    wide, _ = moving(8, 4, rate=2)
    long = wide.melt("time", var_name="name").dropna().sort_values("time", kind="stable")
    long["time"] = pd.Timestamp("2026-03-01 23:59:58") + pd.to_timedelta(long.time, "s")
    for ours, theirs in zip(stream(long), stream(wide), strict=True):
        assert ours.trusted and apart(ours, theirs) < 1e-9


def test_the_areas_of_a_split_case_reach_the_central_estimate_on_ranks(tmp_path):
    scans, _ = moving(24, 8, rate=2)
    gridest.split(case("case30"), tmp_path, mixed()[0], areas=3)

    def work(transport):
        estimator = gridest.Estimator(tmp_path, method="sweep", transport=transport)
        return list(estimator.stream(scans, hold=10))

    for ours, theirs in zip(on_threads(3, work)[0], stream(scans), strict=True):
        assert ours.trusted and apart(ours, theirs) < 1e-6


def test_the_command_holds_on_real_ranks(tmp_path):
    mixed()[0].to_csv(tmp_path / "meters.csv", index=False)
    moving(6, 4, rate=1)[0].to_csv(tmp_path / "scans.csv", index=False)
    files = ["--measurements", tmp_path / "meters.csv", "--scans", tmp_path / "scans.csv"]
    run = launch("gridest", "case30", *files, "--hold", "5", "--json", ranks=2)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["scans"] == 6


def test_hold_needs_seconds_and_real_times():
    scans, _ = moving(2, 2)
    with pytest.raises(InputError, match="hold must be"):
        stream(scans, hold=-1)
    with pytest.raises(InputError, match="hold needs the scans' times, but the time 'a'"):
        stream(scans.assign(time=["a", "b"]))


def test_staggered_values_change_the_weights_about_once_a_second():
    rows = resolve(mixed()[0], case("case30").grid).rows
    holder, turn = Holder(rows, 10, True), np.random.default_rng(0).integers(120, size=len(rows))
    arrays = [holder.step(n / 30, np.where(turn == n % 120, 1, np.nan))[1] for n in range(600)]
    assert 15 <= len({id(each) for each in arrays}) <= 25


def test_a_pmus_current_is_dropped_with_its_angle_and_an_ammeter_is_held():
    meters = mixed()[0]
    kind = meters.measurement_type
    current, ammeter = meters.index[kind == "i"][:2]
    meters = meters.assign(name=meters.name.mask(meters.index == current, "PMU/I"))
    meters.loc[meters.index[kind == "ia"][0], "name"] = "PMU/I"
    holder = Holder(resolve(meters, case("case30").grid).rows, 10, whole_grid=False)
    holder.step(0, meters.value.to_numpy())
    values, _ = holder.step(1, np.full(len(meters), np.nan))
    assert np.isnan(values[current]) and values[ammeter] == meters.value[ammeter]


def test_one_pmu_whose_clock_jumps_does_not_turn_the_held_angles():
    before = np.linspace(-3, 3, 9)
    after = before + 0.5 + np.eye(9)[4]
    assert common_turn(before, after) == pytest.approx(0.5)
