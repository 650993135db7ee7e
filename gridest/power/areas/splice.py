"""Turn one loose area into a part: its stubs give way to its neighbours' nodes."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gridest.power.areas.cut import belonging
from gridest.power.areas.loose import LooseArea, TieEnd
from gridest.power.areas.ordering import elimination_orders
from gridest.power.areas.pairing import End, Pairing
from gridest.power.areas.tie_taps import taps_of, with_taps
from gridest.power.inputs.injections import zero_readings
from gridest.power.model.arrays import flags, pick
from gridest.power.model.grid import Branches, Buses, Grid, Nodes
from gridest.power.model.meters import Meters, Readings
from gridest.power.model.parts import Part

_SAME_TIE = 1e-2  # how far two operators' parameters of one tie may differ without a note
_ELECTRICAL = ("admittance", "series", "ratio", "shift", "dc_susceptance", "tap")
_BY_END = ("bus", "side", "node", "rating", "bus_label")
_BEYOND = "it stands at a boundary point, or in a neighbour's area"


class Splice:
    """Until `part` renumbers them, all nodes go by their numbers in the whole grid."""

    def __init__(self, area: LooseArea, number: int, pairing: Pairing) -> None:
        self._area, self.number, self._pairing = area, number, pairing
        self.notes: list[str] = []
        count = len(area.grid.nodes)
        self._is_kept = ~flags(np.array(pairing.dropped[number], int), count)
        self._is_joined = flags(np.array(list(pairing.joined_stubs[number]), int), count)
        numbers = pairing.number(number, 0) + np.cumsum(self._is_kept) - 1
        self._node_id = np.where(self._is_kept, numbers, -1)
        self._pairs = [pair for pair in pairing.pairs if number in (pair[0].area, pair[1].area)]
        owned = [ours.stub for (first, ours), _ in self._pairs if first == number and ours.is_half]
        self._is_midpoint = flags(np.array(owned, int), count)  # between two halves of a tie
        self._own_nodes = self._with_references()

    def tie_end(self, key: str) -> TieEnd:
        return self._area.tie_end(key, self._own_nodes.slack_angle)

    def part(self, ends: Mapping[tuple[int, str], TieEnd]) -> Part:
        """`ends` has what the neighbours told."""
        area, pairing, grid = self._area, self._pairing, self._area.grid
        told = [
            (self._other(pair), ends[self._other(pair).area, pair[0].port.key])
            for pair in self._pairs
        ]
        node_ids, owner, nodes = self._nodes(told)

        def renumbered(ids: np.ndarray) -> np.ndarray:
            return np.where(ids < 0, -1, node_ids.searchsorted(ids))

        node_of = renumbered(self._node_id)
        is_gone = self._is_midpoint | ~self._is_kept
        bus_rows = np.flatnonzero(~pick(is_gone, grid.buses.node, False))
        buses = grid.buses.take(bus_rows)
        branches, branch_ids, reports = self._branches([end for _, end in told])
        order = np.argsort(branch_ids)
        branches = replace(branches, node=renumbered(branches.node)).take(order)
        couplers = grid.couplers.take(np.isin(grid.couplers.bus[:, 0], buses.index))
        elements = grid.elements.take(np.isin(grid.elements.bus, buses.index))
        grid = replace(
            grid,
            name=" + ".join(offer.name for offer in pairing.offers),
            nodes=nodes,
            buses=replace(buses, node=pick(node_of, buses.node)),
            branches=branches,
            elements=elements,
            banks=belonging(grid.banks, elements),
            bank_steps=belonging(grid.bank_steps, elements),
            couplers=replace(
                couplers, index=couplers.index + pairing.before(self.number, "couplers")
            ),
        )
        grid = self._with_tie_taps(grid, branch_ids[order], [end for _, end in told])
        meters = self._meters(grid, node_of, np.argsort(order))
        far_buses, far_bus_ids = self._far_buses(told)
        is_tie = branch_ids >= pairing.first_tie
        is_tie[[area.points[end.key].branch for _, end in told]] = True  # an own half too
        layout = pairing.layout()
        (position,) = elimination_orders(
            [(grid, meters, np.isin(node_ids, layout.borders[self.number]))]
        )
        return Part(
            layout=layout,
            area=self.number,
            grid=grid,
            meters=meters,
            node_ids=node_ids,
            owner=owner,
            position=position,
            bus_ids=pairing.before(self.number, "buses") + bus_rows,
            bus_areas=area.bus_areas[bus_rows],
            far_buses=replace(far_buses, node=renumbered(far_buses.node)),
            far_bus_ids=far_bus_ids,
            branch_ids=branch_ids[order],
            is_tie=is_tie[order],
            reports_branch=reports[order],
        )

    def _other(self, pair: tuple[End, End]) -> End:
        return pair[1] if pair[0].area == self.number else pair[0]

    def _island(self, area: int, piece: int) -> int:
        reference = self._pairing.references[area, piece]
        return -1 if reference is None else self._pairing.number(*reference)

    def _with_references(self) -> Nodes:
        """The area's nodes, with one slack left in each island of the whole grid."""
        nodes, piece = self._area.grid.nodes, self._area.piece
        angle = np.where(self._is_joined, np.nan, nodes.slack_angle)
        island = np.where(np.isin(piece, piece[np.isfinite(angle)]), self._node_id[piece], -1)
        for (area, lowest), reference in self._pairing.references.items():
            if area == self.number:
                is_inside = piece == lowest
                island[is_inside] = self._island(area, lowest)
                if reference != (area, lowest):
                    angle[is_inside] = np.nan
                elif np.isnan(angle[is_inside]).all():
                    angle[lowest] = 0.0
        shunt = np.where(self._is_joined, 0, nodes.shunt)
        auxiliary = nodes.auxiliary | self._is_midpoint
        return replace(nodes, shunt=shunt, auxiliary=auxiliary, island=island, slack_angle=angle)

    def _nodes(self, told: list[tuple[End, TieEnd]]) -> tuple[np.ndarray, np.ndarray, Nodes]:
        """The whole grid's numbers of the part's nodes, their areas, and the nodes."""
        ids = [self._node_id[self._is_kept]]
        owners, tables = [np.full(len(ids[0]), self.number)], [self._own_nodes.take(self._is_kept)]
        for (area, port), end in told:
            node, piece, base_kv, angle = (
                port.near,
                port.near_piece,
                port.near_kv,
                end.reference_angle,
            )
            if port.is_half and area < self.number:
                node, piece, base_kv, angle = port.stub, port.stub, port.stub_kv, math.nan
            ids.append(np.array([self._pairing.number(area, node)]))
            owners.append(np.array([area]))
            row = 0j, base_kv, False, self._island(area, piece), angle
            tables.append(Nodes(*(np.array([value]) for value in row)))
        node_ids, first = np.unique(np.concatenate(ids), return_index=True)
        return node_ids, np.concatenate(owners)[first], Nodes.joined(tables).take(first)

    def _far_buses(self, told: list[tuple[End, TieEnd]]) -> tuple[Buses, np.ndarray]:
        ids, tables = [np.empty(0, int)], [self._area.grid.buses.take(np.empty(0, int))]
        for (area, port), end in told:
            if not (port.is_half and area < self.number):
                node = np.full(len(end.near_buses), self._pairing.number(area, port.near))
                tables.append(replace(end.near_buses, node=node))
                ids.append(self._pairing.before(area, "buses") + end.near_bus_rows)
        bus_ids, first = np.unique(np.concatenate(ids), return_index=True)
        return Buses.joined(tables).take(first), bus_ids

    def _branches(self, ends: list[TieEnd]) -> tuple[Branches, np.ndarray, np.ndarray]:
        """The branches, their numbers in the whole grid, and which of them this area reports."""
        own = self._area.grid.branches
        branches = replace(own.take(np.arange(len(own))), node=pick(self._node_id, own.node))
        ids = self._pairing.before(self.number, "branches") + np.arange(len(own))
        reports = self._area.reports_branch.copy()
        halves: list[Branches] = []
        half_ids = []
        for pair, theirs in zip(self._pairs, ends, strict=True):
            point, is_first = self._area.points[theirs.key], pair[0].area == self.number
            tie_id = self._pairing.tie_number(pair)
            first_node, second_node = self._pairing.tie_nodes(*pair)
            row, outer = point.branch, point.outer_end
            if point.is_half:
                _end_at_midpoint(branches, row, outer, first_node)
            else:
                branches.node[row, outer] = second_node if is_first else first_node
                branches.in_service[row] &= theirs.branch.in_service[0]
                reports[row] = is_first

            if point.is_half and is_first:
                halves.append(self._their_half(pair, theirs, len(halves)))
                half_ids.append(tie_id)
                continue
            ids[row] = tie_id
            if point.is_half:
                _rebase(branches, row, outer, pair)
            elif not is_first:
                self._adopt(branches, row, outer, theirs)
        reports = np.append(reports, np.zeros(len(halves), bool))
        return Branches.joined([branches, *halves]), np.append(ids, half_ids).astype(int), reports

    def _their_half(self, pair: tuple[End, End], theirs: TieEnd, count: int) -> Branches:
        grid, half, outer = self._area.grid, theirs.branch.take(np.array([0])), theirs.outer_end
        midpoint, half.node[0, 1 - outer] = self._pairing.tie_nodes(*pair)
        _end_at_midpoint(half, 0, outer, midpoint)
        _rebase(half, 0, outer, pair)
        # The neighbour's indices mean other things here.
        half.index[0] = grid.branches.index.max() + 1 + count
        half.bus[0, 1 - outer] = max(grid.buses.index.max(), grid.branches.bus.max()) + 1 + count
        if half.has_text_ids:  # else a scan's column for an own branch could move this one too
            return replace(half, label=np.array([f"beyond {theirs.key}"]))
        return replace(half, label=half.index)

    def _with_tie_taps(self, grid: Grid, branch_ids: np.ndarray, ends: list[TieEnd]) -> Grid:
        """Each tie has the tap changers of the model that gave its parameters."""
        for pair, theirs in zip(self._pairs, ends, strict=True):
            is_half, is_first = pair[0].port.is_half, pair[0].area == self.number
            row = int(branch_ids.searchsorted(self._pairing.tie_number(pair)))
            if is_half:
                second = theirs if is_first else self.tie_end(theirs.key)
                grid = with_taps(
                    grid, row, second.taps.rebased(second.outer_end, _base_factor(pair))
                )
            elif not is_first:
                own = taps_of(grid, row).changers.limits
                if len(own) and not np.array_equal(own, theirs.taps.changers.limits):
                    self.notes.append(
                        f"area {self._area.name} has other tap positions for tie {theirs.key} "
                        "than its neighbour, whose numbering is used"
                    )
                grid = with_taps(grid, row, theirs.taps)
        return grid

    def _adopt(self, branches: Branches, row: int, outer: int, theirs: TieEnd) -> None:
        """Take the neighbour's parameters of a whole tie, and its direction."""
        admittance = branches.admittance[row].copy()
        if outer == theirs.outer_end:
            admittance = admittance[::-1, ::-1]
            for name in _BY_END:
                column = getattr(branches, name)
                column[row] = column[row, ::-1].copy()
        for name in _ELECTRICAL:
            getattr(branches, name)[row] = getattr(theirs.branch, name)[0]
        if abs(branches.admittance[row] - admittance).max() > _SAME_TIE * abs(admittance).max():
            self.notes.append(
                f"area {self._area.name} has other parameters for tie {theirs.key} than its "
                "neighbour, whose values are used"
            )

    def _meters(self, grid: Grid, node_of: np.ndarray, branch_of: np.ndarray) -> Meters:
        """Without the readings at joined stubs, and with a zero injection at each midpoint."""
        rows, readings = self._area.meters.rows, self._area.meters.readings
        is_kept = ~self._is_joined[readings.node]
        reading = pick(np.where(is_kept, np.cumsum(is_kept) - 1, -1), rows.reading)
        rows = replace(
            rows,
            number=self._pairing.before(self.number, "rows") + np.arange(len(rows)),
            reading=reading,
            scale=np.where(reading >= 0, rows.scale, 0.0),
            reason=np.where((reading < 0) & (rows.reading >= 0), _BEYOND, rows.reason),
        )
        kept = readings.take(is_kept)
        branch = np.where(kept.branch < 0, kept.branch, pick(branch_of, kept.branch.clip(min=-1)))
        zeros = zero_readings(grid, node_of[self._is_midpoint])
        kept = replace(kept, node=node_of[kept.node], branch=branch)
        return Meters(rows, Readings.joined([kept, zeros]))


def _end_at_midpoint(branches: Branches, row: int, end: int, node: int) -> None:
    branches.node[row, end], branches.bus[row, end] = node, -1
    branches.bus_label[row, end] = "" if branches.bus_label.dtype.kind == "U" else -1


def _base_factor(pair: tuple[End, End]) -> float:
    new_kv, old_kv = (each.port.stub_kv for each in pair)
    return new_kv / old_kv if min(new_kv, old_kv) > 0 else 1.0


def _rebase(branches: Branches, row: int, end: int, pair: tuple[End, End]) -> None:
    """Put the outer end of the second area's half on the first area's base voltage."""
    factor = _base_factor(pair)
    branches.admittance[row, end] *= factor
    branches.admittance[row, :, end] *= factor
    branches.rating[row, end] *= factor
    branches.ratio[row] *= factor if end else 1 / factor
    branches.series[row] *= factor**2 if end else 1
