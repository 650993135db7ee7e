"""Step control for Gauss-Newton: when to stop, to retreat, to damp and to factorize again.

Each policy has a test of its own in tests/power/safeguards.
"""

import math

from gridest.power.team.solver import Solver
from gridest.power.team.sweep import Totals

SETTLED = 1e-3  # from steps this short, one factor of Newton's matrix serves to the end
SLOW_RATE = 0.1  # steps that shrink by less are not converging as Gauss-Newton's should
ROUNDING_FLOOR = 1e-11  # rounding can keep an iteration this far from its limit

_FASTEST_RATE = 0.02  # a fast first drop promises little
_SLOWEST_RATE = 0.95  # so that steps at the rounding level, which do not shrink, can end a fit
_SMALL_DECREMENT = 1.0  # such a step changes no residual by a standard deviation
_ROUNDING = 1e-13  # a shorter step is noise


def most_iterations(solver: Solver) -> int:
    """Huber's reweighting converges slowly."""
    return 100 if solver.systems[0].equations.cap == math.inf else 400


def remaining_error(step: float, rate: float) -> float:
    """The error left after a step of this size, if steps keep shrinking by `rate`."""
    rate = min(max(rate, _FASTEST_RATE), _SLOWEST_RATE)
    return step * rate / (1 - rate)


def leaves_residuals_alone(totals: Totals, step: float) -> bool:
    """A short step can still matter to a precise meter, or across a near-zero impedance."""
    return totals.decrement <= _SMALL_DECREMENT or step < _ROUNDING


def size_and_rate(totals: Totals, previous: Totals | None, is_alone: bool) -> tuple[float, float]:
    """Of the step just found. Among several areas, only the previous one is known exactly."""
    if previous is None:
        return (totals.step_seen if is_alone else math.inf), 1.0
    rate = math.sqrt(abs(totals.decrement / (previous.decrement + 1e-300)))
    size = totals.step_seen if is_alone else max(totals.step_seen, totals.last_step * rate)
    return size, max(rate, size / (totals.last_step + 1e-300))


class Halving:
    """A long step that raised the cost is cut back."""

    _PATIENCE = 4  # retreats, after which the cost may double: zero injections make it spike

    def __init__(self) -> None:
        self.retreats = 0

    def retreated(self, solver: Solver, totals: Totals, previous: Totals) -> bool:
        allowed = previous.cost * (1 + self.retreats // self._PATIENCE)
        if totals.last_step <= SETTLED or totals.cost <= allowed:
            return False
        solver.retreat(min(0.5, 1 / totals.last_step))
        self.retreats += 1
        return True


class Damping:
    """Where Gauss-Newton crawls near the optimum, damped Newton steps take over.

    That happens at a bus behind a reactance so large that meter noise rivals the most that it can
    carry. Elsewhere Gauss-Newton is the safer choice, and variances need its matrix.
    """

    _NEAR_OPTIMUM = 20  # the cost, over what a step takes off it
    _LEAST_CAUTION = 0.1  # with less, the last steps promise more than they keep

    def __init__(self) -> None:
        self._caution = 1.0  # the damping, over the size of the step

    def after_retreat(self, solver: Solver) -> None:
        if solver.damping:
            self._caution *= 2

    def raised(self, solver: Solver, totals: Totals) -> bool:
        """Damp more if Newton's matrix is not positive definite."""
        if not (solver.damping and totals.lost_pivots):
            return False
        self._caution *= 4
        solver.damp(4 * solver.damping)
        return True

    def adapt(self, solver: Solver, totals: Totals, size: float, is_slow: bool) -> None:
        """Before a new factor. The damping vanishes with the steps."""
        crawls = is_slow and totals.decrement < totals.cost / self._NEAR_OPTIMUM
        if solver.damping or crawls:
            solver.damp(self._caution * min(size, 1.0))
            self._caution = max(self._caution / 2, self._LEAST_CAUTION)


class Renewal:
    """An old factor serves until the state has moved too far. Then it is patched or replaced."""

    _REACH = 6e-3
    _STIFF_REACH = 1e-6  # heavy rows magnify an old factor's error
    _SETTLING = 100  # the drop in the decrement at which only a few weak buses still move
    _PATCH_SHARE = 5  # nodes that moved by more than the step over this get new columns

    def __init__(self, solver: Solver, is_stiff: bool) -> None:
        self.reach = self._STIFF_REACH if is_stiff else self._REACH
        self.patch_beyond = math.inf
        self._is_stiff = is_stiff
        self._is_deep = len(solver.team.relay.tree.levels) > 2

    def is_due(self, solver: Solver) -> bool:
        return solver.drift > (min(self.reach, SETTLED) if solver.damping else self.reach)

    def plan(self, totals: Totals, previous: Totals | None, size: float) -> None:
        """Choose a patch where it will do."""
        if previous is None or self._is_stiff:
            return
        if self._is_deep and size <= SETTLED:  # patches slow the last steps, which costs rounds
            return
        if totals.decrement < previous.decrement / self._SETTLING:
            self.patch_beyond = min(size / self._PATCH_SHARE, self.reach)
