"""The method `ci`: one innovation and one exchange with neighbours in every round."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

import gridest.algorithms.letters  # noqa: F401  # compile its kernels before any time-out runs
from gridest.algorithms import BeliefPropagation
from gridest.algorithms.lookout import Ending, Lookout
from gridest.core import State, iterate
from gridest.core.relay import OutOfRounds
from gridest.power.equations.objective import Objective
from gridest.power.methods import steps
from gridest.power.methods.area_task import AreaTask
from gridest.power.methods.method import Goal, HandedOver, Method, Solution
from gridest.power.methods.newton import Sweeps, inspect
from gridest.power.methods.start import Starter, states_alone
from gridest.power.problems import Trouble, problem
from gridest.power.team.solver import Solver
from gridest.power.team.sweep import Totals, never
from gridest.power.team.team import Team

log = logging.getLogger(__name__)

RIDGE = 1e-9  # of a typical meter's weight
_RESUMPTIONS = 4
_MOST_AREAS = 128  # for the default to try `ci`: among more, finding it slow takes most of the time


class Stage(NamedTuple):
    """One try at a fit."""

    patience: int  # rounds, on perfect links
    is_damped: bool = False


class Recursion:
    """One team's run of the core's algorithm. It keeps the neighbours' last messages."""

    def __init__(self, solver: Solver) -> None:
        self._solver, self._task = solver, AreaTask(solver)
        self._state: State | None = None
        self._steps = 0

    def forget(self) -> None:
        """The next round starts with no messages."""
        self._state = None

    def begin(self, objective: Objective) -> None:
        """Pose a start from nothing, in which each area has fitted its own meters."""
        self.forget()
        self.pose(objective, states_alone(self._solver, objective))

    def pose(self, objective: Objective, states: Sequence[np.ndarray]) -> None:
        weighting = objective.weighting
        self._solver.pose(weighting.equations, objective.targets(), states)
        self._task.adapt_to(weighting)

    def round(self) -> None:
        """One innovation and one exchange, on the problem that the solver has."""
        self._task.settle(next(self._iterate(None))["models"])

    def run(self, lookout: Lookout, goal: Goal, is_damped: bool) -> tuple[Ending, int]:
        """Rounds until the areas have heard that it is over. Return why, and how many."""
        task, relay, ledger = self._task, self._solver.team.relay, goal.ledger
        is_traced = goal.is_traced and ledger.keeps_trace
        task.is_damped = is_damped and not self._solver.team.model.is_linear
        relay.afford(1)
        for rounds, state in enumerate(self._iterate(lookout), 1):
            ledger.record(task.promise(state["models"]) if is_traced else (), is_traced)
            ending = lookout.ending(state)
            if ending is not None or not relay.can_afford(1):
                task.settle(state["models"])
                if ending is None:
                    raise OutOfRounds
                return ending, rounds
        raise AssertionError("the steps never end")

    def _iterate(self, lookout: Lookout | None) -> Iterator[State]:
        task, network = self._task, self._solver.team.network
        algorithm = BeliefPropagation(RIDGE * task.typical_weight, task.reach, lookout=lookout)
        models = task.posed(is_new=self._state is None)
        resumed = self._state and algorithm.resumed(self._state, models, task, network)
        start = np.zeros((network.size, task.dim))
        start[network.agents] = models
        for state in iterate(task, algorithm, network, start, resumed, self._steps):
            self._state = state
            self._steps += 1
            yield state


class ConsensusInnovations(Method):
    """Asked for by name, it goes on for as long as it makes headway."""

    name = "ci"
    weight_rule = "metropolis"  # it uses none, and these are the quickest to find
    survives_faults = True
    stages: tuple[Stage, ...] = (Stage(1000), Stage(16_000, is_damped=True))

    def __init__(self) -> None:
        self._recursion: Recursion | None = None

    def forget(self) -> None:
        if self._recursion:
            self._recursion.forget()

    def first_states(self, starter: Starter, objective: Objective) -> list[np.ndarray]:
        """An area that cannot observe itself could start towards another solution."""
        if objective.weighting.has_dependent_areas or not starter.team.shares_border:
            return starter.first_states(objective)
        return states_alone(starter.solver, objective)

    def refine(
        self, solver: Solver, objective: Objective, states: Sequence[np.ndarray], goal: Goal
    ) -> Solution:
        if not solver.team.shares_border:  # there is nothing to reach consensus on
            return Sweeps().refine(solver, objective, states, goal)
        self._recursion = self._recursion or Recursion(solver)
        self._recursion.pose(objective, states)
        with np.errstate(all="ignore"):  # the lookout reports a run that blows up
            for stage in self.stages:
                solution = _converge(self._recursion, solver, objective, goal, stage)
                if not solution.failure or solution.failure.trouble is Trouble.DIVERGED:
                    break
        if solution.failure:
            self.forget()
        return solution


class CiThenSweep(ConsensusInnovations):
    """The default. Once it has handed over, later scans of the same stream go by `sweep` too."""

    stages = (Stage(200),)

    def first_states(self, starter: Starter, objective: Objective) -> list[np.ndarray]:
        if self._leaves_to_sweep(starter.team):
            return starter.first_states(objective)
        return super().first_states(starter, objective)

    def refine(
        self, solver: Solver, objective: Objective, states: Sequence[np.ndarray], goal: Goal
    ) -> Solution:
        if self._leaves_to_sweep(solver.team) or not solver.team.shares_border:
            return Sweeps().refine(solver, objective, states, goal)
        solution = super().refine(solver, objective, states, goal)
        if solution.failure:
            is_slow = solution.failure.trouble is not Trouble.DIVERGED
            self.handed_over = problem(Trouble.HANDED_OVER, "was slow" if is_slow else "diverged")
            raise HandedOver
        return solution

    def _leaves_to_sweep(self, team: Team) -> bool:
        if not self.handed_over and team.shares_border and len(team.members) > _MOST_AREAS:
            self.handed_over = problem(Trouble.HANDED_OVER, "would be slow")
        return self.handed_over is not None


def _converge(
    recursion: Recursion, solver: Solver, objective: Objective, goal: Goal, stage: Stage
) -> Solution:
    """The diagnosis needs one sweep at the end. That also checks the areas' own verdict."""
    network = solver.team.network
    patience = stage.patience * (1 + network.channel.lag) / network.availability
    # A zero injection shows the error times an admittance.
    tol = goal.tol / 100 if objective.weighting.is_stiff else goal.tol
    allowed, rounds = max(goal.tol, steps.ROUNDING_FLOOR), 0

    def has_arrived(totals: Totals) -> bool:
        left = totals.step_seen
        return left <= allowed and steps.leaves_residuals_alone(totals, left)

    for _ in range(_RESUMPTIONS):
        ending, spent = recursion.run(Lookout(tol, patience), goal, stage.is_damped)
        rounds += spent
        log.info("%s after %d rounds of consensus+innovations", ending.name.lower(), rounds)
        if ending is Ending.DIVERGED:
            return Solution(objective, solver.states, problem(Trouble.DIVERGED), iterations=rounds)
        check = inspect(solver, has_arrived if goal.wants_variances else never)
        totals, left = check.totals, check.totals.step_seen
        is_close = has_arrived(totals)
        if is_close or ending is Ending.SLOW:
            break
        tol *= goal.tol / left / 2 if left > allowed else 0.01
    failure = None if is_close else problem(Trouble.SHORT_OF_ESTIMATE, goal.ledger.rounds, left)
    return Solution(
        objective, solver.states, failure, totals.cost, totals.worst, rounds, check.variances
    )
