"""One trial of `verdict.py` each, in any process. Most return a record for its tables."""

import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
from common import ms, race, resident_peak
from pandapower.estimation import remove_bad_data

import gridest
from gridest.power.inputs.simulate import exact_values
from tests.power import trials
from tests.power.trials import DETECTABLE, INVISIBLE

METHODS = ("central", "sweep", "ci")
FINDINGS_SHOWN = 8


def drawn(grid, kind, plan, seed, noise=1.0):
    if kind == "real":
        return trials.real_scan(grid, plan, seed)
    if kind == "clean":
        return trials.clean_trial(grid, plan, noise, seed)
    return trials.make_trial(grid, kind, plan, seed, noise)


def attempt(grid, kind, plan, seed, noise, method):
    """A trial's record. An exception is recorded as a wrong result."""
    trial = drawn(grid, kind, plan, seed, noise)
    record = {"grid": grid, "kind": kind, "plan": plan, "seed": seed, "noise": noise}
    record["visibility"] = INVISIBLE if kind == "clean" else trial.visibility
    label = f"{grid} {kind} {plan} seed {seed}, noise {noise:.2g}: {trial.description}"
    start = time.perf_counter()
    try:
        estimate = trial.estimate(method=method)
    except Exception as error:
        print(f"RAISED {label}: {error!r}", file=sys.stderr)
        found = (False,) * len(trial.faults)
        return record | trials.Judgement(True, 0, 0, np.inf, False, found, 0)._asdict()
    seconds = time.perf_counter() - start
    verdict = trials.judge(trial, estimate)
    record |= verdict._asdict() | {"seconds": seconds, "trusted": estimate.trusted}
    if kind == "clean":
        record |= calibration(trial, estimate)
    if kind == "real":
        is_meter = np.array([bool(fault.meters) for fault in trial.faults])
        record["meters_named"] = np.array(verdict.found)[is_meter].mean()
        record["model_named"] = np.array(verdict.found)[~is_meter].mean()
    flags = {
        "WRONG": verdict.wrong,
        "UNNAMED": verdict.named is False and record["visibility"] == DETECTABLE,
        "UNTRUSTED": not trial.faults and not estimate.trusted,
    }
    if any(flags.values()):
        record["complaint"] = " | ".join(
            [
                " ".join(flag for flag in flags if flags[flag]) + " " + label,
                "" if kind == "real" else f"{record['visibility']}, J {trial.objective:.3g}",
                f"worst {verdict.worst:.3g}σ, {verdict.trusted_share:.0%} trusted",
                f"findings: {findings_in_words(estimate)}",
                f"problems: {'; '.join(estimate.problems) or 'none'}",
                ms(seconds),
            ]
        )
    return record


def calibration(trial, estimate):
    """Mean squares of the errors, in stated deviations. The slack's angle has no error."""
    bus, branches = estimate.table("bus"), estimate.table("branches")
    magnitude, angle = trials.bus_errors(trial, bus)
    errors = {"magnitude": magnitude, "angle": angle[bus["va_std_degree"] > trials.ROUNDING]}
    errors["flow"] = trials.flow_errors(trial, branches).ravel()
    squares = {name: pd.Series(values**2).mean() for name, values in errors.items()}
    return squares | {"noise_scale": estimate.noise_scale}


def findings_in_words(estimate):
    words = [
        f"{each.kind} {each.element_type} {each.element}"
        + (f" #{each.meter}" if each.meter >= 0 else "")
        + ("" if each.certain else "?")
        for each in trials.findings_of(estimate).itertuples()
    ]
    rest = f" and {len(words) - FINDINGS_SHOWN} more" if len(words) > FINDINGS_SHOWN else ""
    return (", ".join(words[:FINDINGS_SHOWN]) or "none") + rest


def by_each_method(grid, kind, plan, seed):
    trial = drawn(grid, kind, plan, seed)
    areas = trial.options.get("areas", trials.AREAS)
    central, *others = (trial.estimate(method=method, areas=areas) for method in METHODS)
    record, differences = {"grid": grid}, []
    for method, other in zip(METHODS[1:], others, strict=True):
        record[f"{method} findings"] = trials.named_by(other) == trials.named_by(central)
        trusted = trials.trusted_buses(other), trials.trusted_buses(central)
        record[f"{method} trust"] = np.array_equal(*trusted)
        if not (record[f"{method} findings"] and record[f"{method} trust"]):
            differences.append(f"{method}: {findings_in_words(other)}, {trusted[0].mean():.0%}")
    if differences:
        share = trials.trusted_buses(central).mean()
        label = f"DIFFERENT {grid} {kind} {plan} seed {seed}: {trial.description}"
        record["complaint"] = " | ".join(
            [label, f"central: {findings_in_words(central)}, {share:.0%}", *differences]
        )
    return record


def by_pandapower(grid, kind, plan, seed):
    """It states no deviations, so it is judged by those of least squares on the same meters."""
    trial = drawn(grid, kind, plan, seed)
    record = {"grid": grid, "kind": kind, "plan": plan, "visibility": trial.visibility}
    net = trials.as_net(grid, trial.case.grid)
    net.measurement = trial.meters.copy()
    start = time.perf_counter()
    try:
        succeeded = bool(remove_bad_data(net, init="flat"))
    except Exception:
        succeeded = False
    record |= {"seconds": time.perf_counter() - start, "failed": not succeeded}
    buses, removed = len(trial.truth), set(trial.meters.index.difference(net.measurement.index))
    errors = np.zeros((2, buses))
    if succeeded:
        state = {name: net.res_bus_est[name].to_numpy() for name in ("vm_pu", "va_degree")}
        errors = trials.bus_errors(trial, clean_bus_table(trial) | state)
    verdict = trials.judgement(trial, errors, np.full(buses, succeeded), set(), removed, removed)
    return record | verdict._asdict()


def clean_bus_table(trial):
    """An estimate from the trial's meters, had they read the model's own power flow."""
    model = replace(trials.base_world(trial.grid_name), grid=trial.case.grid)
    values = exact_values(trial.meters, model.grid, model.state)
    meters = trial.meters.assign(value=values)
    return gridest.estimate(trial.case, meters, method="central", bad_data="keep").table("bus")


def costs(grid, plan):
    """Seconds for a clean scan and a real one, solved and whole; the peak before and after."""
    hard = trials.real_scan(grid, plan, 0)
    before = resident_peak()
    hard.estimate().table("bus")
    peaks = before, resident_peak()
    scans = trials.clean_trial(grid, plan, 1.0, 1), hard  # seed 0 raises a false alarm
    solvers = [gridest.Estimator(scan.case, scan.meters, method="central").solve for scan in scans]
    solving = race(*solvers, least=2)
    whole = race(*(scan.estimate for scan in scans), least=2)
    return solving, whole, peaks
