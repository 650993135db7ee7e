"""The columns of suspected errors, against finite differences of the corrected model."""

import math
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.power.diagnosis.corrections import area_keys
from gridest.power.diagnosis.diagnose import diagnose
from gridest.power.diagnosis.hypotheses import Cause, Correction, Freedom, Hypothesis, Parameter
from gridest.power.diagnosis.mistakes import MISTAKES
from gridest.power.diagnosis.sensitivity import Sensitivity
from gridest.power.diagnosis.trials import Bench
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate
from gridest.power.methods.method import Solution
from gridest.power.problems import Trouble
from tests.power.scenes import BUS, LINE, SECTION, sectioned

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
STEP = 1e-6
PLANS = ("powers", "currents", "phasors", "dc")
NOT_IN_DC = ("tap", "resistance", "susceptance", "coupler magnitude")


@cache
def fitted(plan):
    """The bench and the state of an exact scan, with these meters at every bus and branch end."""
    case, model = load_case(sectioned(closed=True)), "dc" if plan == "dc" else "ac"
    full = simulate(case, noise=0).table
    at_buses = full.query("measurement_type == 'v'")
    at_ends = full.query("measurement_type == 'p' and element_type != 'bus' and abs(value) > 5")
    tables = [full, at_buses.assign(measurement_type="va", std_dev=0.1)]
    if plan in ("currents", "phasors"):
        tables.append(at_ends.assign(measurement_type="i", std_dev=1e-4))
    if plan == "phasors":
        tables.append(at_ends.assign(measurement_type="ia", std_dev=0.1))
    meters = pd.concat(tables, ignore_index=True)
    meters["value"] = exact_values(meters, case.grid, case.power_flow(model))
    with patch("gridest.power.runtime.pipeline.diagnose", wraps=diagnose) as spy:
        assert gridest.estimate(case, meters, method="central", model=model).trusted
    fitter, scans, observability, solution = spy.call_args.args[:4]
    return Bench(scans, observability, fitter.for_trials()), solution.states


def parameters(area):
    grid = area.part.grid
    node, other = grid.buses.node[[BUS, 10]].tolist()
    trafo = int(np.argmax(grid.branches.ratio != 1))
    section = tuple(np.flatnonzero(grid.branches.bus == SECTION).tolist()), (SECTION,)
    return {
        "tap": Parameter(Freedom.MAGNITUDE, -1, (2 * trafo,)),
        "tap at the to end": Parameter(Freedom.MAGNITUDE, -1, (2 * trafo + 1,)),
        "shift": Parameter(Freedom.ANGLE, -1, (2 * trafo,)),
        "shift at the to end": Parameter(Freedom.ANGLE, -1, (2 * trafo + 1,)),
        "resistance": Parameter(Freedom.RESISTANCE, LINE),
        "reactance": Parameter(Freedom.REACTANCE, LINE),
        "reactance of a trafo": Parameter(Freedom.REACTANCE, trafo),
        "impedance": Parameter(Freedom.IMPEDANCE, LINE),
        "conductance": Parameter(Freedom.CONDUCTANCE, node, nodes=(other,)),
        "susceptance": Parameter(Freedom.SUSCEPTANCE, node, buses=(10,)),
        "coupler magnitude": Parameter(Freedom.MAGNITUDE, -1, *section),
        "coupler angle": Parameter(Freedom.ANGLE, -1, *section),
        "clock": Parameter(Freedom.CLOCK, node),
        "scale": Parameter(Freedom.SCALE, int(area_keys(area)[0])),
    }


def linearised(plan, corrections):
    """The trial, and its residuals at the state that the scan has without corrections."""
    bench, states = fitted(plan)
    trial = bench.pose(corrections, bench.observability)
    bench.fitter.linearise(Solution(trial.objective, states))
    (system,) = bench.fitter.solver.systems
    return trial, system.residual.ravel() * (system.equations.weight.ravel() > 0)


def column(plan, parameter, corrections):
    bench, _ = fitted(plan)
    trial, _ = linearised(plan, corrections)
    (columns,) = Sensitivity(bench.fitter.solver, trial.areas, [parameter]).columns
    return columns.toarray().ravel() * trial.objective.weighting.used[0]


def moved(parameter, size):
    return [Correction(Hypothesis(Cause.TAP, -1, (parameter,)), (size,), (math.nan,))]


@pytest.mark.parametrize("plan", PLANS)
def test_each_parameters_column_is_the_slope_of_the_corrected_model(plan):
    (area,) = fitted(plan)[0].team.areas
    for name, parameter in parameters(area).items():
        if plan == "dc" and name.startswith(NOT_IN_DC):
            continue
        # A phasor is compared along its own reading, and a scale multiplies the fitted powers.
        # So their columns are slopes only where the readings fit.
        must_fit = plan == "phasors" or name == "scale"
        for size in [0.0] if must_fit else [0.0, 0.03]:
            _, lower = linearised(plan, moved(parameter, size - STEP))
            _, higher = linearised(plan, moved(parameter, size + STEP))
            slope = (lower - higher) / (2 * STEP)
            found = column(plan, parameter, moved(parameter, size))
            assert abs(slope).max() > 1e-3, name
            np.testing.assert_allclose(found, slope, 1e-4, 1e-6, err_msg=f"{name} at {size}")


@pytest.mark.parametrize(
    "trouble", [Trouble.OPPOSITE_SIGN, Trouble.KILOWATTS, Trouble.SHUNT_COUNTED]
)
def test_a_mistakes_column_is_what_undoing_it_changes(trouble):
    number = [mistake.trouble for mistake in MISTAKES].index(trouble)
    parameter = Parameter(Freedom.MISTAKE, number)
    undone = Correction(Hypothesis(Cause.MISTAKE, number, (parameter,)), (), ())
    change = linearised("powers", [])[1] - linearised("powers", [undone])[1]
    assert abs(change).max() > 0.1
    np.testing.assert_allclose(column("powers", parameter, []), change, atol=1e-9)


def test_a_meters_column_is_its_own_channel():
    (area,) = fitted("powers")[0].team.areas
    found = column("powers", Parameter(Freedom.VALUE, 500), [])
    assert np.array_equal(found, area.channels.key == 500) and found.sum() == 1
