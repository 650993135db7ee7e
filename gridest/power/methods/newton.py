"""Gauss-Newton by sweeps: the method `sweep`, and with one area `central`."""

import math
from typing import NamedTuple

from gridest.power.kernel.system import System
from gridest.power.methods.sweep import Totals
from gridest.power.team import Team


class Fit(NamedTuple):
    """How a method ended."""

    failure: str  # empty if it converged
    cost: float
    worst: float  # the largest squared weighted residual
    iterations: int


def iterations(team: Team) -> int:
    """The most that a fit may take. Huber's reweighting converges slowly."""
    return 60 if team.systems[0].cap == math.inf else 400


def remaining_error(step: float, rate: float) -> float:
    """The error left after a step of this size, if steps keep shrinking by `rate`."""
    rate = min(max(rate, 0.02), 0.95)  # a fast first drop promises little
    return step * rate / (1 - rate)


def start(team: Team) -> list[System]:
    """Begin an AC estimate from one linear solve on the measurements. Return its systems."""
    assert team.census is not None
    refactor = not team.sweep.alone or team.areas[0].start is None
    systems = [area.starting_problem(team.census.typical_weight) for area in team.areas]
    sizes = team.sweep.solve(systems, refactor)[1]
    for area, system, size in zip(team.areas, systems, sizes, strict=True):
        area.system.step[:] = system.step
        area.system.advance(size)
        system.state = system.state + system.step[0]
    team.record()
    return systems


def inspect(team: Team, variances: bool = True) -> tuple[Totals, list[float]]:
    """One fresh sweep whose step is not taken."""
    team.drift = 0.0
    return team.sweep.solve(team.systems, True, lambda _: variances)


def gauss_newton(team: Team) -> Fit:
    """Iterate from the current state, keeping the factors while they serve."""
    assert team.census is not None
    tol, linear = team.settings.tol, team.settings.model == "dc"
    robust = team.systems[0].cap < math.inf
    # Heavy zero-injection rows magnify the error of an old factor.
    reach = 1e-6 if team.census.exact else 2e-2
    previous: Totals | None = None
    retreats = 0

    def progress(totals: Totals) -> tuple[float, float]:
        """The size of this step and its rate. Only the previous step is known everywhere."""
        if previous is None:
            return (totals.seen if team.sweep.alone else math.inf), 1.0
        rate = math.sqrt(abs(totals.decrement / (previous.decrement + 1e-300)))
        return (totals.seen if team.sweep.alone else max(totals.seen, totals.moved * rate)), rate

    def settles(totals: Totals) -> bool:
        return remaining_error(*progress(totals)) <= tol

    for iteration in range(1, 1 + iterations(team)):
        refactor = robust or team.drift > reach or (team.spreads and not linear)
        totals, sizes = team.sweep.solve(
            team.systems, refactor, lambda totals: team.spreads and settles(totals)
        )
        if refactor:
            team.drift = 0.0
        if not math.isfinite(totals.cost + totals.decrement):
            return Fit("the iteration diverged", totals.cost, totals.worst, iteration)
        overshot = previous is not None and totals.moved > 1e-4 and totals.cost > previous.cost
        if overshot and retreats < 5:
            for system in team.systems:
                system.retreat()
            team.drift, retreats = math.inf, retreats + 1
            continue
        (size, rate), settled = progress(totals), settles(totals)
        for area, own_size in zip(team.areas, sizes, strict=True):
            area.advance(own_size)
        team.record()
        if settled:
            failure = "the gain matrix is numerically singular" if totals.lost else ""
            return Fit(failure, max(totals.cost - totals.decrement, 0), totals.worst, iteration)
        if not linear:
            slow = previous is not None and not refactor and rate > 0.1
            team.drift += math.inf if slow else size
        previous, retreats = totals, 0
    return Fit(
        f"it was still moving after {iteration} iterations", totals.cost, totals.worst, iteration
    )
