"""Node injections: which meters add up to a whole one, and which are exactly zero."""

from collections.abc import Iterable

import numpy as np

from gridest.core.errors import InputError, unknown
from gridest.power.inputs.locate import Places
from gridest.power.model.arrays import find_ids, flags, pick, positions, sums
from gridest.power.model.grid import Grid
from gridest.power.model.meter_types import VOLTAGE, Quantity
from gridest.power.model.meters import ALL_BRANCHES, Meters, Readings


def injectors(grid: Grid) -> np.ndarray:
    """For each bus, how many elements in service make up its injection."""
    elements = grid.elements
    at = positions(grid.buses.index, elements.bus[elements.in_service & elements.injects])
    return np.bincount(at[at >= 0], minlength=len(grid.buses))


def contributing(grid: Grid) -> np.ndarray:
    """Which buses may inject: those with an element, and all of a node that has none.

    A net may leave out its loads, so an empty bus is not taken for a zero injection. An empty
    busbar section beside one that does have elements is.
    """
    occupied = injectors(grid) > 0
    return occupied | ~_any_bus(grid, occupied)[grid.buses.node]


def empty_sections(grid: Grid, meters: Meters) -> np.ndarray:
    """The buses that are taken to inject nothing, and have no meter that could say otherwise."""
    rows = meters.rows
    is_voltage = pick(meters.readings.quantity // 2 == VOLTAGE, rows.reading, True)
    is_metered = np.isin(grid.buses.index, rows.bus[(rows.element_type == "bus") & ~is_voltage])
    return ~contributing(grid) & ~is_metered


def whole_injections(
    grid: Grid, places: Places, std_dev: np.ndarray, blank: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group meters of one quantity, on buses and injecting elements, into whole node injections.

    Returns for each row the first row of its sum (-1 if it is in none), its share among the
    duplicates on its element, and whether it is a blank duplicate that is left out.
    """
    count, buses = len(places), len(grid.buses)
    on_bus = places.element < 0
    needed, present = contributing(grid), injectors(grid)
    metered = flags(places.bus_row[on_bus], buses)
    _, first = np.unique(places.element[~on_bus], return_index=True)
    itemized = np.bincount(places.bus_row[~on_bus][first], minlength=buses) == present
    itemized &= present > 0

    def whole(covered: np.ndarray) -> np.ndarray:
        return ~_any_bus(grid, needed & ~covered)[places.node]

    # Bus meters and element meters each give a reading if they can, and else one together.
    by_bus, by_element = whole(metered), whole(itemized)
    mixed = ~by_bus & ~by_element & whole(metered | itemized)
    used = np.where(on_bus, by_bus | mixed, by_element | mixed & ~metered[places.bus_row])
    group = 2 * places.node + (~on_bus & by_element)

    term = np.where(on_bus, places.bus_row, buses + places.element)
    terms = buses + len(grid.elements)
    _, first = np.unique(term[used], return_index=True)
    summed = used & (np.bincount(group[used][first], minlength=2 * len(grid.nodes))[group] > 1)
    # One blank row would switch off the whole sum, though its twin has a value.
    spare = summed & blank & flags(term[~blank], terms)[term]
    summed &= ~spare
    weight = np.where(summed, std_dev**-2.0, 0)
    share = np.ones(count)
    share[summed] = weight[summed] / sums(term, weight, terms)[term[summed]]
    leader = np.where(used & ~spare, np.arange(count), -1)
    leader[summed] = np.flatnonzero(summed)[positions(group[summed], group[summed])]
    return leader, share, spare


def empty_nodes(grid: Grid) -> np.ndarray:
    """Which nodes have buses, but neither an injecting element in service nor a slack."""
    occupied = injectors(grid) > 0
    empty = (_any_bus(grid, ~occupied) & ~_any_bus(grid, occupied))[:-1]
    return empty & np.isnan(grid.nodes.slack_angle)


def zero_nodes(grid: Grid, choice: str | Iterable[int | str], metered: np.ndarray) -> np.ndarray:
    """The nodes whose injection is exactly zero. `metered` are those with a meter on theirs."""
    # A meter shows that something is connected, though the net does not list it.
    is_unmetered = ~flags(metered[metered >= 0], len(grid.nodes))
    zero, buses = grid.nodes.auxiliary | _open_bays(grid) & is_unmetered, grid.buses
    occupied = injectors(grid) > 0
    if isinstance(choice, str) and buses.has_text_ids and choice not in ("auxiliary", "empty"):
        choice = [bus.strip() for bus in choice.split(",")]
    if isinstance(choice, str):
        if choice not in ("auxiliary", "empty"):
            raise unknown("zero_injections", choice, ("auxiliary", "empty"))
        if choice == "empty":
            zero = zero | empty_nodes(grid) & is_unmetered
        return np.flatnonzero(zero)
    numbers = np.array(list(choice) if isinstance(choice, Iterable) else choice)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iufU":
        raise InputError("zero_injections must be 'auxiliary', 'empty' or a list of buses")
    if numbers.dtype.kind == "U" and not buses.has_text_ids:  # as from a command line
        numbers = np.array([text.lstrip("0") or text[:1] for text in numbers.tolist()])
    rows = find_ids(buses.ids, numbers)
    if (rows < 0).any():
        raise InputError(f"zero_injections: {grid.name} has no bus {numbers[rows < 0][0]}")
    listed = flags(rows, len(buses))
    chosen = _any_bus(grid, listed)[:-1]
    left_out = occupied & ~listed & pick(chosen, buses.node, False)
    if left_out.any():
        row = left_out.argmax()
        other = buses.ids[listed & (buses.node == buses.node[row])][0]
        raise InputError(
            f"zero_injections: bus {other} is coupled to bus {buses.ids[row]}, which has a load "
            "or a generator: list both or neither"
        )
    return np.flatnonzero(zero | chosen)


def zero_readings(grid: Grid, nodes: np.ndarray) -> Readings:
    """The P and Q of these nodes' injections, which are exactly zero."""
    node = np.repeat(nodes, 2)
    return Readings(
        quantity=np.tile([Quantity.P, Quantity.Q], len(nodes)),
        node=node,
        branch=np.full(len(node), ALL_BRANCHES),
        shunt=grid.nodes.shunt[node],
        exact=np.ones(len(node), bool),
    )


def _open_bays(grid: Grid) -> np.ndarray:
    """The empty nodes at open switches of a node-breaker model, which lists all that it feeds."""
    couplers = grid.couplers
    if couplers.closed.all() or "busbar_section" not in grid.elements.kind:
        return np.zeros(len(grid.nodes), bool)
    is_beside = np.isin(grid.buses.index, couplers.bus[~couplers.closed])
    return _any_bus(grid, is_beside)[:-1] & empty_nodes(grid)


def _any_bus(grid: Grid, mask: np.ndarray) -> np.ndarray:
    """For each node, whether `mask` holds for any of its buses. Dead buses share a last entry."""
    return flags(grid.buses.node[mask], len(grid.nodes) + 1)
