"""Cut a case into the parts that its areas hold."""

from dataclasses import replace

import numpy as np

from gridest.power.grid import Grid
from gridest.power.inputs.areas import Areas
from gridest.power.inputs.arrays import components, positions
from gridest.power.kernel.ordering import elimination_order
from gridest.power.meters import Meters
from gridest.power.parts import Layout, Part


def whole(grid: Grid, meters: Meters, areas: Areas | None = None) -> Part:
    """The case as one area. `areas` only label its results."""
    nodes, buses, none = len(grid.nodes), len(grid.buses), np.empty(0, int)
    areas = areas or Areas(np.zeros(nodes, int), np.zeros(buses, int), ["1"])
    return Part(
        layout=Layout(["1"], len(meters.rows), [nodes], [none], none.reshape(0, 2)),
        area=0,
        grid=grid,
        meters=meters,
        node_ids=np.arange(nodes),
        owner=np.zeros(nodes, int),
        position=elimination_order(grid, meters, np.zeros(nodes, bool)),
        bus_ids=np.arange(buses),
        bus_areas=np.array(areas.names)[areas.of_bus],
        far_buses=grid.buses.take(none),
        far_bus_ids=none,
        branch_ids=np.arange(len(grid.branches)),
        is_tie=np.not_equal(*areas.of_node[grid.branches.node].T),
        reports_branch=np.ones(len(grid.branches), bool),
    )


def cut(grid: Grid, meters: Meters, areas: Areas, links: np.ndarray | None = None) -> list[Part]:
    """One part for each area. A meter goes to the area of the node where it stands."""
    count, buses, branches = len(areas.names), grid.buses, grid.branches
    of_bus = np.where(buses.node >= 0, areas.of_node[buses.node], areas.of_bus)

    def area_of(bus: np.ndarray) -> np.ndarray:
        return of_bus[positions(buses.index, bus)]

    ends = np.where(
        branches.node >= 0, areas.of_node[branches.node], area_of(branches.bus.max(1))[:, None]
    )
    is_tie = ends[:, 0] != ends[:, 1]
    layout = Layout(
        names=list(areas.names),
        rows=len(meters.rows),
        sizes=np.bincount(areas.of_node, minlength=count).tolist(),
        borders=[np.unique(branches.node[is_tie & (ends == a).any(1)]) for a in range(count)],
        links=_follow_ties(ends[is_tie], count) if links is None else links,
    )
    of_reading = areas.of_node[meters.readings.node]
    of_row = np.where(
        meters.rows.reading >= 0,
        np.append(of_reading, 0)[meters.rows.reading],
        area_of(meters.rows.bus),
    )
    of_element = area_of(grid.elements.bus)

    def part(area: int) -> Part:
        border = layout.borders[area]
        node_ids = np.union1d(np.flatnonzero(areas.of_node == area), border)
        own = areas.of_node[node_ids] == area
        bus_ids = np.flatnonzero(of_bus == area)
        far_bus_ids = np.flatnonzero(np.isin(buses.node, node_ids[~own]))
        branch_ids = np.flatnonzero((ends == area).any(1))
        reading_ids = np.flatnonzero(of_reading == area)
        nodes, own_branches = grid.nodes.take(node_ids), branches.take(branch_ids)
        own_buses, far_buses = buses.take(bus_ids), buses.take(far_bus_ids)
        rows, readings = meters.rows.take(of_row == area), meters.readings.take(reading_ids)
        own_grid = replace(
            grid,
            nodes=replace(nodes, shunt=nodes.shunt * own, auxiliary=nodes.auxiliary & own),
            buses=replace(own_buses, node=_renumber(own_buses.node, node_ids)),
            branches=replace(own_branches, node=_renumber(own_branches.node, node_ids)),
            elements=grid.elements.take(of_element == area),
        )
        own_meters = Meters(
            replace(rows, reading=_renumber(rows.reading, reading_ids)),
            replace(
                readings,
                node=_renumber(readings.node, node_ids),
                branch=_renumber(readings.branch, branch_ids),
            ),
        )
        return Part(
            layout=layout,
            area=area,
            grid=own_grid,
            meters=own_meters,
            node_ids=node_ids,
            owner=areas.of_node[node_ids],
            position=elimination_order(own_grid, own_meters, np.isin(node_ids, border)),
            bus_ids=bus_ids,
            bus_areas=np.array(areas.names)[areas.of_bus[bus_ids]],
            far_buses=replace(far_buses, node=_renumber(far_buses.node, node_ids)),
            far_bus_ids=far_bus_ids,
            branch_ids=branch_ids,
            is_tie=is_tie[branch_ids],
            reports_branch=ends[branch_ids, 0] == area,
        )

    return [part(area) for area in range(count)]


def _renumber(numbers: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Positions in `kept`. Negative numbers are markers, and stay."""
    return np.where(numbers >= 0, np.searchsorted(kept, numbers), numbers)


def _follow_ties(ties: np.ndarray, count: int) -> np.ndarray:
    """A link for each pair of tied areas, and one to each group that no tie reaches."""
    firsts = np.unique(components(ties, count), return_index=True)[1]
    bridges = np.column_stack([firsts[:-1], firsts[1:]])
    return np.unique(np.sort(np.vstack([ties, bridges]), axis=1), axis=0)
