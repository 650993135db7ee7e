"""Slow values among fast ones: whether holding them is calibrated, and what aligning costs."""

import time

import numpy as np
import pandapower.networks
import pandas as pd
from common import header, ms, row
from scipy.interpolate import CubicSpline

import gridest

RATE = 30
PMU_SHARE = 0.3  # of the voltages and currents of the plan "pmu"
SLIP = 0.05  # Hz off nominal
LEVELS = np.linspace(0.9, 1.1, 7)


def _meters(case):
    """The plan "scada", and too few PMUs to observe the grid. Also a mask of the PMUs' rows."""
    scada, pmu = (gridest.simulate(case, plan=plan, noise=0).table for plan in ("scada", "pmu"))
    place = pmu.groupby(["element_type", "element", "side"], dropna=False).ngroup().to_numpy()
    is_kept = np.random.default_rng(0).random(place.max() + 1) < PMU_SHARE
    meters = pd.concat([scada, pmu[is_kept[place]]], ignore_index=True)
    meters["name"] = [f"m{number}" for number in range(len(meters))]
    return meters, meters.index >= len(scada)


def _power_flows(name):
    """The node voltages as a function of the level of all load and generation."""
    states = []
    for level in LEVELS:
        net = getattr(pandapower.networks, name)()
        for table in (net.load, net.gen, net.sgen):
            table["scaling"] = level
        states.append(gridest.load_case(net).power_flow())
    return CubicSpline(LEVELS, states)


def _scans(case, meters, is_pmu, states, period, is_staggered):
    random, count = np.random.default_rng(1), len(states)
    values = np.array([gridest.exact_values(meters, case.grid, state) for state in states])
    values += random.normal(size=values.shape) * meters.std_dev.to_numpy()
    frames = np.arange(count)[:, None]
    is_angle = meters.measurement_type.isin(["va", "ia"]).to_numpy()
    values[:, is_angle] = (values[:, is_angle] + 360 * SLIP * frames / RATE + 180) % 360 - 180
    turn = random.integers(period, size=len(meters)) * is_staggered
    values[(frames % period != turn) & (frames > 0) & ~is_pmu] = np.nan
    return pd.DataFrame(values, columns=meters.name).assign(time=np.arange(count) / RATE)


def _judged(case, meters, scans, states, hold):
    """Trusted scans, those with findings, errors in deviations, and the time of a scan."""
    estimator, node = gridest.Estimator(case, meters, method="central"), case.grid.buses.node
    trusted, found, errors, start = 0, 0, [], time.process_time()
    for estimate, state in zip(
        estimator.stream(scans, variances=True, hold=hold), states, strict=True
    ):
        trusted += estimate.trusted
        found += len(estimate.findings) > 0
        bus = estimate.table("bus")
        if estimate.trusted:
            has_spread = bus["va_std_degree"] > 0
            angle = (bus["va_degree"] - np.degrees(np.angle(state[node])))[has_spread]
            magnitude = (bus["vm_pu"] - abs(state[node])) / bus["vm_std_pu"]
            errors.append(
                [np.nanmean(magnitude**2), np.mean((angle / bus["va_std_degree"][has_spread]) ** 2)]
            )
    seconds = (time.process_time() - start) / len(scans)
    sizes = np.sqrt(np.mean(errors, axis=0))
    return trusted, found, f"{sizes[0]:.2f}", f"{sizes[1]:.2f}", ms(seconds)


def calibration(name, count=601):
    header(
        f"{name}, {count} frames: errors in stated deviations",
        "SCADA", "Load, a minute", "Hold", "Trusted", "Findings", "Magnitudes", "Angles", "Time",
    )  # fmt: skip
    case, flows = gridest.load_case(name), _power_flows(name)
    meters, is_pmu = _meters(case)
    runs = [(1, False, 0.01, None)]
    runs += [(seconds, False, ramp, 10) for seconds in (1, 4) for ramp in (0.01, 0.06)]
    runs += [(4, True, ramp, 10) for ramp in (0.01, 0.06)]
    for seconds, is_staggered, ramp, hold in runs:
        states = flows(0.95 + ramp * np.arange(count) / RATE / 60)
        scans = _scans(case, meters, is_pmu, states, seconds * RATE, is_staggered)
        called = f"every {seconds} s" + ", staggered" * is_staggered
        row(called, f"{ramp:.0%}", hold or "none", *_judged(case, meters, scans, states, hold))


def aligning(name="case9241pegase", rate=60, count=1200):
    from gridest.live.aligner import Aligner
    from gridest.live.demo.plan import plan_pmus
    from gridest.live.feed import Phasor

    header(f"Aligning all PMUs of {name}, {rate} frames a second", "Feeds", "Phasors", "A frame")
    case = gridest.load_case(name)
    meters, simulation = plan_pmus(case, rate, 0, False)
    (part,) = gridest.Estimator(case, meters, method="central")._parts
    phasors = simulation.phasors[2]
    for feeds, lost in ((1, 0), (10, 0), (10, 1)):
        aligner, inlets = Aligner(part, rate, hold=60), []
        for number, own in enumerate(np.array_split(np.arange(len(phasors)), feeds)):
            channels = [Phasor(simulation.name(at), simulation.is_current[at]) for at in own]
            inlet = aligner.sink(str(number)).phasors(channels, rate)
            inlets.append((inlet, abs(phasors[own]), np.angle(phasors[own])))
        frames, start = 0, time.process_time()
        for number in range(count):
            for inlet, magnitudes, angles in inlets[lost if number > 2 else 0 :]:
                inlet.put(1e9 + number / rate, magnitudes, angles)
            frames += len(aligner.take(time.monotonic()))
        seconds = (time.process_time() - start) / frames
        row(f"{feeds}" + ", one of them lost" * lost, f"{len(phasors):,}", ms(seconds))


def tables():
    calibration("case118")
    calibration("case1354pegase")
    aligning()
