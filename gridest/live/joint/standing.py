"""The area's standing among its neighbours: who takes part, its route, and the tree's sides."""

import math
from collections.abc import Mapping
from dataclasses import replace

from gridest.live.joint import tree
from gridest.live.joint.alone import VARIANCES_LAST
from gridest.live.joint.border import Border
from gridest.live.joint.flight import Flight, Role
from gridest.live.joint.messages import Route
from gridest.live.joint.neighbour import Neighbour
from gridest.power.model.boundary import SlackRank
from gridest.power.results.outcome import Outcome

_BETWEEN_SWEEPS = 0.2  # seconds, however often the area's own weights change


class Standing:
    """A neighbour takes part if its letters have come in time lately, and made sense."""

    def __init__(self, neighbours: Mapping[str, Neighbour], rank: SlackRank, lately: float) -> None:
        self._neighbours, self._rank, self._lately = neighbours, rank, lately
        self.route: Route | None = None
        self._own_route: Route | None = None
        self._active: list[str] = []
        self._links: list[str] = []  # of the tree
        self._own: tuple[Border, tree.Side] | None = None
        self._followed: object = None  # what the route and the equivalents last went by
        self._made_from: object = None
        self._made_at = -math.inf
        self._told: dict[str, list[object]] = {}  # what each equivalent was made of

    def role(self, border: Border, alone: Outcome, has_angles: bool, now: float) -> Role | None:
        """For a new frame. None if the area sees none of its own border."""
        area = border.area
        is_seen = (alone.observability.coverage[0].is_observable & border.has_own_bus)[area.border]
        if not is_seen.any():
            return None
        has_slack = border.slack is not None and bool(is_seen[border.slack])
        place = border.slack if has_slack and border.slack is not None else int(is_seen.argmax())
        bus = str(border.bus_on_border[place])
        rank = [float(not has_slack), *self._rank, -float(border.is_own_bus.sum())]
        self._own_route = Route(rank, bus, [border.name])
        self.follow(border, now)

        assert self.route is not None
        root, is_root = self.route.path[0], len(self.route.path) == 1
        own_words = "slack" if has_slack else f"bus {bus}"
        has_angles |= any(side.has_angles for side in self.sides(self._links))
        return Role(
            root,
            parent=None if is_root else self.route.path[-2],
            reference=place,
            set_angle=float(area.slack_angle[area.border][place]) if has_slack else 0.0,
            pins=is_root and not has_angles,
            own_words=own_words,
            root_words=own_words if is_root else f"bus {self.route.bus} of area {root}",
        )

    def sides(self, among: Mapping[str, object] | list[str]) -> list[tree.Side]:
        """What the tree's links to these neighbours have brought."""
        sides = [self._neighbours[name].side for name in self._links if name in among]
        return [side for side in sides if side]

    def own_side(self, border: Border, flight: Flight) -> tree.Side:
        ends = {end: node for name in flight.used for end, node in border.links[name].ends.items()}
        if flight.role.parent is None:
            ends[tree.REFERENCE] = flight.role.reference
        return tree.Side([border.name], flight.problem.shape.has_angles, ends, flight.curvature)

    def learn(self, border: Border, flight: Flight, now: float) -> None:
        """Renew the area's own matrix from a frame, if it has changed or grown old."""
        source = flight.problem.shape.weighting, flight.role, now // VARIANCES_LAST
        if source != self._made_from and now >= self._made_at + _BETWEEN_SWEEPS:
            side = self.own_side(border, flight)
            self._own, self._made_from, self._made_at = (border, side), source, now

    def follow(self, border: Border, now: float) -> None:
        """Choose the route, and pack the equivalents whose parts have changed."""
        if self._own_route is None:
            return
        told = {
            name: each.route
            for name, each in self._neighbours.items()
            if each.route and name in border.links and self.takes_part(each, now)
        }
        sides = [self._neighbours[name].side for name in told]
        inputs = border, self._own_route, self._own, told, sides
        if inputs == self._followed:  # as in most turns of the service's loop
            return
        self._followed = inputs
        self.route = tree.best_route(self._own_route, told)
        self._active, self._links = list(told), tree.tree_links(self.route, told)
        self._told = {name: parts for name, parts in self._told.items() if name in self._links}
        if self._own and self._own[0] is border:
            for name in self._links:
                self._pack(name, *self._own)

    def takes_part(self, neighbour: Neighbour, now: float) -> bool:
        return neighbour.is_up(now) and now < neighbour.took_part_at + self._lately

    def _pack(self, name: str, border: Border, own: tree.Side) -> None:
        assert self.route is not None
        others = self.sides([link for link in self._links if link != name])
        is_root = len(self.route.path) == 1
        parts = [own, *others, self._active, is_root]
        if self._told.get(name) == parts:
            return
        self._told[name] = parts
        ends = {end: at for link in self._active for end, at in border.links[link].ends.items()}
        if is_root and tree.REFERENCE in own.ends:
            ends[tree.REFERENCE] = own.ends[tree.REFERENCE]
        self._neighbours[name].our_side.pack(tree.equivalent(replace(own, ends=ends), others))
