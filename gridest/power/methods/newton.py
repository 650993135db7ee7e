"""Gauss-Newton by sweeps: the method `sweep`, and with one area `central`."""

import logging
import math
from collections.abc import Callable, Sequence

import numpy as np

from gridest.power.equations.objective import Objective
from gridest.power.methods import steps
from gridest.power.methods.method import Goal, Method, Solution
from gridest.power.problems import Trouble, problem
from gridest.power.team.solver import Solver
from gridest.power.team.sweep import Pass, Totals, always, never

log = logging.getLogger(__name__)


class Sweeps(Method):
    """Each step is exactly a centralized one."""

    name = "sweep"
    mixes = False
    goes_by_sweeps = True

    def refine(
        self, solver: Solver, objective: Objective, states: Sequence[np.ndarray], goal: Goal
    ) -> Solution:
        solution = gauss_newton(solver, objective, states, goal)
        if goal.wants_variances and not solution.failure and solution.variances is None:
            return solution._replace(variances=inspect(solver).variances)
        return solution


class Central(Sweeps):
    """The whole grid as one area."""

    name = "central"
    is_centralized = True


def inspect(solver: Solver, wants_variances: Callable[[Totals], bool] = always) -> Pass:
    """One fresh Gauss-Newton sweep whose step is not taken."""
    solver.damp(0.0)
    return solver.solve(True, wants_variances)


def gauss_newton(
    solver: Solver,
    objective: Objective,
    states: Sequence[np.ndarray],
    goal: Goal,
    most_iterations: int | None = None,
) -> Solution:
    """Iterate until the error that remains is within the tolerance."""
    weighting, team = objective.weighting, solver.team
    solver.pose(weighting.equations, objective.targets(), states)
    is_linear, is_alone = team.model.is_linear, team.sweep.is_alone
    has_moving_gain = not is_linear or weighting.cap < math.inf  # Huber's weights change
    is_logged = log.isEnabledFor(logging.INFO)
    halving, damping = steps.Halving(), steps.Damping()
    renewal = steps.Renewal(solver, weighting.is_stiff)
    previous: Totals | None = None

    def is_last(totals: Totals) -> bool:
        """Variances come down with the last step, which saves a sweep."""
        size, rate = steps.size_and_rate(totals, previous, is_alone)
        is_close = steps.remaining_error(size, rate) <= goal.tol
        return is_close and steps.leaves_residuals_alone(totals, size)

    for iteration in range(1, 1 + (most_iterations or steps.most_iterations(solver))):
        offers_variances = goal.wants_variances and not solver.damping
        patch_beyond, renewal.patch_beyond = renewal.patch_beyond, math.inf
        refactor = offers_variances and has_moving_gain
        if patch_beyond == math.inf and solver.drift > renewal.reach:
            refactor = True
        found = solver.solve(refactor, is_last if offers_variances else never, patch_beyond)
        totals = found.totals
        size, rate = steps.size_and_rate(totals, previous, is_alone)
        if is_logged:
            _log_iteration(iteration, totals, solver.damping, refactor)

        if not math.isfinite(totals.cost + totals.decrement):
            failure = problem(Trouble.DIVERGED)
            return Solution(objective, solver.states, failure, totals.cost, totals.worst, iteration)
        if previous and halving.retreated(solver, totals, previous):
            damping.after_retreat(solver)
            continue
        if damping.raised(solver, totals):
            continue

        is_slow = previous is not None and rate > steps.SLOW_RATE
        solver.advance(
            found.step_sizes, math.inf if is_slow and has_moving_gain else size * has_moving_gain
        )
        goal.ledger.record(solver.states, goal.is_traced)
        is_close = steps.remaining_error(size, rate) <= goal.tol
        is_held_back = solver.damping > steps.SETTLED  # heavy damping shortens any step
        if is_close and not is_held_back and steps.leaves_residuals_alone(totals, size):
            cost = max(totals.cost - totals.decrement, 0)
            singular = problem(Trouble.SINGULAR) if totals.lost_pivots else None
            return Solution(
                objective, solver.states, singular, cost, totals.worst, iteration, found.variances
            )

        if not is_linear and renewal.is_due(solver):
            damping.adapt(solver, totals, size, is_slow)
            renewal.plan(totals, previous, size)
        previous, halving.retreats = totals, 0

    failure = problem(Trouble.STILL_MOVING, iteration)
    if totals.lost_pivots:
        failure = problem(Trouble.SINGULAR)
    return Solution(objective, solver.states, failure, totals.cost, totals.worst, iteration)


def _log_iteration(iteration: int, totals: Totals, damping: float, refactor: bool) -> None:
    remarks = ", new factor" if refactor else ""
    if damping:
        remarks += f", damping {damping:.2g}"
    numbers = iteration, totals.cost, totals.step_seen, remarks
    log.info("iteration %d: objective %.8g, step %.2g%s", *numbers)
