"""The operating point of a PowSyBl network: its stored solution, or its load flow."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import diags_array
from scipy.sparse.linalg import spsolve

from gridest.core.errors import InputError
from gridest.power.inputs.formats.power_flow import dc_network, nodal
from gridest.power.inputs.formats.powsybl_branches import LEAST_REACTANCE_PU, NO_IMPEDANCE_PU
from gridest.power.inputs.formats.powsybl_library import powsybl
from gridest.power.inputs.formats.powsybl_topology import BASE_MVA, trimmed
from gridest.power.model.arrays import find_ids, flags
from gridest.power.model.grid import Grid

SOLVED_WITHIN_MVA = 1e-3  # between stored flows and those that the stored voltages give
TOLERANCE = {
    "newtonRaphsonConvEpsPerEq": "1e-9",  # per unit; PowSyBl's default is 1e-4
    "slackBusPMaxMismatch": "0.01",  # MW; by default 1 may be left at a bus with nothing attached
}


def operating_point(network: Any, grid: Grid, model: str) -> np.ndarray:
    """Node voltages, or for "dc" angles. An island that has no AC solution is at 0."""
    with powsybl(f"solve {grid.name}") as library:
        if model == "dc":
            return _dc_angles(library, _with_least_reactance(network), grid)
        stored = _voltages(network, grid)
        if _is_solution(network, grid, stored):
            return stored
        solved = _with_least_reactance(network)
        parameters = library.loadflow.Parameters(provider_parameters=TOLERANCE)
        if _converges(library.loadflow.run_ac, solved, parameters, library):
            voltage = _voltages(solved, grid)
            return np.where(voltage != 0, voltage, stored)
    if not stored.any():
        raise InputError(
            f"the power flow of {grid.name} does not converge, and it has no stored voltages"
        )
    return stored


def _with_least_reactance(network: Any) -> Any:
    """A copy whose lines of no impedance are as in the grid, so that voltages give their flows."""
    twin = copy.deepcopy(network)
    kv = twin.get_voltage_levels(attributes=["nominal_v"]).nominal_v
    for kind, level in (("lines", "voltage_level2_id"), ("boundary_lines", "voltage_level_id")):
        table = getattr(twin, f"get_{kind}")(attributes=["r", "x", level])
        base_ohms = table[level].map(kv).astype(float) ** 2 / BASE_MVA
        ideal = base_ohms[np.hypot(table.r, table.x) < NO_IMPEDANCE_PU * base_ohms]
        if len(ideal):
            getattr(twin, f"update_{kind}")((LEAST_REACTANCE_PU * ideal).to_frame("x"))
    return twin


def _converges(run: Any, network: Any, parameters: Any, library: Any) -> bool:
    """Whether the load flow solves the largest island."""
    try:
        results = run(network, parameters)
    except library.PyPowsyblError:  # as for a model with no set points
        return False
    return bool(results) and results[0].status.name == "CONVERGED"


def _at_nodes(network: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The network's magnitudes in per unit and angles in radians, or NaN."""
    columns = ["v_mag", "v_angle"]
    ends = network.get_boundary_lines(attributes=[f"boundary_{name}" for name in columns])
    ends.columns = columns
    table = pd.concat([network.get_bus_breaker_view_buses(attributes=columns), ends])
    rows = find_ids(grid.buses.ids, trimmed(table.index))
    node = np.where(rows >= 0, grid.buses.node[rows], -1)
    magnitude, angle = np.full((2, len(grid.nodes)), np.nan)
    known = (node >= 0) & table.v_angle.notna().to_numpy()
    magnitude[node[known]] = table.v_mag.to_numpy()[known] / grid.nodes.base_kv[node[known]]
    angle[node[known]] = np.radians(table.v_angle.to_numpy()[known])
    return magnitude, angle


def _voltages(network: Any, grid: Grid) -> np.ndarray:
    magnitude, angle = _at_nodes(network, grid)
    voltage = np.where(magnitude > 0, magnitude * np.exp(1j * angle), np.nan)
    branches = grid.branches.take(grid.branches.in_service)
    admittance = nodal(branches.node, branches.admittance, len(voltage))
    voltage = _filled(
        grid, voltage, admittance + diags_array(grid.nodes.shunt), 0 * grid.nodes.shunt
    )
    return np.nan_to_num(voltage * np.exp(1j * _turn(grid, np.angle(voltage))))


def _dc_angles(library: Any, network: Any, grid: Grid) -> np.ndarray:
    if not _converges(library.loadflow.run_dc, network, library.loadflow.Parameters(), library):
        raise InputError(f"the DC power flow of {grid.name} has no solution")
    angle = _filled(grid, _at_nodes(network, grid)[1], *dc_network(grid))
    return np.nan_to_num(angle + _turn(grid, angle))


def _filled(grid: Grid, state: np.ndarray, matrix: Any, given: np.ndarray) -> np.ndarray:
    """Complete the islands that have a state, as if nothing were injected where it is missing.

    PowSyBl gives no voltage for star points, open ends and the middles of ties.
    """
    island, known = grid.nodes.island, ~np.isnan(state)
    has_state = flags(island[known], len(island) + 1)[island] & (island >= 0)
    missing = np.flatnonzero(has_state & ~known)
    state = np.where(has_state, state, np.nan)
    if len(missing):
        rest = given[missing] - matrix[missing] @ np.nan_to_num(state)
        state[missing] = spsolve(matrix[missing][:, missing].tocsc(), rest)
    return state


def _turn(grid: Grid, angle: np.ndarray) -> np.ndarray:
    """What to add to each node's angle, so that its island's reference has the angle it should."""
    nodes = grid.nodes
    references = np.flatnonzero(~np.isnan(nodes.slack_angle))
    turn = np.zeros(len(nodes) + 1)
    turn[nodes.island[references]] = (nodes.slack_angle - angle)[references]
    return turn[nodes.island]


def _is_solution(network: Any, grid: Grid, voltage: np.ndarray) -> bool:
    """Whether the stored voltages give the stored flows, which a change to the model would end."""
    branches = grid.branches
    is_two_ended = np.isin(branches.kind, ("line", "trafo"))
    branches = branches.take(is_two_ended & branches.in_service)
    ends = voltage[branches.node]
    mva = ends[:, 0] * (branches.admittance[:, 0] * ends).sum(axis=1).conj() * grid.base_mva
    stored = network.get_branches(attributes=["p1", "q1"])
    stored = stored.set_axis(trimmed(stored.index)).reindex(branches.ids).fillna(0)
    error = np.abs(stored.p1.to_numpy() + 1j * stored.q1.to_numpy() - mva)
    return bool(stored.to_numpy().any() and error.max() < SOLVED_WITHIN_MVA)
