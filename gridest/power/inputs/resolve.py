"""From the rows of a measurement table to equations about a grid's state."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from gridest.core.errors import unknown
from gridest.power.inputs.injections import (
    empty_sections,
    injectors,
    whole_injections,
    zero_nodes,
    zero_readings,
)
from gridest.power.inputs.locate import (
    Places,
    Refuse,
    Words,
    element_indices,
    locate,
    move_to_buses,
)
from gridest.power.inputs.tables.bad_rows import BadRows
from gridest.power.inputs.tables.measurements import read_unchecked
from gridest.power.inputs.text import distinct, texts
from gridest.power.model.arrays import find_ids, flags, pick, positions, sums
from gridest.power.model.grid import Couplers, Grid
from gridest.power.model.meter_types import CURRENT, METER_TYPES, VOLTAGE, type_column
from gridest.power.model.metered_couplers import as_branches
from gridest.power.model.meters import ALL_BRANCHES, NO_BRANCH, Meters, Readings, Rows
from gridest.power.problems import Reason


def resolve(
    table: Any,
    grid: Grid,
    *,
    zero_injections: str | Iterable[int | str] = "auxiliary",
    source: str = "measurements",
) -> Meters:
    """Resolve a table, or the path of one, against a whole grid or one area's part of it.

    Readings come in the order of their first rows, and the exact zero injections last. `source`
    names a table in errors, unless it came from a file.
    """
    return _resolve(*read_unchecked(table, source, grid.has_text_ids), grid, zero_injections)


def attach(
    table: Any, grid: Grid, zero_injections: str | Iterable[int | str]
) -> tuple[Grid, Meters]:
    """As `resolve`, against the grid with the couplers that the table names made branches."""
    table, bad_rows = read_unchecked(table, "measurements", grid.has_text_ids)
    is_metered = _metered_couplers(table, grid.couplers)
    if not is_metered.any():
        return grid, _resolve(table, bad_rows, grid, zero_injections)
    parted = as_branches(grid, is_metered)
    meters = _resolve(table, bad_rows, parted, zero_injections)
    readings = meters.readings
    is_zero = ~flags(parted.buses.node[~empty_sections(grid, meters)], len(parted.nodes) + 1)[:-1]
    is_zero[readings.node[readings.exact]] = False
    readings = Readings.joined([readings, zero_readings(parted, np.flatnonzero(is_zero))])
    return parted, Meters(meters.rows, readings)


def _metered_couplers(table: pd.DataFrame, couplers: Couplers) -> np.ndarray:
    if not len(couplers):
        return np.zeros(0, bool)
    codes, kinds = distinct(table["element_type"], f"{table.attrs['source']}, element_type")
    ids = table["element"].to_numpy()[(np.char.lower(kinds) == "switch")[codes]]
    return find_ids(ids.astype(str) if ids.dtype == object else ids, couplers.ids) >= 0


def _resolve(
    table: pd.DataFrame, bad_rows: BadRows, grid: Grid, zero_injections: str | Iterable[int | str]
) -> Meters:
    source = table.attrs["source"]

    def refuse(rows: np.ndarray, fault: Callable[[int], object]) -> None:
        bad_rows.add(rows, lambda row: f"row {table.index[row]}: {fault(row)}")

    def lower_case(column: str) -> Words:
        codes, words = distinct(table[column], f"{source}, {column}")
        return codes, np.char.lower(words)

    types, kinds = lower_case("measurement_type"), lower_case("element_type")
    side_codes, sides = distinct(table["side"], f"{source}, side")
    ids, value, std_dev = (table[name].to_numpy() for name in ("element", "value", "std_dev"))
    if grid.has_text_ids:
        ids = ids.astype(str)
    quantity = _quantities(types, refuse)
    _check_std_dev(std_dev, value, refuse)
    places = locate(grid, kinds, ids, (side_codes, sides), refuse)
    bad_rows.check()

    is_voltage = quantity // 2 == VOLTAGE
    move_to_buses(grid, places, is_voltage)
    on_shunt = ~is_voltage & ~pick(grid.elements.injects, places.element, True)
    is_injection = ~is_voltage & ~on_shunt & (places.branch < 0)
    obstacles = _obstacles(grid, places, quantity, std_dev, is_injection)
    usable = ~np.any(list(obstacles.values()), axis=0)

    scale = _units(grid, places, quantity, is_injection)
    leader = np.where(usable, np.arange(len(table)), -1)  # the first row of each row's reading
    spare = np.zeros(len(table), bool)
    for power in np.flatnonzero(type_column("adds_up")):
        rows = np.flatnonzero(usable & is_injection & (quantity == power))
        first, share, spare[rows] = whole_injections(
            grid, places.take(rows), std_dev[rows], np.isnan(value[rows])
        )
        leader[rows] = pick(rows, first)
        scale[rows] *= share
    obstacles["blank, and another meter on its element has a value"] = spare
    obstacles[Reason.PARTIAL.value] = usable & (leader < 0)

    leads = leader == np.arange(len(table))
    reading = pick(np.cumsum(leads) - 1, leader)
    node = places.node[leads]
    branch = np.select([is_injection, is_voltage], [ALL_BRANCHES, NO_BRANCH], places.branch)
    branch[on_shunt] = NO_BRANCH
    # A ward's meter already counts the ward's own impedance.
    own_shunt = pick(grid.elements.shunt, places.element, 0j)
    counted = np.flatnonzero((reading >= 0) & is_injection & (own_shunt != 0))
    counted = counted[
        np.unique(reading[counted] * len(grid.elements) + places.element[counted], True)[1]
    ]
    shunt = np.select(
        [is_injection[leads], on_shunt[leads]], [grid.nodes.shunt[node], own_shunt[leads]]
    )
    shunt -= sums(reading[counted], own_shunt[counted], len(node))

    metered = places.node[is_injection & (places.element < 0)]
    measured = Readings(quantity[leads], node, branch[leads], shunt, np.zeros(len(node), bool))
    zero = zero_readings(grid, zero_nodes(grid, zero_injections, metered))
    readings = Readings.joined([measured, zero])
    met = {reason: mask for reason, mask in obstacles.items() if mask.any()}
    resolved = Rows(
        number=np.arange(len(table)),
        name=texts(table["name"], f"{source}, name"),
        measurement_type=type_column("name")[quantity],
        element_type=kinds[1][kinds[0]],
        element=element_indices(grid, places) if grid.has_text_ids else ids,
        side=sides[side_codes],
        value=value,
        std_dev=std_dev,
        bus=places.bus,
        reading=reading,
        scale=np.where(reading >= 0, scale, 0.0),
        reason=np.select(list(met.values()), list(met), "") if met else np.full(len(table), ""),
        element_label=ids,
        bus_label=_bus_labels(grid, places),
    )
    return Meters(resolved, readings)


def _quantities(types: Words, refuse: Refuse) -> np.ndarray:
    """What each row measures. A row of an unknown type is passed to `refuse`."""
    codes, words = types
    known = {
        name: quantity
        for quantity, meter_type in METER_TYPES.items()
        for name in (meter_type.name, *meter_type.synonyms)
    }
    quantities = np.array([known.get(word, -1) for word in words.tolist()], int)[codes]
    names = [meter_type.name for meter_type in METER_TYPES.values()]
    refuse(
        np.flatnonzero(quantities < 0),
        lambda row: unknown("measurement_type", str(words[codes[row]]), names),
    )
    return quantities


def _bus_labels(grid: Grid, places: Places) -> np.ndarray:
    """What the user calls the bus at which each row stands."""
    if not grid.buses.has_text_ids:
        return places.bus
    # In an area's part, the far bus of a tie is known only to the branch.
    index = np.append(grid.buses.index, grid.branches.bus)
    labels = np.append(grid.buses.ids, grid.branches.bus_label)
    return labels[positions(index, places.bus)]


def _check_std_dev(std_dev: np.ndarray, value: np.ndarray, refuse: Refuse) -> None:
    refuse(
        np.flatnonzero(np.isnan(std_dev) & ~np.isnan(value)),
        lambda row: "std_dev must be positive, not blank",
    )
    refuse(
        np.flatnonzero(std_dev <= 0), lambda row: f"std_dev must be positive, not {std_dev[row]:g}"
    )
    refuse(
        np.flatnonzero((std_dev < 1e-100) | (std_dev > 1e100)),
        lambda row: f"std_dev {std_dev[row]:g} is outside 1e-100 to 1e100",
    )


def _obstacles(
    grid: Grid, places: Places, quantity: np.ndarray, std_dev: np.ndarray, is_injection: np.ndarray
) -> dict[str, np.ndarray]:
    """The rows that can never be used, by reason. The first that applies is reported."""
    is_current = quantity // 2 == CURRENT
    on_branch = (places.branch >= 0) & (quantity // 2 != VOLTAGE)
    # Currents cannot be added from their magnitudes, so the element must be alone at its node.
    at_node = sums(grid.buses.node, injectors(grid), len(grid.nodes) + 1)[places.node]
    others = at_node - np.where(places.element >= 0, 1, pick(injectors(grid), places.bus_row))
    ends = np.bincount(grid.branches.node.ravel() + 1, minlength=len(grid.nodes) + 1)[1:]
    is_open_end = grid.nodes.auxiliary & (ends == 1)
    return {
        "its element is out of service": ~pick(grid.elements.in_service, places.element, True),
        "its branch is out of service or not energized": on_branch & (places.node < 0),
        "its bus is out of service or not energized": places.node < 0,
        "both ends of its branch are on one busbar": on_branch
        & pick(grid.branches.node[:, 0] == grid.branches.node[:, 1], places.branch, False),
        "blank, with no std_dev": np.isnan(std_dev),
        "no current flows at an open end": is_current & pick(is_open_end, places.node, False),
        "kA need a base voltage, and its bus has none": (type_column("kv_exponent") != 0)[quantity]
        & ~(pick(grid.nodes.base_kv, places.node, 0.0) > 0),
        "only part of its bus's current": is_current & is_injection & (others > 0),
        "the angle of a current drawn from a bus is not modelled": is_current
        & type_column("is_angle")[quantity]
        & is_injection
        & (pick(grid.elements.sign, places.element, 1) > 0),
    }


def _units(
    grid: Grid, places: Places, quantity: np.ndarray, is_injection: np.ndarray
) -> np.ndarray:
    """What turns each row's value into per unit or radians, flowing out of its node."""
    by_type = type_column("factor") / grid.base_mva ** -type_column("mva_exponent")
    scale = by_type[quantity]
    kv_exponent = type_column("kv_exponent")[quantity]
    by_level = np.flatnonzero(kv_exponent)
    base_kv = pick(grid.nodes.base_kv, places.node[by_level], 0.0)
    # A row with no base voltage is never used: see `_obstacles`.
    scale[by_level] *= np.where(base_kv > 0, base_kv, np.nan) ** kv_exponent[by_level]
    drawn = is_injection & type_column("adds_up")[quantity]
    scale[drawn] *= -pick(grid.elements.sign, places.element[drawn], 1)
    return scale
