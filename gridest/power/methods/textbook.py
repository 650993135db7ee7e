"""Consensus+innovations as in the textbook: scalar decaying steps, the whole state in every area.

A grid's gain matrix is too ill-conditioned for a scalar step, so this seldom gets close. It is
here to be compared with.
"""

import math
from collections.abc import Sequence

import numpy as np

from gridest import algorithms
from gridest.core import Task, iterate
from gridest.core.draws import Draws
from gridest.core.errors import InputError
from gridest.power.equations.objective import Objective
from gridest.power.equations.system import System
from gridest.power.methods.method import Goal, Method, Solution
from gridest.power.methods.newton import inspect
from gridest.power.problems import Trouble, problem
from gridest.power.team.solver import LOG_VOLTAGE_BOUNDS, Solver
from gridest.power.team.sweep import never

LARGEST_STATE = 20_000_000  # nodes times areas
_LARGEST_ANGLE = 1e3


class WholeStateTask(Task):
    """Each area's own cost, as a function of every node's state."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.areas = solver, solver.team.areas
        self.dim = 2 * solver.team.grid_size

    def follow(self, models: np.ndarray) -> None:
        copies = zip(self.areas, models.view(complex), strict=True)
        self.solver.jump([model[area.node_ids] for area, model in copies])

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        self.follow(models)
        gradients = np.zeros_like(models)
        for index, system in enumerate(self.solver.systems):
            system.evaluate()
            gradients.view(complex)[index, self.areas[index].node_ids] = -system.right_side[0]
        return gradients


class Textbook(Method):
    """Uses the rounds allowed, then measures the distance left by one sweep."""

    name = "textbook"
    is_diagnosed = False
    starts_flat = True
    round_limit = 2000

    def refine(
        self, solver: Solver, objective: Objective, states: Sequence[np.ndarray], goal: Goal
    ) -> Solution:
        team, relay = solver.team, solver.team.relay
        if team.grid_size * len(team.members) > LARGEST_STATE:
            raise InputError("this grid is too large for the method textbook: use ci or sweep")
        solver.pose(objective.weighting.equations, objective.targets(), states)
        first_step, box, start = _agree_on_start(solver)
        algorithm = algorithms.ConsensusInnovations(
            step=lambda i: first_step / (1 + i / 1000), prox=box
        )

        closing_rounds = 4 * (len(relay.tree.levels) - 1)
        relay.afford(closing_rounds)
        last_round = relay.last_round - closing_rounds
        task = WholeStateTask(solver)
        moves = iterate(task, algorithm, team.network, start)
        while team.network.rounds < last_round:
            task.follow(next(moves)["models"])
            goal.ledger.record(solver.states, goal.is_traced)

        relay.last_round = math.inf
        check = inspect(solver, never)
        left = float(relay.largest([np.array([size]) for size in check.step_sizes])[0])
        failure = None
        if left > 10 * goal.tol:
            failure = problem(Trouble.SHORT_OF_ESTIMATE, goal.ledger.rounds, left)
        return Solution(objective, solver.states, failure, check.totals.cost, check.totals.worst)


def _agree_on_start(solver: Solver) -> tuple[float, algorithms.Box, np.ndarray]:
    """The first step size, the bounds that also hold the references, and a flat start."""
    team, lists = solver.team, []
    for area, system in zip(team.areas, solver.systems, strict=True):
        node, half = np.nonzero(system.equations.held)
        held = np.column_stack([2 * area.node_ids[node] + half, system.state.imag[node] * half])
        lists.append(np.vstack([(-1, _curvature(system)), held]))
    place, value = team.relay.rows(lists, 2).T
    curvature = value[place < 0].max()
    unknown, value = place[place >= 0].astype(int), value[place >= 0]

    low, high = LOG_VOLTAGE_BOUNDS
    lower = np.tile([low, -_LARGEST_ANGLE], team.grid_size)
    upper = np.tile([high, _LARGEST_ANGLE], team.grid_size)
    lower[unknown] = upper[unknown] = value
    slack_angle = next(iter(value[(unknown % 2 == 1) & (value != 0)]), 0.0)
    start = np.tile([0.0, slack_angle], team.grid_size).clip(lower, upper)
    return 0.5 / curvature, algorithms.Box(lower, upper), start


def _curvature(system: System) -> float:
    """Gershgorin's bound on the largest eigenvalue of the area's gain matrix, at a flat state."""
    sites, state = system.sites, system.state
    system.state = np.zeros_like(state)
    system.evaluate(differentiate=True)
    system.state = state
    slope = abs(system.jacobian.view(float).reshape(-1, 2, 2))  # entry, unknown, channel
    reach = np.add.reduceat(slope.sum(1), sites.start[:-1]) * system.equations.weight
    rows = (slope * np.repeat(reach, np.diff(sites.start), axis=0)[:, None]).sum(2)
    return max(np.bincount(sites.node, rows[:, half]).max(initial=1.0) for half in (0, 1))
