"""Where the linear model may misjudge the explanations of a misfit, each is fitted."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gridest.power.diagnosis.explanations import Explanation, disagreement, explanation_of
from gridest.power.diagnosis.hypotheses import Cause, Correction
from gridest.power.diagnosis.picking import DISTORTING
from gridest.power.diagnosis.residuals import Residuals
from gridest.power.diagnosis.selection import Candidate, Pick
from gridest.power.diagnosis.trials import Bench, Trial
from gridest.power.methods.method import AS_LIKELY

_WILD = 100.0**2  # an error with this gain may mislead the linear model altogether
_BLIND = 1e5  # a looseness at which the meters no longer determine some of the state
_CONTENDERS = 5  # wrong parameters that are fitted for one misfit
_CONTENDERS_OF_A_KIND = 3  # besides, of each kind of status and of bad meters
_METER_CONTESTS = 3  # in one scan, among explanations that are all bad meters


class Winner(NamedTuple):
    """The trial whose last correction fits best, and what else fits about as well."""

    trial: Trial
    explanation: Explanation


class Referee:
    """Decides which of one scan's misfits get a contest."""

    def __init__(self) -> None:
        self._meter_contests = 0

    def calls_contest(self, pick: Pick) -> bool:
        best = pick.best.hypothesis
        if any(each.hypothesis.is_discrete for each in (pick.best, *pick.contenders)):
            return True
        if best.cause is not Cause.METER and any(
            each.looseness > _BLIND and each.hypothesis.removes_meters for each in pick.rivals
        ):
            return True  # only a fit shows what would be left unobservable
        if pick.best.gain < DISTORTING or not pick.contenders:
            return False
        if not best.removes_meters:
            return True
        if not pick.rivals and pick.is_lone and pick.best.gain < _WILD:
            return False
        self._meter_contests += 1
        return self._meter_contests <= _METER_CONTESTS


def settle(
    bench: Bench, base: Trial, pick: Pick, linear: Explanation, residuals: Residuals
) -> Winner | None:
    """The contest of the best few explanations of one misfit."""
    entrants = _entrants(pick)
    winner = contest(bench, base, entrants, residuals)
    if winner is None:
        return None
    # If the fits bore the linear model out, so it is for the rivals that were not fitted.
    tried, fitted = {each.hypothesis for each in entrants}, winner.explanation
    untried = [rival for rival in linear.rivals if rival.hypothesis not in tried]
    if not (untried and fitted.rivals):
        return winner
    doubts = [list(fitted.doubts), list(linear.doubts)]
    return Winner(winner.trial, explanation_of([*fitted.rivals, *untried], doubts))


def contest(
    bench: Bench,
    base: Trial,
    entrants: Sequence[Candidate],
    residuals: Residuals,
    handicap: float = 0.0,
) -> Winner | None:
    """The entrant that fits best, unless doing nothing does, `handicap` included."""
    scored = []
    for entrant in entrants:
        is_cold = entrant.hypothesis.cause is Cause.MISTAKE
        trial = bench.fit([*base.corrections, _tempered(entrant.correction)], base, is_cold)
        if not trial.solution.failure:
            price = bench.price + entrant.hypothesis.penalty + trial.corrections[-1].implausibility
            scored.append((trial.solution.cost / residuals.scale**2 + price, trial))
    least = min((score for score, _ in scored), default=math.inf)
    as_given = math.inf if base.solution.failure else base.solution.cost / residuals.scale**2
    if least >= as_given + handicap:
        return None

    best = next(trial for score, trial in scored if score <= least + 1e-2)
    nested = {each.hypothesis for each in entrants if each.extends(best.corrections[-1].hypothesis)}
    rivals = [trial for score, trial in scored if score < least + AS_LIKELY and trial is not best]
    rivals = [trial for trial in rivals if trial.corrections[-1].hypothesis not in nested]
    doubts = [disagreement(bench.team, best, rival, residuals) for rival in rivals]
    return Winner(best, explanation_of([rival.corrections[-1] for rival in rivals], doubts))


def _entrants(pick: Pick) -> list[Candidate]:
    """Each kind of explanation gets its chance."""
    entrants = [pick.best]
    kinds: Counter[Cause | None] = Counter()  # None for all wrong parameters
    for contender in pick.contenders:
        kind = None if contender.hypothesis.is_continuous else contender.hypothesis.cause
        kinds[kind] += 1
        if kinds[kind] <= (_CONTENDERS if kind is None else _CONTENDERS_OF_A_KIND):
            entrants.append(contender)
    return entrants


def _tempered(correction: Correction) -> Correction:
    """A large linear estimate is no start for a fit."""
    if correction.implausibility <= 1:
        return correction
    share = correction.implausibility**-0.5
    return correction._replace(values=tuple(share * value for value in correction.values))
