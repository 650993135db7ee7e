"""Areas whose couplers a scan has switched.

An area regroups its own buses into nodes, and tells the others a `Change`. From all changes every
rank works out the same `Numbering`, which does not depend on how the grid is divided. Each change
is relative to the case, so nothing depends on the scans before.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridest.power.model.arrays import components, flags, pick, positions
from gridest.power.model.busbars import Regrouped, coupler_points, regroup
from gridest.power.model.controls import Controls, Devices
from gridest.power.model.grid import Grid, Nodes
from gridest.power.model.meters import Meters
from gridest.power.model.parts import Layout, Part

_ENDS = 1 << 40  # a new node's *key* is the number of its first bus, or this plus that of its end


class TieEnd(NamedTuple):
    """An end of a tie that is now on a new node."""

    branch: int
    neighbour: int
    key: int
    slack_angle: float | None


class Change(NamedTuple):
    """What the other areas need to know of one area's switching."""

    couplers: list[int]  # the `index` of those that are not as in the case
    gone: list[int]  # nodes
    added: list[int]  # keys
    tie_ends: list[TieEnd]
    border_buses: list[tuple[int, int]]  # the number and the key of each bus that was on the border
    joined_islands: list[tuple[int, int]]
    refused: list[str]  # why some couplers stay open


class Numbering:
    """The nodes that stay keep their order, and the new ones follow in that of their keys."""

    def __init__(self, layout: Layout, changes: Mapping[int, Change]) -> None:
        self.changes, self._case = changes, layout
        self._gone = np.sort([n for each in changes.values() for n in each.gone]).astype(int)
        self._keys = np.sort([k for each in changes.values() for k in each.added]).astype(int)
        sizes = list(layout.sizes)
        borders = [self.of_old(np.setdiff1d(border, self._gone)) for border in layout.borders]
        for area, change in changes.items():
            sizes[area] += len(change.added) - len(change.gone)
            for end in change.tie_ends:
                for holder in (area, end.neighbour):
                    borders[holder] = np.union1d(borders[holder], self.of_keys([end.key]))
        self.layout = replace(layout, sizes=sizes, borders=borders)

    def of_old(self, nodes: np.ndarray) -> np.ndarray:
        """The new numbers of these nodes, or -1 for one that is gone."""
        return np.where(np.isin(nodes, self._gone), -1, nodes - self._gone.searchsorted(nodes))

    def of_keys(self, keys: Collection[int]) -> np.ndarray:
        first = sum(self._case.sizes) - len(self._gone)
        return first + self._keys.searchsorted(np.array(keys, int))

    def owners(self, of_case: np.ndarray) -> np.ndarray:
        """As `learn_border_owners`, from what that gives for the case."""
        owners = np.append(np.delete(of_case, self._gone), np.full(len(self._keys), -1))
        for area, change in self.changes.items():
            owners[self.of_keys([end.key for end in change.tie_ends])] = area
        return owners

    def islands_without_slack(self) -> np.ndarray:
        """Of the islands that couplers have joined, only the first keeps its slack."""
        pairs = [pair for change in self.changes.values() for pair in change.joined_islands]
        islands, edges = np.unique(np.array(pairs, int), return_inverse=True)
        group = components(edges.reshape(-1, 2), len(islands))
        return np.delete(islands, np.unique(group, return_index=True)[1])


def check_changes(layout: Layout, changes: Mapping[int, Change]) -> None:
    """Raise ValueError unless changes from another rank fit the layout."""
    areas, nodes = range(len(layout.names)), range(sum(layout.sizes))
    for area, change in changes.items():
        if area not in areas or any(end.neighbour not in areas for end in change.tie_ends):
            raise ValueError("it names an area that does not exist")
        if len(set(change.gone)) != len(change.gone) or any(n not in nodes for n in change.gone):
            raise ValueError("it removes a node that does not exist")
        if not {end.key for end in change.tie_ends} <= set(change.added):
            raise ValueError("it moves a tie to a node that does not exist")


def closed_couplers(devices: Devices, controls: Controls) -> np.ndarray:
    """The state of each of a grid's couplers: as in the case, unless a control states it."""
    closed = devices.grid.couplers.closed.copy()
    for control, value in controls.items():
        if (device := devices.find(control)) and device.table == "couplers":
            closed[device.rows] = value
    return closed


class Switched:
    """One area with its couplers in given states."""

    def __init__(self, part: Part, closed: np.ndarray) -> None:
        self._part, couplers = part, part.grid.couplers
        crosses = closed & couplers.joins_buses & (coupler_points(part.grid)[:, 1] < 0)
        self._new = _without_lone_slacks(regroup(part.grid, closed & ~crosses))
        ends = _ENDS + 2 * part.branch_ids[:, None] + (0, 1)
        self._keys = np.append(part.bus_ids, ends)[self._new.first_point]
        refused = [
            f"switch {name} joins area {part.name} to another, so it is taken as open: put both "
            "its buses in one area, or list a meter on it"
            for name in couplers.ids[crosses].tolist()
        ]
        self.change = self._change(refused)

    def _change(self, refused: list[str]) -> Change:
        part, old, new = self._part, self._part.grid, self._new
        key = np.append(np.full(len(new.kept), -1), self._keys)
        end_key, bus_key = pick(key, new.grid.branches.node), pick(key, new.grid.buses.node)
        neighbour = pick(part.owner, old.branches.node[:, ::-1], part.area)
        tie_ends = []
        for row, end in np.argwhere((end_key >= 0) & (neighbour != part.area)):
            angle = new.grid.nodes.slack_angle[new.grid.branches.node[row, end]].item()
            branch, other = int(part.branch_ids[row]), int(neighbour[row, end])
            slack_angle = None if np.isnan(angle) else angle
            tie_ends.append(TieEnd(branch, other, int(end_key[row, end]), slack_angle))
        on_border = (bus_key >= 0) & np.isin(pick(part.node_ids, old.buses.node), part.border)
        return Change(
            old.couplers.index[new.grid.couplers.closed != old.couplers.closed].tolist(),
            np.delete(part.node_ids, new.kept).tolist(),
            self._keys.tolist(),
            tie_ends,
            list(zip(part.bus_ids[on_border].tolist(), bus_key[on_border].tolist(), strict=True)),
            [(first, second) for first, second in new.joined_islands.tolist()],
            refused,
        )

    def part(self, numbering: Numbering) -> Part:
        """The area once it has heard of all changes."""
        from gridest.power.areas.ordering import elimination_orders  # slow, and seldom needed

        part, new = self._part, self._new
        own_ids = np.append(
            numbering.of_old(part.node_ids[new.kept]), numbering.of_keys(self._keys)
        )
        own_owner = np.append(part.owner[new.kept], np.full(len(self._keys), part.area))
        end_ids = pick(own_ids, new.grid.branches.node)
        rows, far_ends, far_ids, far_nodes = self._moved_far_ends(numbering)
        end_ids[rows, far_ends] = far_ids

        ids = np.append(own_ids, far_ids)
        owner = np.append(own_owner, part.owner[part.grid.branches.node[rows, far_ends]])
        node_ids = np.unique(ids[ids >= 0])
        source = positions(ids, node_ids)
        nodes = Nodes.joined([new.grid.nodes, far_nodes]).take(source)
        is_second = np.isin(nodes.island, numbering.islands_without_slack())
        place = positions(node_ids, own_ids)
        grid = replace(
            new.grid,
            nodes=replace(nodes, slack_angle=np.where(is_second, np.nan, nodes.slack_angle)),
            buses=replace(new.grid.buses, node=pick(place, new.grid.buses.node)),
            branches=replace(new.grid.branches, node=positions(node_ids, end_ids)),
        )
        meters = _meters(part, new, grid, place)
        border = np.isin(node_ids, numbering.layout.borders[part.area])
        far_node = positions(node_ids, self._far_bus_nodes(numbering))
        return replace(
            part,
            layout=numbering.layout,
            grid=grid,
            meters=meters,
            node_ids=node_ids,
            owner=owner[source],
            position=elimination_orders([(grid, meters, border)])[0],
            far_buses=replace(part.far_buses, node=far_node).take(far_node >= 0),
            far_bus_ids=part.far_bus_ids[far_node >= 0],
        )

    def _moved_far_ends(
        self, numbering: Numbering
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Nodes]:
        """The ties that a neighbour has moved: their rows, far ends, new numbers and new nodes."""
        part = self._part
        told = [end for change in numbering.changes.values() for end in change.tie_ends]
        told = [end for end in told if end.neighbour == part.area]
        rows = positions(part.branch_ids, np.array([end.branch for end in told], int))
        ends = part.grid.branches.node[rows]
        far_ends = (part.owner[ends[:, 0]] == part.area).astype(int)
        nodes = part.grid.nodes.take(ends[np.arange(len(rows)), far_ends])
        nodes = replace(nodes, slack_angle=np.array([end.slack_angle for end in told], float))
        return rows, far_ends, numbering.of_keys([end.key for end in told]), nodes

    def _far_bus_nodes(self, numbering: Numbering) -> np.ndarray:
        part = self._part
        told = [bus for change in numbering.changes.values() for bus in change.border_buses]
        buses, keys = np.array(told, int).reshape(-1, 2).T
        moved = pick(numbering.of_keys(keys), positions(buses, part.far_bus_ids))
        return np.where(moved >= 0, moved, numbering.of_old(part.node_ids[part.far_buses.node]))


def _without_lone_slacks(new: Regrouped) -> Regrouped:
    """A source that its breaker has cut off is no reference, and its bay may well be dead."""
    grid = new.grid
    is_lone = ~flags(grid.branches.node[grid.branches.in_service], len(grid.nodes))
    is_lone[: len(new.kept)] = False
    nodes = replace(
        grid.nodes,
        slack_angle=np.where(is_lone, np.nan, grid.nodes.slack_angle),
        island=np.where(is_lone, -1, grid.nodes.island),
    )
    return new._replace(grid=replace(grid, nodes=nodes))


def _meters(part: Part, new: Regrouped, grid: Grid, place: np.ndarray) -> Meters:
    """`place` has the node of `grid` for each one of `new`."""
    from gridest.power.inputs.reread import reread  # needs pandas, which most ranks never load

    kept_as = np.full(len(part.node_ids), -1)
    kept_as[new.kept] = place[: len(new.kept)]
    return reread(part.meters, part.grid, grid, kept_as, place[len(new.kept) :])
