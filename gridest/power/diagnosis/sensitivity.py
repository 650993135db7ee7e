"""The columns A of suspected errors, and what is left of them once the state has followed."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from gridest.power.diagnosis import corrections
from gridest.power.diagnosis.corrections import Corrected
from gridest.power.diagnosis.hypotheses import Freedom, Parameter
from gridest.power.diagnosis.mistakes import MISTAKES
from gridest.power.equations.area import Area
from gridest.power.equations.residuals import levers
from gridest.power.equations.system import System
from gridest.power.model.meter_types import CURRENT, POWER
from gridest.power.team.solver import Solver

_STEP = 1e-5  # of central differences, whose error is then about 1e-10
Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # channels, columns and numbers
_NO_ENTRIES: Entries = np.empty(0, int), np.empty(0, int), np.empty(0)


class Sensitivity:
    """The team's linear model of some parameters, at a solver's state and fresh factor."""

    def __init__(
        self, solver: Solver, areas: Sequence[Corrected], parameters: Sequence[Parameter]
    ) -> None:
        self._solver = solver
        self.columns, self.jacobians, self._sides = [], [], []
        products, sums = [], []
        for corrected, system in zip(areas, solver.systems, strict=True):
            columns = _columns(corrected, system, parameters)
            weighted = sparse.csr_array(columns.T * system.equations.weight.ravel())
            self.columns.append(columns)
            self.jacobians.append(_jacobian(system))
            self._sides.append(weighted @ self.jacobians[-1])
            products.append((weighted @ columns).toarray())
            sums.append(np.append(weighted @ system.residual.ravel(), products[-1].diagonal()))
        totals = solver.team.relay.total(sums)
        self.gradient = totals[: len(parameters)]  # b
        self.weight = totals[len(parameters) :]  # the diagonal of AᵀWA
        self.information = solver.team.sweep.reduced(solver.systems, products, self._sides)

    def state_changes(self, directions: np.ndarray) -> list[np.ndarray]:
        """How each area's state follows each row of changes in the parameters."""
        sides = [
            -np.ascontiguousarray((own.T @ directions.T).T).view(complex) for own in self._sides
        ]
        return self._solver.team.sweep.solve_many(self._solver.systems, sides)


def _jacobian(system: System) -> sparse.csr_array:
    """H, with a row for each channel and two columns for each node."""
    sites = system.sites
    blocks = system.jacobian.view(float).reshape(-1, 2, 2).transpose(0, 2, 1)
    shape = 2 * len(sites), 2 * len(system.state)
    return sparse.bsr_array(
        (blocks, sites.node.astype(int), sites.start.astype(int)), shape
    ).tocsr()


def _columns(
    corrected: Corrected, system: System, parameters: Sequence[Parameter]
) -> sparse.csr_array:
    """How each parameter moves the area's fitted values against its measured ones."""
    area = corrected.scan.area
    entries = [
        _through_values(corrected, system, parameters),
        _through_branches(corrected, system, parameters),
        _through_shunts(corrected, system, parameters),
    ]
    channel, column, number = map(np.concatenate, zip(*entries, strict=True))
    return sparse.csr_array((number, (channel, column)), (len(area.channels), len(parameters)))


def _through_values(
    corrected: Corrected, system: System, parameters: Sequence[Parameter]
) -> Entries:
    scan, area = corrected.scan, corrected.scan.area
    # A scale of the measured powers would seem to explain their noise as well.
    value = scan.value - system.residual.ravel() * (area.channels.kind == POWER)
    meters = np.array(
        [at for at, each in enumerate(parameters) if each.freedom is Freedom.VALUE], int
    )
    channel = area.channels_of_keys(np.array([parameters[at].place for at in meters], int))
    entries = [(channel[channel >= 0], meters[channel >= 0], np.ones(int(np.sum(channel >= 0))))]
    for column, parameter in enumerate(parameters):
        if parameter.freedom is Freedom.MISTAKE:
            change = scan.value - MISTAKES[parameter.place].undo(scan).value
        else:
            lower = corrections.corrected_values(area, value, parameter, -_STEP)
            if lower is value:
                continue
            higher = corrections.corrected_values(area, value, parameter, _STEP)
            change = (lower - higher) / (2 * _STEP)
        moved = np.flatnonzero(change)
        entries.append((moved, np.full(len(moved), column), change[moved]))
    return tuple(map(np.concatenate, zip(*entries, strict=True)))  # type: ignore[return-value]


def _through_branches(
    corrected: Corrected, system: System, parameters: Sequence[Parameter]
) -> Entries:
    scan, area = corrected.scan, corrected.scan.area
    effects = [
        (row, change, column)
        for column, parameter in enumerate(parameters)
        for row, change in corrections.branch_effects(area, parameter)
        if scan.in_service[row]
    ]
    if not effects:
        return _NO_ENTRIES
    rows, change, column = np.array(effects, int).T
    branches = scan.setup.grid.branches.take(rows)
    at_ends = system.state[area.branch_ends[rows].T]
    step = _STEP * np.eye(corrections.CHANGES)[change]

    def flows(changes: np.ndarray) -> np.ndarray:
        terms = area.model.end_terms(corrections.changed(branches, changes), rows)
        return area.model.flows(terms.T, at_ends)

    now = corrected.branch_changes[rows]
    slope = (flows(now + step) - flows(now - step)) / (2 * _STEP)
    ends = 2 * rows + np.array([[0], [1]])
    shape = 2 * len(scan.in_service), len(parameters)
    by_end = sparse.csr_array((slope.ravel(), (ends.ravel(), np.tile(column, 2))), shape)
    return _by_channel(area, system, area.sites.incidence @ by_end)


def _through_shunts(
    corrected: Corrected, system: System, parameters: Sequence[Parameter]
) -> Entries:
    scan, area = corrected.scan, corrected.scan.area
    effects = []
    for column, parameter in enumerate(parameters):
        effects += [(*effect, column) for effect in corrections.shunt_effects(area, parameter)]
        if parameter.freedom is Freedom.MISTAKE:
            change = MISTAKES[parameter.place].undo(scan).grid.nodes.shunt - scan.grid.nodes.shunt
            effects += [(node, change[node], column) for node in np.flatnonzero(change).tolist()]
    if not effects:
        return _NO_ENTRIES
    node, admittance, column = np.array(effects, complex).T
    at = area.part.position[node.real.astype(int)]
    power = admittance.conj() * np.exp(2 * system.state.real[at])
    by_node = sparse.csr_array((power, (at, column.real.astype(int))), (area.size, len(parameters)))
    sites = np.flatnonzero(area.sites.sees_shunt)
    shape = len(area.sites), area.size
    incidence = sparse.csr_array((np.ones(len(sites)), (sites, area.sites.at[sites])), shape)
    return _by_channel(area, system, incidence @ by_node)


def _by_channel(area: Area, system: System, powers: sparse.csr_array) -> Entries:
    """From changes in the power through each site, to changes in what its channels read."""
    found = powers.tocoo()
    site, change = found.row, found.data.copy()
    is_current = area.sites.kind[site] == CURRENT
    if is_current.any():
        currents = site[is_current]
        voltage = np.exp(system.state[area.sites.at[currents]])
        size, angle = (system.target - system.residual)[currents].T
        weight = system.equations.weight[currents]
        is_phasor = (weight > 0).all(1)  # fitted along and across its measured direction
        measured = system.target[currents][is_phasor]
        size[is_phasor], angle[is_phasor] = levers(measured, weight[is_phasor]), measured[:, 1]
        turned = (change[is_current] / voltage).conj() * np.exp(-1j * angle)
        change[is_current] = turned.real + 1j * turned.imag / np.maximum(size, 1e-9)
    change[(area.sites.kind[site] != POWER) & ~is_current] = 0
    channel = 2 * site[:, None].astype(int) + (0, 1)
    return channel.ravel(), np.repeat(found.col, 2), change.astype(complex).view(float)
