"""What an estimator made of a trial, against what is really so."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.power.trials.drafts import FAR, wrapped
from tests.power.trials.worlds import (
    branch_flows,
)

ROUNDING = 1e-7  # pu or degrees; the slack's angle has no deviation to be measured by


class Judgement(NamedTuple):
    wrong: bool  # a trusted bus is more than six stated deviations from the truth
    trusted_share: float  # of all buses
    wrong_share: float  # of the trusted buses
    worst: float  # stated deviations, among the trusted buses
    named: bool | None  # every error is among the findings; None if there is none to name
    found: tuple[bool, ...]  # the same for each of the trial's faults
    good_removed: int  # meters


def bus_errors(trial, bus):
    """(2, buses): the errors of a bus table's magnitudes and angles, in its stated deviations."""
    assert np.array_equal(bus["bus"], trial.case.grid.buses.index)
    # Where the meters do not reach the slack, the table says which bus stands in for it.
    frame = np.ones(len(trial.truth), complex)
    for reference in set(bus["angle_reference"]) - {"", "slack"}:
        (voltage,) = trial.truth[bus["bus"] == int(reference.removeprefix("bus "))]
        frame[bus["angle_reference"] == reference] = voltage

    def against(truth):
        magnitude = bus["vm_pu"] - abs(truth)
        angle = wrapped(bus["va_degree"] - np.angle(truth / frame, deg=True))
        std_dev = np.maximum([bus["vm_std_pu"], bus["va_std_degree"]], ROUNDING)
        return np.array([magnitude, angle]) / std_dev

    first, second = against(trial.truth), against(trial.other_section)
    return np.where(abs(first).max(axis=0) <= abs(second).max(axis=0), first, second)


def flow_errors(trial, branches):
    """(2, branches): the same for P and Q at the from ends. NaN where no deviation is stated."""
    grid = trial.real.grid
    truth = branch_flows(grid, trial.real.state)[:, 0] * grid.base_mva
    errors = np.array([branches["p_from_mw"] - truth.real, branches["q_from_mvar"] - truth.imag])
    std_dev = np.array([branches["p_std_mw"], branches["q_std_mvar"]])
    return errors / np.where(std_dev > ROUNDING, std_dev, np.nan)


def trusted_buses(estimate):
    return estimate.table("bus")["trusted"]


def findings_of(estimate):
    """With -1 for no meter."""
    findings = estimate.findings
    return findings.assign(meter=pd.to_numeric(findings["meter"]).fillna(-1).astype(int))


def named_by(estimate):
    """The (kind, element_type, element) of each finding, and apart from those the meters."""
    findings = findings_of(estimate)
    meter = findings["meter"].to_numpy()
    columns = findings.loc[meter < 0, ["kind", "element_type", "element"]]
    names = {tuple(map(str, name)) for name in columns.itertuples(index=False)}
    return names, set(meter[meter >= 0].tolist())


def judge(trial, estimate):
    names, meters = named_by(estimate)
    errors = bus_errors(trial, estimate.table("bus"))
    return judgement(trial, errors, trusted_buses(estimate), names, meters, estimate.removed_meters)


def judgement(trial, errors, trusted, names, meters, removed):
    """Of any estimator's result. A trusted bus with no value or no deviation is wrong."""
    distance = np.nan_to_num(abs(errors).max(axis=0), nan=np.inf, posinf=np.inf)[trusted]
    found = tuple(
        any(tuple(map(str, name)) in names for name in fault.names)
        or 2 * len(meters.intersection(fault.meters)) > len(fault.meters)
        for fault in trial.faults
    )
    return Judgement(
        wrong=bool((distance > FAR).any()),
        trusted_share=float(trusted.mean()),
        wrong_share=float((distance > FAR).sum() / max(len(distance), 1)),
        worst=float(distance.max(initial=0)),
        named=all(found) if found else None,
        found=found,
        good_removed=len(set(removed) - trial.bad_meters),
    )
