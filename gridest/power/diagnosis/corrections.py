"""A scan as it would be if some suspected errors were true."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridest.power.diagnosis.hypotheses import Cause, Correction, Freedom, Parameter
from gridest.power.diagnosis.mistakes import MISTAKES
from gridest.power.equations.area import Area
from gridest.power.equations.scan import Scan
from gridest.power.model.arrays import positions
from gridest.power.model.grid import Branches
from gridest.power.model.meter_types import POWER, VOLTAGE

# The columns of a branch's row of changes. Each end has one for ln V, and the next for θ.
_FROM_END, _TO_END, _RESISTANCE, _REACTANCE, _CHARGING, CHANGES = 0, 2, 4, 5, 6, 7
_IMPEDANCE_COLUMNS = {
    Freedom.RESISTANCE: (_RESISTANCE,),
    Freedom.REACTANCE: (_REACTANCE,),
    Freedom.IMPEDANCE: (_RESISTANCE, _REACTANCE),
    Freedom.CHARGING: (_CHARGING,),
}
_SHUNT_UNITS = {Freedom.CONDUCTANCE: 1 + 0j, Freedom.SUSCEPTANCE: 1j}


class Corrected(NamedTuple):
    """One area's scan and model with the errors undone."""

    scan: Scan
    removed: np.ndarray  # the channels that are taken for bad
    branch_changes: np.ndarray  # (branches, CHANGES)
    busbar_offsets: np.ndarray  # each bus's ln V + jθ, less its node's
    busbar_variances: np.ndarray | None = None  # (buses, 2): what those add to the node's


def correct(scan: Scan, corrections: Sequence[Correction]) -> Corrected:
    area, part = scan.area, scan.area.part
    in_service, keys = scan.in_service, []
    for hypothesis, _, _ in corrections:
        if hypothesis.removes_meters:
            keys += [parameter.place for parameter in hypothesis.parameters]
        elif hypothesis.cause is Cause.MISTAKE:
            scan = MISTAKES[hypothesis.place].undo(scan)
        elif hypothesis.is_discrete:
            in_service = in_service ^ np.isin(part.branch_ids, hypothesis.branches)
    removed, exact = np.isin(area.channels.key, keys), area.channels.exact
    # Where something is connected after all, neither power is known to be zero.
    removed |= exact & (removed & exact).reshape(-1, 2).any(1).repeat(2)

    value, shunt = scan.value, scan.grid.nodes.shunt.copy()
    changes = np.zeros((len(part.branch_ids), CHANGES))
    offsets = np.zeros(len(part.grid.buses), complex)
    for parameter, size in parameter_values(corrections):
        value = corrected_values(area, value, parameter, size)
        for row, column in branch_effects(area, parameter):
            changes[row, column] += size
        for node, admittance in shunt_effects(area, parameter):
            shunt[node] += size * admittance
        if parameter.freedom in (Freedom.MAGNITUDE, Freedom.ANGLE):
            unit = 1j if parameter.freedom is Freedom.ANGLE else 1
            offsets[np.isin(part.grid.buses.index, parameter.buses)] += size * unit

    scan = scan._replace(value=value, missing=scan.missing | removed, in_service=in_service)
    if (shunt != scan.grid.nodes.shunt).any():
        scan = scan.with_shunts(shunt)
    if changes.any():
        scan = scan._replace(
            grid=replace(scan.grid, branches=_with_changes(scan.setup.grid.branches, changes))
        )
    return Corrected(scan, removed, changes, offsets)


def parameter_values(corrections: Iterable[Correction]) -> list[tuple[Parameter, float]]:
    """The extra unknowns of these corrections, with their values."""
    return [
        pair
        for hypothesis, values, _ in corrections
        if hypothesis.is_continuous
        for pair in zip(hypothesis.parameters, values, strict=True)
    ]


def branch_effects(area: Area, parameter: Parameter) -> list[tuple[int, int]]:
    """The rows and columns of the area's branch changes that the parameter adds to."""
    if parameter.freedom in _IMPEDANCE_COLUMNS:
        row = area.branch_row(parameter.place)
        return [] if row is None else [(row, at) for at in _IMPEDANCE_COLUMNS[parameter.freedom]]
    effects = []
    for end in parameter.ends:
        if (row := area.branch_row(end // 2)) is not None:
            first = _TO_END if end % 2 else _FROM_END
            effects.append((row, first + (parameter.freedom is Freedom.ANGLE)))
    return effects


def shunt_effects(area: Area, parameter: Parameter) -> list[tuple[int, complex]]:
    """The part's nodes at which the parameter is an admittance to ground, and its unit there."""
    if parameter.freedom not in _SHUNT_UNITS:
        return []
    unit, part = _SHUNT_UNITS[parameter.freedom], area.part
    added = np.flatnonzero(part.node_ids == parameter.place).tolist()
    taken = np.flatnonzero(np.isin(part.node_ids, parameter.nodes)).tolist()
    taken += part.grid.buses.node[np.isin(part.grid.buses.index, parameter.buses)].tolist()
    return [(node, unit) for node in added] + [(node, -unit) for node in taken if node >= 0]


def corrected_values(
    area: Area, value: np.ndarray, parameter: Parameter, size: float
) -> np.ndarray:
    """The channels' values as the corrected model should read them. Most parameters change none."""
    channels, freedom = area.channels, parameter.freedom
    if freedom is Freedom.CLOCK:
        return value - size * (channels.is_angle & (area.node_ids[channels.at] == parameter.place))
    if freedom is Freedom.SCALE:
        is_scaled = (channels.kind == POWER) & (area_keys(area)[channels.at] == parameter.place)
        return value * np.exp(-size * is_scaled)
    if freedom not in (Freedom.MAGNITUDE, Freedom.ANGLE) or not parameter.buses:
        return value
    # An open coupler: the model has the other busbar behind an ideal transformer from its node.
    rows = area.part.meters.rows
    is_there = np.zeros(len(value) + 1, bool)
    is_there[channels.of_row[np.isin(rows.bus, parameter.buses)]] = True
    is_there = is_there[:-1] & (channels.kind != POWER)
    if freedom is Freedom.ANGLE:
        return value - size * (is_there & channels.is_angle)
    direction = np.where(channels.kind == VOLTAGE, -1, 1) * (is_there & ~channels.is_angle)
    return value * np.exp(size * direction)


def area_keys(area: Area) -> np.ndarray:
    """For each node, a number for the area that the user gave it, or -1 if it has no bus here."""
    part = area.part
    names, codes = np.unique(part.bus_areas, return_inverse=True)
    keys = np.array([*map(area_key, names.tolist()), -1])
    first_bus = positions(part.grid.buses.node, area.node_at)
    return keys[np.append(codes, len(names))[first_bus]]


def area_key(name: str) -> int:
    return zlib.crc32(name.encode(errors="backslashreplace"))


def charging(branches: Branches, rows: int | slice = slice(None)) -> np.ndarray:
    """The susceptance to ground at both ends of one branch, or of all."""
    series, admittance = branches.series[rows], branches.admittance[rows]
    at_from_end = admittance[..., 0, 0] - series / abs(branches.ratio[rows]) ** 2
    at_to_end = admittance[..., 1, 1] - series
    return np.stack([at_from_end.imag, at_to_end.imag], axis=-1)


def changed(branches: Branches, changes: np.ndarray) -> Branches:
    """The branches with other impedances, and an ideal transformer before each end."""
    impedance = 1 / branches.series
    resistance_factor, reactance_factor = np.exp(changes[:, [_RESISTANCE, _REACTANCE]].T)
    series = 1 / (impedance.real * resistance_factor + 1j * impedance.imag * reactance_factor)
    seen = np.column_stack([1 / branches.ratio, -np.ones(len(branches))])  # by the series element
    added = (series - branches.series)[:, None, None] * seen.conj()[:, :, None] * seen[:, None, :]
    added[:, (0, 1), (0, 1)] += 1j * charging(branches) * np.expm1(changes[:, [_CHARGING]])

    log_ratio = changes[:, [_FROM_END, _TO_END]] + 1j * changes[:, [_FROM_END + 1, _TO_END + 1]]
    ratio = np.exp(log_ratio)
    across = log_ratio[:, 1] - log_ratio[:, 0]
    return replace(
        branches,
        admittance=(branches.admittance + added) * ratio.conj()[:, :, None] * ratio[:, None, :],
        series=series * abs(ratio[:, 1]) ** 2,
        ratio=branches.ratio * np.exp(across),
        shift=branches.shift + across.imag,
        dc_susceptance=branches.dc_susceptance / reactance_factor,
    )


def _with_changes(branches: Branches, changes: np.ndarray) -> Branches:
    """Few rows change, and the others may have no numbers to compute with."""
    rows = np.flatnonzero(changes.any(1))
    few = changed(branches.take(rows), changes[rows])
    columns = {}
    for name in ("admittance", "series", "ratio", "shift", "dc_susceptance"):
        columns[name] = getattr(branches, name).copy()
        columns[name][rows] = getattr(few, name)
    return replace(branches, **columns)
