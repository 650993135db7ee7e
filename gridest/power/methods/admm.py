"""Multi-area ADMM with a scalar penalty c, after Kekatos and Giannakis (2013).

In each round an area minimises its cost plus c/2 Σᵢ nᵢ (xᵢ - pᵢ)², where nᵢ of its neighbours share
unknown i, and sends each neighbour the nodes that they share. With s the mean of what it hears,

    p ← p + s_new - (x_old + s_old) / 2.
"""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gridest.core.network import Link
from gridest.core.relay import fields
from gridest.power.equations.gain import HELD
from gridest.power.methods.border import Border, BorderMethod, Quadratic
from gridest.power.methods.newton import inspect
from gridest.power.team.sweep import never
from gridest.power.team.team import Team

log = logging.getLogger(__name__)

_PENALTY_SHARE = 0.8  # near the best on the IEEE cases of 14 to 118 buses
_OUTLIER = 100  # times the median curvature: a zero injection must not set the penalty


class Admm(BorderMethod):
    """The baseline of the literature. No matrix leaves an area while it iterates."""

    name = "admm"
    quantizes = False
    weight_rule = "metropolis"  # it uses none, and these are the quickest to find

    def __init__(self, penalty: float | None) -> None:
        self._penalty = penalty

    def copies(self, border: Border) -> Iterator[Sequence[np.ndarray]]:
        team = border.team
        penalty = self._penalty or choose_penalty(border)
        log.info("the penalty is %.3g", penalty)
        held = nodes_held(team)
        shared = {(a, b): np.intersect1d(held[a], held[b]) for a, b in team.network.graph.number}
        shared = {link: nodes for link, nodes in shared.items() if len(nodes)}
        areas = [
            _Area(team, agent, held[agent], shared, quadratic, penalty)
            for agent, quadratic in zip(team.relay.agents, border.quadratics, strict=True)
        ]
        while True:
            team.relay.afford(1)
            outbox: dict[Link, np.ndarray] = {}
            for area, quadratic in zip(areas, border.quadratics, strict=True):
                outbox |= area.minimise(quadratic)
            inbox = team.network.deliver(list(shared), outbox)
            for area in areas:
                area.hear(inbox)
            yield [area.copy for area in areas]


class _Area:
    """One area's x, p and s: on its own border, and on the nodes that it only passes on."""

    def __init__(
        self,
        team: Team,
        agent: int,
        nodes: np.ndarray,
        shared: dict[Link, np.ndarray],
        quadratic: Quadratic,
        penalty: float,
    ) -> None:
        def places(some: np.ndarray, halves: tuple[int, ...]) -> np.ndarray:
            return (2 * nodes.searchsorted(some)[:, None] + halves).ravel()

        sent_halves = (0, 1) if team.model.has_magnitudes else (1,)
        self._agent, self._own = agent, places(team.borders[agent], (0, 1))
        self._sent = {b: places(ids, sent_halves) for (a, b), ids in shared.items() if a == agent}
        self._sharers = np.zeros(2 * len(nodes))
        for where in self._sent.values():
            self._sharers[where] += 1
        self._x = np.zeros(2 * len(nodes))
        self._x[self._own] = quadratic.centre
        self._p, self._middle = self._x.copy(), self._x.copy()  # the middle is (x + s) / 2

        self._stiffness = penalty * self._sharers[self._own]
        # What no neighbour shares is the node of a silent area, and only its own meters fix it.
        floor = np.where(self._stiffness > 0, self._stiffness, 1e-9 * penalty)
        matrix = quadratic.matrix + np.diag(floor)
        scale = np.outer(*[matrix.diagonal() ** -0.5] * 2)  # held unknowns weigh 1e60
        self._inverse = scale * np.linalg.inv(scale * matrix)

    @property
    def copy(self) -> np.ndarray:
        return self._x[self._own]

    def minimise(self, quadratic: Quadratic) -> dict[Link, np.ndarray]:
        """Find the new x, and return the messages."""
        pull = self._stiffness * (self._p[self._own] - quadratic.centre)
        self._x = self._p.copy()
        self._x[self._own] = quadratic.centre + self._inverse @ (pull - quadratic.slope)
        return {(self._agent, other): self._x[where] for other, where in self._sent.items()}

    def hear(self, inbox: dict[Link, np.ndarray]) -> None:
        total = np.zeros_like(self._x)
        for other, where in self._sent.items():
            total[where] += fields(inbox[other, self._agent], len(where))[0]
        mean = np.divide(total, self._sharers, out=self._x.copy(), where=self._sharers > 0)
        self._p = self._p + mean - self._middle
        self._middle = (self._x + mean) / 2


def nodes_held(team: Team) -> list[np.ndarray]:
    """Each area's border, and the nodes that it passes on between areas that are not linked."""
    held = [set(nodes.tolist()) for nodes in team.borders]
    homes: dict[int, int] = {}
    for area, nodes in enumerate(team.borders):
        for node in nodes.tolist():
            owner = int(team.border_owners[node])
            home = homes.setdefault(node, owner if owner >= 0 else area)  # its owner may be silent
            if home != area:
                for carrier in team.network.graph.path(area, home):
                    held[carrier].add(node)
    return [np.array(sorted(nodes), int) for nodes in held]


def choose_penalty(border: Border) -> float:
    """About the geometric mean of the softest curvature and a usual one.

    A larger penalty holds back the move that all areas must make together, and a smaller one is
    slow to bring their copies into line. One step of inverse iteration finds the softest.
    """
    solver, team = border.solver, border.team
    inspect(solver, never)
    sides = []
    for system, is_own in zip(solver.systems, team.answers_for, strict=True):
        sides.append(np.zeros_like(system.step))
        sides[-1][0, system.border] = (1 + 1j) * is_own[system.border]
    moves = team.sweep.solve_many(solver.systems, sides)
    border.linearise()  # the sweep has overwritten the interiors' steps

    owns = [move[side != 0].view(float) for side, move in zip(sides, moves, strict=True)]
    along, squared = team.relay.total([np.array([own.sum(), own @ own]) for own in owns])
    diagonals = team.relay.rows([quadratic.matrix.diagonal() for quadratic in border.quadratics], 1)
    curvatures = diagonals[(diagonals > 0) & (diagonals < HELD / 2)]
    if not (along > 0 and len(curvatures)):  # the border has no unknown, so any penalty will do
        return 1.0
    usual = curvatures.clip(max=_OUTLIER * np.median(curvatures)).mean()
    return _PENALTY_SHARE * math.sqrt(along / squared * usual)
