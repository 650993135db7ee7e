"""Accept the best explanations of the residuals and fit again, until only noise is left."""

import logging
import math
from dataclasses import replace

import numpy as np

from gridest.power.diagnosis import proposals
from gridest.power.diagnosis.contest import Referee, Winner, contest, settle
from gridest.power.diagnosis.explanations import Explanation, linear_explanations
from gridest.power.diagnosis.hypotheses import Correction, Hypothesis
from gridest.power.diagnosis.mistakes import possible_mistakes
from gridest.power.diagnosis.pardon import Review
from gridest.power.diagnosis.picking import DISTORTING, pick_among, undoes
from gridest.power.diagnosis.rescue import rescued
from gridest.power.diagnosis.residuals import Residuals, residuals_of
from gridest.power.diagnosis.selection import Candidate, Pick
from gridest.power.diagnosis.trials import Bench, Trial
from gridest.power.methods.method import AS_LIKELY

log = logging.getLogger(__name__)

_PASSES = 60
_MOST_ERRORS = 0.08  # of the readings; more is no longer a few errors, but a poor fit
_LEFT_BY_CURVATURE = 1 / 30  # of a distorting gain: a smaller misfit may be only what that leaves
_IN_FOCUS = 1 / 2  # of the largest gain: around such a misfit every kind of error was proposed
_MODEST = 15.0  # while larger residuals remain, types of meter are not reweighed
_REWEIGHINGS = 3  # each type's errors show in the others' residuals, so once is not enough


class Search:
    """`trial` is always the best fit so far, and `explanations` go by its hypotheses."""

    def __init__(self, bench: Bench, trial: Trial, least_scale: float) -> None:
        self.bench, self.trial, self._team = bench, trial, bench.team
        self.explanations: dict[Hypothesis, Explanation] = {}
        self.smallest_scale = math.inf  # of the noise, in any pass
        self._least_scale = least_scale
        mistakes = possible_mistakes(self._team, bench.scans, bench.observability.weighting)
        self._mistakes = proposals.mistake_hypotheses(mistakes)
        self._referee = Referee()
        self._rejected: set[Hypothesis] = set()
        # Each only once, or two errors could take turns for ever. What was known beforehand stays.
        self._pardoned = {correction.hypothesis for correction in trial.corrections}

    def run(self) -> Residuals | None:
        """The residuals that are left, or None if no few errors explain the scan."""
        if self.trial.solution.failure:
            self.trial = rescued(self.bench, self.trial, self._mistakes, self._least_scale)
        allowance = max(3, _MOST_ERRORS * self.bench.observability.counts.readings)
        for _ in range(_PASSES):
            if self.trial.solution.failure or len(self.trial.corrections) > allowance:
                return None
            residuals = self._residuals()
            self.smallest_scale = min(self.smallest_scale, residuals.scale)
            if not (
                self._hear_open_branches(residuals)
                or self._explain(residuals)
                or self._pardon(residuals)
            ):
                return residuals
        return None if self.trial.solution.failure else self._residuals()

    def _residuals(self) -> Residuals:
        return residuals_of(self.bench, self.trial, self._least_scale)

    def _hear_open_branches(self, residuals: Residuals) -> bool:
        """Meters on a branch that is out of service leave no residual, so they are asked."""
        if not self.trial.observability.counts.on_dead_branches:
            return False
        handicap = 2 * self.bench.price  # otherwise those meters are bad, and mostly more than one
        for closed in proposals.live_open_branches(self._team, self.trial.scans, residuals.scale):
            if closed in self._rejected or undoes(closed, self.trial):
                continue
            self._rejected.add(closed)
            entrant = Candidate(Correction(closed, (), ()))
            if winner := contest(self.bench, self.trial, [entrant], residuals, handicap):
                self._accept(winner)
                return True
        return False

    def _explain(self, residuals: Residuals) -> bool:
        """Accept the best explanation of each misfit that stands out. Was there any?"""
        bench, trial, scale = self.bench, self.trial, residuals.scale
        nearly = math.sqrt(max(bench.price - AS_LIKELY, 4))  # a rival may lie below the limit
        keys, sizes = proposals.top_suspects(self._team, residuals.sizes, nearly)
        # Held values that have hardly moved would pass for meters that are better than stated.
        may_reweigh = not bench.observability.weighting.is_widened and bench.inflation is None
        if sizes.max(initial=0) < _MODEST and residuals.spread.types_differ and may_reweigh:
            self._reweigh_types(residuals)
            return True
        if not len(keys):
            return False
        used = trial.objective.weighting.used
        hypotheses = proposals.meter_hypotheses(keys) + self._mistakes
        hypotheses += proposals.propose(self._team, trial.scans, used, residuals.sizes, keys, scale)
        picks, model, sensitivity = pick_among(
            hypotheses, trial, bench.fitter.solver, scale, bench.price, self._rejected
        )
        if not picks:
            return False
        picks = _beyond_doubt(picks, sizes)
        explanations = linear_explanations(self._team, trial, picks, model, sensitivity, residuals)
        self._accept_picks(picks, explanations, residuals)
        return True

    def _accept_picks(
        self, picks: list[Pick], explanations: list[Explanation], residuals: Residuals
    ) -> None:
        """The plain ones all in one fit, and then the others one by one."""
        plain, contested = [], []
        for pick, explanation in zip(picks, explanations, strict=True):
            if self._referee.calls_contest(pick):
                contested.append((pick, explanation))
            else:
                plain.append(pick.best.correction)
                self.explanations[pick.best.hypothesis] = explanation
        log.info("%d errors accepted, %d to be settled by fitting", len(plain), len(contested))
        if plain:
            self.trial = self.bench.fit([*self.trial.corrections, *plain], self.trial)
        for pick, explanation in contested:
            if winner := settle(self.bench, self.trial, pick, explanation, residuals):
                self._accept(winner)
            else:
                self._rejected.add(pick.best.hypothesis)

    def _accept(self, winner: Winner) -> None:
        self.trial = winner.trial
        self.explanations[winner.trial.corrections[-1].hypothesis] = winner.explanation

    def _reweigh_types(self, residuals: Residuals) -> None:
        """Some type of meter is clearly better or worse than the others, against its `std_dev`."""
        inflation = np.ones(len(residuals.spread.by_type))
        for _ in range(_REWEIGHINGS):
            inflation = inflation * residuals.spread.by_type**2
            self.bench = replace(self.bench, inflation=inflation)
            self.trial = self.bench.fit(self.trial.corrections, self.trial)
            if self.trial.solution.failure:
                break
            residuals = self._residuals()

    def _pardon(self, residuals: Residuals) -> bool:
        """Take back what no longer stands out, now that the other errors are gone. Was any?"""
        if not self.trial.corrections:
            return False
        review, kept = Review(self.bench, residuals), []
        for correction in self.trial.corrections:
            hypothesis = correction.hypothesis
            remains = correction if hypothesis in self._pardoned else review.still_wrong(correction)
            if remains is correction:
                kept.append(correction)
                continue
            self._pardoned.add(hypothesis)
            if remains is None:
                continue
            if len(remains.values) == 1:
                self._rejected.add(hypothesis)  # the next pass finds the meter, and its rivals
                continue
            kept.append(remains)
            if hypothesis in self.explanations:
                self.explanations[remains.hypothesis] = self.explanations[hypothesis]
        if kept == list(self.trial.corrections):
            return False
        self.trial = self.bench.fit(kept, self.trial)
        return True


def _beyond_doubt(picks: list[Pick], suspect_sizes: np.ndarray) -> list[Pick]:
    """Those that can be accepted along with the largest. The others wait for a later pass."""
    top = picks[0].best.gain
    least = _LEFT_BY_CURVATURE * top if top > DISTORTING else 0.0
    if len(suspect_sizes) > proposals.SUSPECTS:  # a smaller misfit's true cause may not be listed
        least = max(least, min(suspect_sizes[-1] ** 2 + AS_LIKELY, top))
    large = [pick for pick in picks if pick.best.gain >= least]
    return [pick for pick in large if pick.is_lone or pick.best.gain >= _IN_FOCUS * top]
