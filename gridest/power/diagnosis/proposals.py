"""Which errors are worth testing: those near the largest normalized residuals.

The choice rests on scores that all areas share, so it does not depend on where the borders lie.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridest.power.diagnosis.corrections import area_keys, charging
from gridest.power.diagnosis.hypotheses import Cause, Freedom, Hypothesis, Parameter
from gridest.power.equations.scan import CLEAR_OF_NOISE, Scan
from gridest.power.model.grid import Grid
from gridest.power.model.meter_types import VOLTAGE
from gridest.power.team.team import Team

SUSPECTS = 256  # channels in one pass
_NODES = 20  # at which every kind of error is tried
_ENDS = 120  # of branches at those nodes: the work grows with the square of their number
_HOPS, _FADING = 3, 0.7  # a wrong switch fits well where it is, and the misfit shows further along
_MOST_ENDS = 12  # at a busbar whose splits are tried: there are 2 to the power of this
_UNMETERED_STATUS = 4.0  # the rarity of a wrong status that no flow meter confirms
_METERED_STATUS = -2.0
_ALL_DEAD = -4.0  # the rarity of a whole group that reads nothing but zeros
_NO_CHARGING = 1e-6  # pu
_NO_SHIFTER = 2.0  # the further rarity of a shift where the grid has none


class Proposal(NamedTuple):
    """One area's. The counts are of its flow meters in the group, or on the branch."""

    hypothesis: Hypothesis
    zero_flows: int = 0
    live_flows: int = 0


def top_suspects(
    team: Team, sizes: Sequence[np.ndarray], least: float
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and sizes of the team's largest normalized residuals above `least`."""
    lists = []
    for area, size in zip(team.areas, sizes, strict=True):
        above = np.flatnonzero(size > least)
        rows = np.column_stack([area.channels.key[above], size[above]])
        lists.append(_ranked(rows, SUSPECTS + 1))
    key, size = _ranked(team.relay.rows(lists, 2), SUSPECTS + 1).T
    return key.astype(int), size


def meter_hypotheses(keys: np.ndarray) -> list[Hypothesis]:
    return [Hypothesis(Cause.METER, key, (Parameter(Freedom.VALUE, key),)) for key in keys.tolist()]


def mistake_hypotheses(numbers: Sequence[int]) -> list[Hypothesis]:
    return [Hypothesis(Cause.MISTAKE, n, (Parameter(Freedom.MISTAKE, n),)) for n in numbers]


def propose(
    team: Team,
    scans: Sequence[Scan],
    used: Sequence[np.ndarray],
    sizes: Sequence[np.ndarray],
    suspects: np.ndarray,
    scale: float,
) -> list[Hypothesis]:
    """Every error of the model, and every group of meters, near the `suspects`."""
    scores = []
    for area, size in zip(team.areas, sizes, strict=True):
        is_suspect = np.isin(area.channels.key, suspects)
        score = np.zeros(area.size)
        np.maximum.at(score, area.channels.at[is_suspect], size[is_suspect])
        scores.append(score)
    scores = _across_borders(team, scores)
    suspected = [score > 0 for score in scores]
    for _ in range(_HOPS):
        scores = _across_borders(team, [_spread(*each) for each in zip(scans, scores, strict=True)])
    focus = _focus(team, scores)

    proposals = []
    for index, scan in enumerate(scans):
        place = _Place(scan, used[index], scale)
        in_focus = np.isin(scan.area.node_ids, focus)
        own = [*place.on_branches(in_focus, suspected[index])]
        own += place.at_nodes(in_focus & team.answers_for[index])
        proposals.append(own)
    return _merged(team.relay.collect(proposals, Proposal))


def _focus(team: Team, scores: Sequence[np.ndarray]) -> np.ndarray:
    """The nodes with the highest scores."""
    lists = []
    for area, score, mine in zip(team.areas, scores, team.answers_for, strict=True):
        ends = np.bincount(area.branch_ends.ravel(), minlength=area.size)
        rows = np.column_stack([area.node_ids, score, ends])
        lists.append(_ranked(rows[mine & (score > 0)], _NODES))
    node, _, ends = _ranked(team.relay.rows(lists, 3), _NODES).T
    return node[np.cumsum(ends) - ends < _ENDS]


def live_open_branches(team: Team, scans: Sequence[Scan], scale: float) -> list[Hypothesis]:
    """The branches that are out of service, though their own meters show a flow."""
    proposals = []
    for scan in scans:
        place = _Place(scan, scan.present, scale)
        rows = np.flatnonzero(~scan.in_service & (place.live_flows > 0))
        proposals.append([each for row in rows.tolist() for each in place.really_closed(row)])
    return _merged(team.relay.collect(proposals, Proposal))


class _Place:
    """One area's proposals. Nodes are in the order of elimination."""

    def __init__(self, scan: Scan, used: np.ndarray, scale: float) -> None:
        self._scan, self._area, self._used = scan, scan.area, used
        self._grid, self._ends = scan.setup.grid, scan.area.branch_ends
        self._has_magnitudes = scan.area.model.has_magnitudes
        channels = scan.area.channels
        is_flow = (channels.branch >= 0) & ~channels.is_second & channels.modelled & ~scan.missing
        is_live = abs(scan.value) > CLEAR_OF_NOISE * max(scale, 1) * np.sqrt(channels.variance)
        self._is_live, count = is_live, len(scan.in_service)
        self.live_flows = np.bincount(channels.branch[is_flow & is_live], minlength=count)
        self.zero_flows = np.bincount(channels.branch[is_flow & ~is_live], minlength=count)

    def on_branches(self, in_focus: np.ndarray, is_suspected: np.ndarray) -> Iterator[Proposal]:
        """All errors of the branches at the focus, and the taps beside any suspect."""
        branches, in_service = self._grid.branches, self._scan.in_service
        is_usable = (branches.node[:, 0] >= 0) & (branches.node[:, 0] != branches.node[:, 1])
        is_near = is_usable & in_focus[self._ends].any(1)
        is_beside = is_usable & is_suspected[self._ends].any(1)
        is_transformer, half = _is_transformer(self._grid), branches.half
        for row in np.flatnonzero(in_service & is_transformer & (is_near | is_beside)).tolist():
            yield from self._ratios(row, bool(is_near[row]))
        for row in np.flatnonzero(in_service & is_near).tolist():
            if not half[row]:  # a coupler has no impedance, and opens as a whole
                yield from self._impedances(row)
            if half[row] >= 0:
                yield self._really_open(row)
            on_branch = self._used & (self._area.channels.branch == row)
            yield from self._meter_groups(-1 - self._number(row), on_branch)
        for row in np.flatnonzero(~in_service & is_near).tolist():
            yield from self.really_closed(row)

    def at_nodes(self, in_focus: np.ndarray) -> Iterator[Proposal]:
        area, channels = self._area, self._area.channels
        has_angles = np.bincount(channels.at, self._used & channels.is_angle, area.size) > 0
        for key in set(area_keys(area)[in_focus].tolist()) - {-1}:
            yield Proposal(Hypothesis(Cause.SCALE, key, (Parameter(Freedom.SCALE, key),)))
        for at in np.flatnonzero(in_focus).tolist():
            node, number = int(area.node_at[at]), int(area.node_ids[at])
            yield from self._meter_groups(number, self._used & (channels.at == at))
            found = []
            if has_angles[at]:
                found.append(Hypothesis(Cause.CLOCK, number, (Parameter(Freedom.CLOCK, number),)))
            if self._has_magnitudes and self._grid.nodes.shunt[node].imag:
                found.append(
                    Hypothesis(Cause.SHUNT, number, (Parameter(Freedom.SUSCEPTANCE, number),))
                )
            ends = np.flatnonzero(
                (self._grid.branches.node == node) & self._scan.in_service[:, None]
            )
            if self._grid.nodes.auxiliary[node]:
                found += self._closed_end(number, ends)
            else:
                couplers = list(self._open_couplers(node, ends))  # the known ways to split it
                found += couplers or self._split_busbar(number, ends)
            yield from map(Proposal, found)

    def really_closed(self, row: int) -> Iterator[Proposal]:
        branches = self._grid.branches
        near, far = self._area.part.node_ids[branches.node[row]].tolist()
        flow = self._both(Freedom.CONDUCTANCE, Freedom.SUSCEPTANCE, near, nodes=(far,))
        closed = Hypothesis(Cause.CLOSED_BRANCH, self._number(row), flow)
        is_same = (branches.kind == branches.kind[row]) & (branches.index == branches.index[row])
        windings = self._area.part.branch_ids[is_same & ~self._scan.in_service].tolist()
        if len(windings) > 1:
            yield self._with_flows(closed._replace(windings=tuple(windings)), row)
        yield self._with_flows(closed, row)

    def _really_open(self, row: int) -> Proposal:
        flow = self._offset((2 * self._number(row),))
        return self._with_flows(Hypothesis(Cause.OPEN_BRANCH, self._number(row), flow), row)

    def _with_flows(self, hypothesis: Hypothesis, row: int) -> Proposal:
        return Proposal(hypothesis, int(self.zero_flows[row]), int(self.live_flows[row]))

    def _ratios(self, row: int, with_shift: bool) -> Iterator[Proposal]:
        number, tap = self._number(row), self._grid.branches.tap[row]
        end = (2 * number + int(tap[3] == 1),)
        if self._has_magnitudes:
            yield Proposal(Hypothesis(Cause.TAP, number, (Parameter(Freedom.MAGNITUDE, -1, end),)))
        shifts = bool(self._grid.branches.shift[row] or abs(tap[2]) > 0)
        if with_shift or shifts:
            shift = (Parameter(Freedom.ANGLE, -1, end),)
            yield Proposal(
                Hypothesis(Cause.PHASE_SHIFT, number, shift, 0 if shifts else _NO_SHIFTER)
            )

    def _impedances(self, row: int) -> Iterator[Proposal]:
        number = self._number(row)
        choices: list[tuple[Freedom, ...]] = [(Freedom.REACTANCE,)]
        if self._has_magnitudes and self._grid.branches.series[row].real:
            choices += [(Freedom.IMPEDANCE,), (Freedom.RESISTANCE, Freedom.REACTANCE)]
        if self._has_magnitudes and charging(self._grid.branches, row).sum() > _NO_CHARGING:
            choices += [(Freedom.CHARGING,)]
        for freedoms in choices:
            parameters = tuple(Parameter(freedom, number) for freedom in freedoms)
            yield Proposal(Hypothesis(Cause.IMPEDANCE, number, parameters))

    def _meter_groups(self, place: int, members: np.ndarray) -> Iterator[Proposal]:
        channels, at = self._area.channels, np.flatnonzero(members)
        flows = at[(channels.kind[at] != VOLTAGE) & ~channels.exact[at]]
        live = int(self._is_live[flows].sum())
        for cause, own in ((Cause.METER_GROUP, at), (Cause.WHOLE_GROUP, flows)):
            parameters = tuple(Parameter(Freedom.VALUE, key) for key in channels.key[own].tolist())
            yield Proposal(Hypothesis(cause, place, parameters), len(flows) - live, live)

    def _closed_end(self, node_number: int, ends: np.ndarray) -> Iterator[Hypothesis]:
        """An open end has a node of its own, but still knows its bus."""
        buses = self._grid.branches.bus.ravel()[ends].tolist()
        if len(buses) == 1 and buses[0] >= 0:
            flow = self._both(
                Freedom.CONDUCTANCE, Freedom.SUSCEPTANCE, node_number, buses=tuple(buses)
            )
            yield Hypothesis(Cause.CLOSED_END, self._number(ends[0] // 2), flow)

    def _open_couplers(self, node: int, ends: np.ndarray) -> Iterator[Hypothesis]:
        buses, couplers = self._grid.buses, self._grid.couplers
        is_here = np.isin(couplers.bus[:, 0], buses.index[buses.node == node])
        here = np.flatnonzero(is_here & couplers.closed & couplers.joins_buses)
        for row in here.tolist():
            first, second = couplers.bus[row].tolist()
            section = _coupled_to(second, couplers.bus[here[here != row]].tolist())
            moved = ends[np.isin(self._grid.branches.bus.ravel()[ends], section)]
            if first not in section and 0 < len(moved) < len(ends):
                offset = self._offset(self._end_numbers(moved), tuple(section))
                yield Hypothesis(Cause.OPEN_COUPLER, int(couplers.index[row]), offset)

    def _split_busbar(self, node_number: int, ends: np.ndarray) -> Iterator[Hypothesis]:
        """With each end free. `selection` finds the ends that move together."""
        if 1 < len(ends) <= _MOST_ENDS:
            free = [each for end in self._end_numbers(ends) for each in self._offset((end,))]
            yield Hypothesis(Cause.SPLIT_BUSBAR, node_number, tuple(free))

    def _offset(self, ends: tuple[int, ...], buses: tuple[int, ...] = ()) -> tuple[Parameter, ...]:
        return self._both(Freedom.ANGLE, Freedom.MAGNITUDE, -1, ends=ends, buses=buses)

    def _both(
        self, active: Freedom, reactive: Freedom, place: int, **where: tuple[int, ...]
    ) -> tuple[Parameter, ...]:
        freedoms = (active, reactive) if self._has_magnitudes else (active,)
        return tuple(Parameter(freedom, place, **where) for freedom in freedoms)

    def _number(self, row: int) -> int:
        return int(self._area.part.branch_ids[row])

    def _end_numbers(self, ends: np.ndarray) -> tuple[int, ...]:
        return tuple((2 * self._area.part.branch_ids[ends // 2] + ends % 2).tolist())


def _is_transformer(grid: Grid) -> np.ndarray:
    branches = grid.branches
    changes_level = np.not_equal(*grid.nodes.base_kv[branches.node].T)
    return changes_level | (branches.ratio != 1) | np.char.startswith(branches.kind, "trafo")


def _coupled_to(bus: int, couplers: list[list[int]]) -> list[int]:
    section, size = {bus}, 0
    while len(section) > size:
        size = len(section)
        section.update(end for pair in couplers if not section.isdisjoint(pair) for end in pair)
    return sorted(section)


def _merged(proposals: Sequence[Proposal]) -> list[Hypothesis]:
    """Join what two areas know of a tie, and weigh each hypothesis by what the flow meters read."""
    shares: dict[Hypothesis, list[Proposal]] = {}
    for proposal in proposals:
        name = proposal.hypothesis
        shares.setdefault(name._replace(parameters=()) if name.removes_meters else name, []).append(
            proposal
        )

    found = []
    for hypothesis, own in shares.items():
        zero, live = sum(each.zero_flows for each in own), sum(each.live_flows for each in own)
        cause = hypothesis.cause
        if hypothesis.removes_meters:
            members = [member for each in own for member in each.hypothesis.parameters]
            members.sort(key=lambda member: member.place)
            rarity = _ALL_DEAD if cause is Cause.WHOLE_GROUP and not live else 0.0
            if len(members) > 1:
                found.append(Hypothesis(cause, hypothesis.place, tuple(members), rarity))
        elif cause is Cause.CLOSED_BRANCH:
            found.append(hypothesis._replace(rarity=_METERED_STATUS if live else _UNMETERED_STATUS))
        elif cause is not Cause.OPEN_BRANCH:
            found.append(hypothesis)
        elif not live:
            found.append(hypothesis._replace(rarity=_METERED_STATUS if zero else _UNMETERED_STATUS))
    return sorted(found, key=lambda hypothesis: hypothesis.order)


def _ranked(rows: np.ndarray, most: int) -> np.ndarray:
    """Rows of (key, size, …), the largest first. Near equals go by key, not by rounding."""
    return rows[np.lexsort((rows[:, 0], -np.log(rows[:, 1]).round(3)))[:most]]


def _spread(scan: Scan, score: np.ndarray) -> np.ndarray:
    """Let each node's score reach one branch further."""
    ends, spread = scan.area.branch_ends[scan.in_service], score.copy()
    np.maximum.at(spread, ends.ravel(), _FADING * score[ends[:, ::-1]].ravel())
    return spread


def _across_borders(team: Team, scores: list[np.ndarray]) -> list[np.ndarray]:
    """Give each border node the largest score that any of its holders has for it."""
    if not team.shares_border:
        return scores
    lists = []
    for area, score in zip(team.areas, scores, strict=True):
        rows = np.column_stack([area.node_ids, score])[area.border]
        lists.append(rows[rows[:, 1] > 0])
    node, theirs = team.relay.rows(lists, 2).T
    for area, score in zip(team.areas, scores, strict=True):
        is_held = np.isin(node, area.part.border)
        at = area.part.position[np.searchsorted(area.part.node_ids, node[is_held])]
        np.maximum.at(score, at, theirs[is_held])
    return scores
