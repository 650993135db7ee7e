"""Areas that can reach each other, and so estimate together."""

from collections.abc import Sequence

import numpy as np

from gridest.core.network import Network
from gridest.core.relay import Relay, Tree
from gridest.core.transport import Transport
from gridest.power.equations.area import Area
from gridest.power.model.parts import Layout, Part
from gridest.power.team.fronts import choose_tree
from gridest.power.team.sweep import Sweep


class Team:
    """This rank's areas of one connected group. Agent k of its network is area `members[k]`."""

    def __init__(
        self,
        members: list[int],
        areas: list[Area],
        network: Network,
        owners: np.ndarray,
        delay: float = 0.0,
    ) -> None:
        """`owners` has the area of each border node, by its number, and otherwise -1.

        `delay` is the seconds that a round is expected to take.
        """
        layout = areas[0].part.layout
        self.members = members
        self.areas = areas
        self.network = network
        self.model = areas[0].model
        self.grid_size = sum(layout.sizes)
        self.borders = [layout.borders[area] for area in members]
        agent_of = np.full(len(layout.names) + 1, -1)
        agent_of[members] = range(len(members))
        self.border_owners = agent_of[owners]  # -1 for the nodes of an absent area, too
        self.shares_border = len(members) > 1 and any(map(len, self.borders))
        self.relay = Relay(network, choose_tree(self.borders, network.graph, delay))
        self.sweep = Sweep(self.relay, self.borders)
        self.answers_for = [self._answers_for(area, layout) for area in areas]

    def _answers_for(self, area: Area, layout: Layout) -> np.ndarray:
        """The area's own nodes, and those of absent areas that no earlier member holds."""
        owner = area.part.owner[area.node_at]
        mine = owner == area.part.area
        if len(self.members) < len(layout.names):
            earlier = [layout.borders[other] for other in self.members if other < area.part.area]
            taken = np.isin(area.node_ids, np.concatenate([[], *earlier]))
            mine |= ~np.isin(owner, self.members) & ~taken
        return mine


def learn_border_owners(parts: Sequence[Part], layout: Layout, transport: Transport) -> np.ndarray:
    """Each border node's area, by its number, and otherwise -1. All ranks call this together."""

    def check(claims: dict[int, list[int]], sender: int) -> None:
        for area, nodes in claims.items():
            if not (0 <= area < len(layout.names) and np.isin(nodes, layout.borders[area]).all()):
                raise ValueError("it claims a node that is not on its border")

    own = {}
    for part in parts:
        own_nodes = part.node_ids[part.owner == part.area]
        own[part.area] = np.intersect1d(own_nodes, part.border, assume_unique=True).tolist()
    owners = np.full(sum(layout.sizes), -1)
    for claims in transport.allgather(own, dict[int, list[int]], check):
        for area, nodes in claims.items():
            owners[nodes] = area
    return owners


def links_among(layout: Layout, members: Sequence[int]) -> np.ndarray:
    """The links between these areas, by their places in `members`."""
    place = np.full(len(layout.names), -1)
    place[members] = range(len(members))
    links = place[layout.links]
    return links[(links >= 0).all(1)]


def connected_groups(links: np.ndarray, live: Sequence[int]) -> list[list[int]]:
    """The live areas, grouped by who can reach whom."""
    neighbours: dict[int, dict[int, float]] = {area: {} for area in live}
    for a, b in links.tolist():
        if a in neighbours and b in neighbours:
            neighbours[a][b] = neighbours[b][a] = 1
    groups: list[list[int]] = []
    for area in live:
        if not any(area in group for group in groups):
            groups.append(sorted(Tree.grow(area, neighbours, shallow=True).children))
    return groups
