"""Fit a scan as if some suspected errors were true, estimating their parameters with the state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gridest.power.diagnosis import noise
from gridest.power.diagnosis.corrections import Corrected, correct, parameter_values
from gridest.power.diagnosis.hypotheses import USUAL_SIZE, Correction
from gridest.power.diagnosis.sensitivity import Sensitivity
from gridest.power.equations.objective import Objective
from gridest.power.equations.scan import Scan
from gridest.power.methods.fit import Fitter
from gridest.power.methods.method import Solution
from gridest.power.observability.analysis import Observability, observe
from gridest.power.team.team import Team

_MOST_ROUNDS = 12  # of fitting the state and then moving the parameters
_SETTLED = 1e-3  # what a further move of the parameters would take off the objective
_WEAK_PRIOR = 10  # usual sizes: it keeps a parameter finite that the meters hardly show


class Trial(NamedTuple):
    """Some corrections, and the best fit under them."""

    corrections: Sequence[Correction]
    areas: Sequence[Corrected]
    observability: Observability
    objective: Objective  # with zero injections at their full weight
    solution: Solution

    @property
    def scans(self) -> list[Scan]:
        return [corrected.scan for corrected in self.areas]

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the fit."""
        counts = self.observability.counts
        return int(counts.readings - counts.unknowns) - len(parameter_values(self.corrections))


@dataclass(frozen=True)
class Bench:
    """One scan, and the means to fit it in different ways."""

    scans: Sequence[Scan]
    observability: Observability
    fitter: Fitter
    inflation: np.ndarray | None = None  # of each type of meter's variance

    @property
    def team(self) -> Team:
        return self.fitter.solver.team

    @property
    def limit(self) -> float:
        """The normalized residual above which a reading is bad."""
        return noise.threshold(self.observability.counts.readings)

    @property
    def price(self) -> float:
        """What any error must take off the objective to be believed."""
        return self.limit**2

    def pose(self, corrections: Sequence[Correction], known: Observability) -> Trial:
        """The trial before any fit."""
        areas = [correct(scan, corrections) for scan in self.scans]
        scans = [corrected.scan for corrected in areas]
        observability = observe(self.team, scans, known)
        weighting = replace(
            observability.weighting,
            scans=scans,
            coefficients=[scan.coefficients(self.team.model) for scan in scans],
            inflation=self.inflation,
        )
        objective = observability.objective(scans)._replace(weighting=weighting)
        return Trial(corrections, areas, observability, objective, Solution(objective, ()))

    def fit(
        self, corrections: Sequence[Correction], near: Trial | None, is_cold: bool = False
    ) -> Trial:
        """With zero injections as good meters: a constraint's residual is lost in rounding."""
        known = near.observability if near else self.observability
        previous = None if is_cold or near is None or near.solution.failure else near.solution
        for _ in range(_MOST_ROUNDS):
            trial = self.pose(corrections, known)
            if previous and not trial.observability.can_start_from(known):
                previous = None
            solution = self.fitter.fit(trial.objective.softened(), previous)
            if solution.failure and previous:
                solution = self.fitter.fit(trial.objective.softened())
            trial = trial._replace(solution=solution)
            if solution.failure or not parameter_values(corrections):
                break
            corrections, decrement = self._improved(trial)
            if decrement < _SETTLED:
                break
            known, previous = trial.observability, solution
        return trial

    def _improved(self, trial: Trial) -> tuple[list[Correction], float]:
        """One Gauss-Newton step of the parameters, with the state following."""
        self.fitter.linearise(trial.solution)
        parameters, values = zip(*parameter_values(trial.corrections), strict=True)
        sensitivity = Sensitivity(self.fitter.solver, trial.areas, parameters)
        usual = np.array([USUAL_SIZE[parameter.freedom] for parameter in parameters])
        gradient = sensitivity.gradient - np.array(values) / (_WEAK_PRIOR * usual) ** 2
        covariance = parameter_covariance(sensitivity, usual)
        step = covariance @ gradient
        decrement = float(step @ gradient)
        step /= max(1, (abs(step) / usual).max())  # further out, the linear model is no guide
        moved = with_values(trial.corrections, values + step, np.sqrt(abs(covariance.diagonal())))
        return moved, decrement if math.isfinite(decrement) else 0.0


def parameter_covariance(sensitivity: Sensitivity, usual: np.ndarray) -> np.ndarray:
    """Of the sensitivity's parameters, whose `usual` sizes are given."""
    ridge = (_WEAK_PRIOR * usual) ** -2.0 + 1e-12 * sensitivity.weight
    return np.linalg.inv(sensitivity.information + np.diag(ridge))


def with_values(
    corrections: Sequence[Correction], values: np.ndarray, std_devs: np.ndarray
) -> list[Correction]:
    """The corrections, with these for their extra unknowns, in the order of `parameter_values`."""
    updated, start = [], 0
    for correction in corrections:
        if correction.hypothesis.is_continuous:
            own = slice(start, start + len(correction.values))
            start = own.stop
            numbers = tuple(values[own].tolist()), tuple(std_devs[own].tolist())
            correction = Correction(correction.hypothesis, *numbers)
        updated.append(correction)
    return updated
