"""A first fit can fail from a mistake in the whole table, or from a few wild values."""

import math
from collections.abc import Sequence

import numpy as np

from gridest.power.diagnosis import noise, proposals
from gridest.power.diagnosis.hypotheses import Correction, Hypothesis
from gridest.power.diagnosis.picking import DISTORTING, pick_among
from gridest.power.diagnosis.residuals import residuals_of
from gridest.power.diagnosis.trials import Bench, Trial
from gridest.power.team.solver import Solver
from gridest.power.team.sweep import always

_ATTEMPTS = 12


def rescued(
    bench: Bench, failed: Trial, mistakes: Sequence[Hypothesis], least_scale: float
) -> Trial:
    """The trial without whatever kept it from converging, as far as that can be found."""
    best = failed
    for mistake in mistakes:
        trial = bench.fit([*failed.corrections, Correction(mistake, (), ())], failed)
        is_better = best is failed or trial.solution.cost < best.solution.cost
        if not trial.solution.failure and is_better and _is_mostly_noise(bench, trial, least_scale):
            best = trial
    for _ in range(_ATTEMPTS):
        if not (best.solution.failure and (wild := _wild_meters(bench, best))):
            break
        best = bench.fit([*best.corrections, *wild], best)
    return best


def _is_mostly_noise(bench: Bench, trial: Trial, least_scale: float) -> bool:
    """Undoing a mistake that was not made can converge too, but leaves most residuals large."""
    if residuals_of(bench, trial, least_scale).scale >= noise.LARGEST_SCALE:
        return False
    return noise.fits(trial.solution.cost / DISTORTING, trial.freedom)


def _wild_meters(bench: Bench, trial: Trial) -> list[Correction]:
    """The worst meters by the linear model, whose fit no value can keep from converging."""
    solver = _linear_fit(bench, trial)
    variances = solver.solve(True, always).variances
    assert variances is not None
    sizes = []
    for own, system, variance in zip(trial.areas, solver.systems, variances, strict=True):
        size = noise.normalized_residuals(own.scan, system, variance, own.removed)[0]
        sizes.append(np.nan_to_num(abs(size)) * ~own.removed)
    keys, _ = proposals.top_suspects(bench.team, sizes, math.sqrt(DISTORTING))
    if not len(keys):
        return []
    picks = pick_among(proposals.meter_hypotheses(keys), trial, solver, 1.0, bench.price).picks
    return [pick.best.correction for pick in picks if pick.best.gain > picks[0].best.gain / 4]


def _linear_fit(bench: Bench, trial: Trial) -> Solver:
    """A solver that stands at the best fit of the linear model."""
    fitter = bench.fitter
    if bench.team.model.is_linear:
        fitter.linearise(trial.solution)
        return fitter.solver
    fitter.starter.first_states(trial.objective)
    solver = fitter.starter.solver
    solver.jump([system.state + system.step[0] for system in solver.systems])
    return solver
