"""One fit of an objective: the start, the search among solutions, and the method's iterations."""

import logging
from typing import NamedTuple

import numpy as np

from gridest.power.equations.objective import Objective
from gridest.power.methods import rivals
from gridest.power.methods.method import Goal, HandedOver, Method, Solution
from gridest.power.methods.newton import Sweeps, inspect
from gridest.power.methods.start import Starter
from gridest.power.team.solver import Solver
from gridest.power.team.sweep import never

log = logging.getLogger(__name__)
_APPROACH = 1e-3  # rad and pu: how near the softened fit comes
_GUESSED_STD_DEVS = (0.01, 0.3)  # pu, of each magnitude from 1


class Fitter(NamedTuple):
    """How one scan's objectives are fitted."""

    solver: Solver
    starter: Starter
    method: Method
    goal: Goal

    def for_trials(self) -> "Fitter":
        """By sweeps, which are cheapest, with no variances and no trace."""
        return Fitter(self.solver, self.starter, Sweeps(), Goal(self.goal.tol, self.goal.ledger))

    def fit(self, objective: Objective, near: Solution | None = None) -> Solution:
        """From the measurements alone, or from a solution that is known to be near."""
        try:
            return self._fit(objective, near)
        except HandedOver:
            return self._fit(objective, near)

    def _fit(self, objective: Objective, near: Solution | None) -> Solution:
        if near is None:
            return self._fit_cold(objective)
        if guesses := near.objective.weighting.guesses:
            objective = objective.reweighed(guesses=guesses)
        solution = self.method.refine(self.solver, objective, near.states, self.goal)
        return solution if near.rivals is None else solution._replace(rivals=near.rivals)

    def inspected(self, solution: Solution) -> Solution:
        """The solution with its variances. The solver is left with its residuals and factor."""
        solver, objective = self.solver, solution.objective
        if solution.variances and solver.stands_at(objective.weighting.equations, solution.states):
            for system in solver.systems:
                system.evaluate()
            return solution
        solver.pose(objective.weighting.equations, objective.targets(), solution.states)
        return solution._replace(variances=inspect(solver).variances)

    def linearise(self, solution: Solution) -> None:
        """Leave the solver with a fresh factor and residuals at the solution."""
        objective = solution.objective
        self.solver.pose(objective.weighting.equations, objective.targets(), solution.states)
        inspect(self.solver, never)

    def _fit_cold(self, objective: Objective) -> Solution:
        solver, goal, weighting = self.solver, self.goal, objective.weighting
        states = [area.flat_state for area in solver.team.areas]
        self.method.forget()
        if self.method.starts_flat:
            return self.method.refine(solver, objective, states, goal)
        goal.ledger.record(states, goal.is_traced)
        if solver.team.model.is_linear:
            return self.method.refine(solver, objective, states, goal)

        stages = _approach(objective)
        if weighting.is_unpaired:  # the test for several solutions needs the start by sweeps
            states = self.starter.first_states(objective)
            if rivals.is_weakly_metered(self.starter, objective):
                goal.ledger.record(states, goal.is_traced)
                return self._fit_best_solution(objective)
        if weighting.has_few_voltages:  # a start of its own, which holds the magnitudes near 1 pu
            states = self.starter.first_states(stages[0])
        elif not weighting.is_unpaired:
            states = self.method.first_states(self.starter, objective)
        goal.ledger.record(states, goal.is_traced)
        approach = self.method if self.method.survives_faults else Sweeps()
        for stage in stages:
            roughly = Goal(_APPROACH, goal.ledger)
            states = list(approach.refine(solver, stage, states, roughly).states)
        return self.method.refine(solver, objective, states, goal)

    def _fit_best_solution(self, objective: Objective) -> Solution:
        log.info("some powers are weakly metered: searching for rival solutions")
        solver, goal = self.solver, self.goal
        search = rivals.Search(solver, self.starter, objective.softened(), goal.ledger)
        best, gaps = search.run()
        states = [minimum.state for minimum in best]
        solution = self.method.refine(solver, objective, states, goal)
        strays = [np.array([rivals.is_implausible(s).sum()], float) for s in solution.states]
        if solution.failure or solver.team.relay.total(strays)[0]:
            # The guesses stay, and where the fit wandered off to counts as a rival.
            gaps.append(
                [np.nan_to_num(a - b) for a, b in zip(solution.states, states, strict=True)]
            )
            anchored = objective.reweighed(guesses=search.anchors(best))
            solution = self.method.refine(solver, anchored, states, goal)
        return solution._replace(rivals=rivals.furthest(gaps))


def _approach(objective: Objective) -> list[Objective]:
    """Easier problems that lead from the start to the objective's own minimum."""
    weighting, soft = objective.weighting, objective.softened()
    stages = []
    if weighting.has_few_voltages:  # powers alone are also met by voltages far too low
        stages = [soft.reweighed(restraint=std_dev**-2) for std_dev in _GUESSED_STD_DEVS]
    if soft.weighting.heaviest < weighting.heaviest:  # from afar, constraints lead astray
        stages.append(soft)
    return stages
