"""Each frame is first estimated and diagnosed from the area's own meters alone."""

import math
from dataclasses import replace

import numpy as np

from gridest.live.joint.border import Border
from gridest.power.diagnosis.corrections import Corrected, correct
from gridest.power.diagnosis.diagnose import Diagnosis, removed_keys
from gridest.power.diagnosis.doubts import APART
from gridest.power.equations.objective import Weighting
from gridest.power.equations.scan import Scan
from gridest.power.equations.system import Variances
from gridest.power.results.outcome import Outcome
from gridest.power.runtime.pipeline import Pipeline, Wishes
from gridest.power.settings import Settings

_SETTINGS = Settings(method="sweep", tol=1e-7)  # looser, what is left over sets off alarms
_RARITY = 1e-6  # of false alarms, against a single scan's: there are millions of frames in a day
_BETWEEN_LOOKS = 10.0  # seconds for which an error that lasts is not examined again
_FADING = 0.97  # for each frame
VARIANCES_LAST = 1.0  # seconds; they hardly depend on the state


class Fits:
    """A pipeline that finds the variances only now and then."""

    def __init__(self, border: Border) -> None:
        self._pipeline = Pipeline(border.lone_team(), [border.tables], _SETTINGS)
        self._kept: tuple[Weighting, Variances] | None = None
        self._found_at = -math.inf

    def estimate(self, scan: Scan, now: float) -> Outcome:
        (outcome,) = self._pipeline.estimate([scan], Wishes(warm=True, rarity=_RARITY))[1]
        diagnosis = outcome.diagnosis
        solution, weighting = diagnosis.solution, diagnosis.solution.objective.weighting
        if solution.failure:
            return outcome
        is_old = now > self._found_at + VARIANCES_LAST
        if self._kept is None or self._kept[0] is not weighting or is_old:
            variances = solution.variances or self._pipeline.variances(solution)
            self._kept, self._found_at = (weighting, variances[0]), now
        solution = solution._replace(variances=[self._kept[1]])
        diagnosis = diagnosis._replace(solution=solution)
        return replace(outcome, diagnosis=diagnosis, shows_variances=True)


class Alone:
    """An error that was found is taken out of later frames, which then cost no more than others."""

    def __init__(self, border: Border) -> None:
        self._border, self._as_given = border, Fits(border)
        self._errors: tuple[Diagnosis, Fits] | None = None
        self._examined_at = -math.inf
        self._cost = self._freedom = 0.0  # fading sums over the last frames

    def estimate(self, scan: Scan, now: float) -> Outcome:
        """Its noise scale rests on many frames, as one area's frame says little about it."""
        outcome = self._diagnosed(scan, now)
        if not outcome.diagnosis.is_usable:
            return outcome
        diagnosis = outcome.diagnosis
        self._cost = _FADING * self._cost + diagnosis.solution.cost
        self._freedom = _FADING * self._freedom + diagnosis.freedom
        solution = diagnosis.solution._replace(cost=self._cost)
        diagnosis = diagnosis._replace(solution=solution, freedom=round(self._freedom))
        return replace(outcome, diagnosis=diagnosis)

    def _diagnosed(self, scan: Scan, now: float) -> Outcome:
        if self._errors and now < self._examined_at + _BETWEEN_LOOKS:
            known, fits = self._errors
            corrected = correct(scan, known.corrections)
            outcome = fits.estimate(corrected.scan, now)
            if outcome.diagnosis.is_usable and not outcome.diagnosis.corrections:
                outcome = _with_errors(outcome, scan, known, corrected)
                if not _has_recovered(outcome, corrected):
                    return outcome
        outcome = self._as_given.estimate(scan, now)
        self._errors, self._examined_at = None, now
        if outcome.diagnosis.is_usable and outcome.diagnosis.corrections:
            self._errors = outcome.diagnosis, Fits(self._border)
        return outcome


def _with_errors(outcome: Outcome, scan: Scan, known: Diagnosis, corrected: Corrected) -> Outcome:
    solution = outcome.diagnosis.solution
    if not all(each.hypothesis.removes_meters for each in known.corrections):
        solution = solution._replace(variances=known.solution.variances)  # with the parameters'
    diagnosis = outcome.diagnosis._replace(solution=solution).with_errors_of(known, [corrected])
    return replace(outcome, scan=scan, diagnosis=diagnosis)


def _has_recovered(outcome: Outcome, corrected: Corrected) -> bool:
    """Whether all readings of one of the errors are back where the others expect them."""
    if not corrected.removed.any():
        return False
    area = corrected.scan.area
    is_seen = area.sees_only(outcome.observability.coverage[0].is_observable)
    is_off = (abs(outcome.judged()[0]) > APART) & ~outcome.scan.missing | ~is_seen
    return any(
        not is_off[area.channels_of_keys(np.array(removed_keys([each])))].any()
        for each in outcome.diagnosis.corrections
        if each.hypothesis.removes_meters
    )
