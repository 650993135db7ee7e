"""From a case to its simulated PMUs: their names, their power flows and where faults may be."""

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.live.demo.simulation import Simulation
from gridest.power.inputs.case import Case
from gridest.power.inputs.formats.power_flow import Dispatch, nodal
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.simulate import exact_values, simulate
from gridest.power.model.arrays import flags, pick, positions
from gridest.power.model.grid import Grid

LOAD_LEVELS = (0.96, 0.98, 1.0, 1.02, 1.04)  # factors on all load and generation


def plan_pmus(case: Case, rate: int, seed: int, faults: bool) -> tuple[pd.DataFrame, Simulation]:
    """The meter table of the plan "pmu", with the names of its channels, and their simulation."""
    grid = case.grid
    simulated = simulate(case, plan="pmu", seed=seed)
    table = simulated.table
    meters = resolve(table, grid)
    kind = meters.rows.measurement_type
    # The plan lists the angles in the order of their magnitudes.
    magnitude_rows = np.flatnonzero(np.isin(kind, ["v", "i"]))
    angle_rows = np.flatnonzero(np.isin(kind, ["va", "ia"]))
    sites = meters.rows.take(magnitude_rows)
    readings = meters.readings.take(sites.reading)
    is_current = sites.measurement_type == "i"
    base_kv = grid.nodes.base_kv[readings.node]
    if not (base_kv > 0).all():
        bus = sites.bus_label[np.argmin(base_kv > 0)]
        raise InputError(f"PMUs send volts, and bus {bus} of {grid.name} has no base voltage")
    units = np.where(is_current, 1000, 1000 * base_kv / np.sqrt(3))

    voltages = np.array([_power_flow(grid, simulated.truth, level) for level in LOAD_LEVELS])
    exact = np.array([exact_values(meters, grid, state) for state in voltages])
    std_dev = meters.rows.std_dev
    branches = zip(sites.element_type, sites.element_label, strict=True)
    far_nodes = grid.branches.node[readings.branch[is_current]].sum(1) - readings.node[is_current]
    fault_sites = _best_checked(readings.node, is_current, far_nodes)
    simulation = Simulation(
        seed,
        rate,
        voltages,
        phasors=units * exact[:, magnitude_rows] * np.exp(1j * np.radians(exact[:, angle_rows])),
        deviations=np.array([units * std_dev[magnitude_rows], np.radians(std_dev[angle_rows])]),
        rows=np.array([magnitude_rows, angle_rows]),
        units=units,
        stations=np.array([f"BUS {bus}".strip() for bus in sites.bus_label]),
        channels=np.where(is_current, [f"I {kind} {id}".strip() for kind, id in branches], "V"),
        is_current=is_current,
        fault_sites=fault_sites if faults else fault_sites[:0],
    )
    names = np.empty(len(table), object)
    names[simulation.rows] = [simulation.name(channel) for channel in range(len(sites))]
    return table.assign(name=names), simulation


def _power_flow(grid: Grid, base: np.ndarray, level: float) -> np.ndarray:
    """With every injection of the state `base` times `level`. Generators hold their voltages."""
    branches, elements, size = (
        grid.branches.take(grid.branches.in_service),
        grid.elements,
        len(base),
    )
    current = nodal(branches.node, branches.admittance, size) @ base + grid.nodes.shunt * base
    regulates = elements.in_service & np.isin(elements.kind, ["gen", "ext_grid"])
    nodes = pick(grid.buses.node, positions(grid.buses.index, elements.bus[regulates]), -1)
    is_dead = base == 0
    slack = ~np.isnan(grid.nodes.slack_angle) | is_dead
    held = slack | flags(nodes[nodes >= 0], size)
    magnitude = np.where(is_dead, 1, abs(base))
    dispatch = Dispatch(level * base * current.conj(), magnitude, np.angle(base), held, slack)
    return np.where(is_dead, 0, dispatch.power_flow(grid, "ac"))


def _best_checked(nodes: np.ndarray, is_current: np.ndarray, far_nodes: np.ndarray) -> np.ndarray:
    """Voltage channels whose error can be pinned on them: two other PMUs are a metered branch away.

    In a grid that has none such, those that come nearest.
    """
    voltages = np.flatnonzero(~is_current)
    ends = np.column_stack([nodes[is_current], far_nodes])
    between_pmus = ends[np.isin(far_nodes, nodes[voltages])]
    pairs = np.unique(np.sort(between_pmus, axis=1), axis=0)
    witnesses = np.bincount(pairs.ravel(), minlength=nodes.max() + 1)[nodes[voltages]]
    return voltages[witnesses >= min(2, witnesses.max())]
