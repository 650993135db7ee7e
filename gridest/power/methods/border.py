"""The estimate as a problem on the border alone, and the loop of the methods that iterate on it.

Each area has its own copy of its border nodes, and its interior follows that copy. A copy is a
real vector, with the ln V and θ of each node in turn.
"""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from gridest.power.equations.objective import Objective
from gridest.power.equations.vectors import stepped
from gridest.power.methods import steps
from gridest.power.methods.method import Goal, Method, Solution
from gridest.power.methods.newton import Sweeps, inspect
from gridest.power.problems import Trouble, problem
from gridest.power.team.condensed import dense_border
from gridest.power.team.solver import LOG_VOLTAGE_BOUNDS, Solver
from gridest.power.team.sweep import always, never

log = logging.getLogger(__name__)

_WINDOW = 50  # steps between the passes that tell all areas how far any has moved
_PATIENCE = 4  # windows, or closing checks, that may pass without progress
_WILD = 1.0  # rad or pu in one window: no iteration that converges keeps this up
_GROWTH = 1e3  # of a window's moves over the smallest so far, which counts as divergence
_CALM = 1e-6  # smaller moves are no sign of divergence, however they grow


class Quadratic(NamedTuple):
    """Half an area's cost near `centre`, with the best interior for each copy of its border."""

    centre: np.ndarray
    value: float
    slope: np.ndarray
    matrix: np.ndarray

    def gradient(self, copy: np.ndarray) -> np.ndarray:
        return self.slope + self.matrix @ (copy - self.centre)

    def loss(self, copy: np.ndarray) -> float:
        return self.value + (self.slope + self.gradient(copy)) @ (copy - self.centre) / 2


class Border:
    """This rank's areas, condensed at the solver's state. Lists have an entry for each."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.team = solver, solver.team
        for system in solver.systems:
            system.condense(refactor=True)
        self._matrices = [dense_border(system) for system in solver.systems]
        self.linearise()

    def linearise(self) -> None:
        """Take the gradients at the solver's state. The old matrices give the same fixed point."""
        self.quadratics: list[Quadratic] = []
        self._states = self.solver.states
        for system, matrix in zip(self.solver.systems, self._matrices, strict=True):
            cost, _ = system.evaluate()
            decrement, _ = system.factor.forward(system.right_side, system.step)
            centre = system.state[system.border].view(float)
            slope = -system.right_side[0, system.border].view(float)
            self.quadratics.append(Quadratic(centre, (cost - decrement) / 2, slope, matrix))

    def states(
        self, copies: Sequence[np.ndarray], bounds: tuple[float, float] = LOG_VOLTAGE_BOUNDS
    ) -> list[np.ndarray]:
        """Each area's whole state for these copies, with ln V within the bounds."""
        states = []
        for system, state, copy in zip(self.solver.systems, self._states, copies, strict=True):
            step = system.step.copy()
            step[0, system.border] = copy.view(complex) - state[system.border]
            system.factor.backward(step[0])
            states.append(stepped(state, step, *bounds))
        return states


class Pace:
    """How far the areas move, window after window."""

    def __init__(self) -> None:
        self._last = self._least = math.inf
        self._since_least = 0
        self.remaining_error = math.inf

    def add(self, moved: float) -> None:
        rate = moved / self._last if 0 < self._last < math.inf else 1.0
        self.remaining_error = steps.remaining_error(moved, max(rate, steps.SLOW_RATE))
        self._since_least = 0 if moved < self._least / 2 else self._since_least + 1
        self._last = moved
        if not self._since_least:
            self._least = moved

    @property
    def diverges(self) -> bool:
        """Moves grow without end, or in the AC model swing for ever between its bounds."""
        has_grown = self._last > max(_GROWTH * self._least, _CALM)
        swings = self._last > max(_WILD, self._least) and self._since_least >= _PATIENCE
        return has_grown or swings or not self._last < 1e6


class BorderMethod(Method):
    """Takes many cheap steps on the border. A subclass writes `copies`."""

    round_limit = 50_000

    @abstractmethod
    def copies(self, border: Border) -> Iterator[Sequence[np.ndarray]]:
        """The areas' copies after each step, for ever. `border.quadratics` change in between."""

    def refine(
        self, solver: Solver, objective: Objective, states: Sequence[np.ndarray], goal: Goal
    ) -> Solution:
        """Iterate until the areas are at rest, and one sweep confirms that they have arrived."""
        if not solver.team.shares_border:  # there is nothing to agree on
            return Sweeps().refine(solver, objective, states, goal)
        weighting = objective.weighting
        solver.pose(weighting.equations, objective.targets(), states)
        # A constraint's weight magnifies the error of an old matrix. So with constraints each
        # linearisation is solved to its end, and the iteration then begins again.
        is_frozen = weighting.is_stiff and not solver.team.model.is_linear
        # A zero injection shows the error times an admittance.
        tol = goal.tol / 100 if weighting.is_stiff else goal.tol
        border = Border(solver)
        copies, pace = self.copies(border), Pace()
        nearest, setbacks = math.inf, 0
        for window in count(1):
            pace.add(_run_window(border, copies, goal, is_frozen))
            if pace.diverges:
                solver.jump(states)
                return Solution(objective, states, problem(Trouble.DIVERGED), iterations=window)
            if pace.remaining_error > tol:
                continue

            check = inspect(solver, always if goal.wants_variances else never)
            left = _distance_left(solver, check.step_sizes)
            if left <= 2 * goal.tol and steps.leaves_residuals_alone(check.totals, left):
                failure = problem(Trouble.SINGULAR) if check.totals.lost_pivots else None
                break
            setbacks = 0 if left < 0.999 * nearest else setbacks + 1
            nearest = min(nearest, left)
            if setbacks == _PATIENCE:
                failure = problem(Trouble.SHORT_OF_ESTIMATE, goal.ledger.rounds, left)
                break
            if is_frozen:
                border = Border(solver)
                copies, pace = self.copies(border), Pace()
            else:
                border.linearise()
        cost, worst = check.totals.cost, check.totals.worst
        return Solution(objective, solver.states, failure, cost, worst, window, check.variances)


def _run_window(
    border: Border, copies: Iterator[Sequence[np.ndarray]], goal: Goal, is_frozen: bool
) -> float:
    """Take some steps. Return the longest way that any area went, which all areas learn."""
    solver, relay = border.solver, border.team.relay
    moved = np.zeros((len(solver.states), 1))
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(_WINDOW):
            states = border.states(next(copies))
            for index, (new, old) in enumerate(zip(states, solver.states, strict=True)):
                moved[index] += abs((new - old).view(float)).max()
            solver.jump(states)
            if not is_frozen:
                border.linearise()
            goal.ledger.record(states, goal.is_traced)
    furthest = float(relay.largest(list(np.nan_to_num(moved, nan=math.inf)))[0])
    log.info("after %d rounds: moved %.2g", goal.ledger.rounds, furthest)
    return furthest


def _distance_left(solver: Solver, step_sizes: Sequence[float]) -> float:
    """The Gauss-Newton step, or the widest gap between two copies of a node if that is more.

    The step alone would not do: where a biased method rests, the gradients add up to zero too.
    """
    team = solver.team
    nodes = np.unique(np.concatenate(team.borders))
    items = []
    for agent, system, size in zip(team.relay.agents, solver.systems, step_sizes, strict=True):
        copy = system.state[system.border].view(float).reshape(-1, 2)
        extremes = np.full((2, len(nodes), 2), -math.inf)
        extremes[:, nodes.searchsorted(team.borders[agent])] = copy, -copy
        items.append(np.append(size, extremes))
    largest = team.relay.largest(items)
    return float(max(largest[0], largest[1:].reshape(2, -1).sum(axis=0).max()))
