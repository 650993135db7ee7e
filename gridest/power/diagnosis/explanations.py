"""The rivals of an accepted error, and where the state would differ if one of them were true."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridest.power.diagnosis import doubts
from gridest.power.diagnosis.doubts import Doubt
from gridest.power.diagnosis.hypotheses import Correction
from gridest.power.diagnosis.residuals import Residuals
from gridest.power.diagnosis.selection import LinearModel, Pick
from gridest.power.diagnosis.sensitivity import Sensitivity
from gridest.power.diagnosis.trials import Trial
from gridest.power.team.team import Team

_IMPOSSIBLE_MOVE = 1.0  # pu or rad: a rival that needs it is no real state
_RIVALS_AT_ONCE = 32


class Explanation(NamedTuple):
    """What else could have caused one accepted error, and what that would change in each area."""

    rivals: Sequence[Correction]
    doubts: Sequence[Doubt]


def linear_explanations(
    team: Team,
    trial: Trial,
    picks: list[Pick],
    model: LinearModel,
    sensitivity: Sensitivity,
    residuals: Residuals,
) -> list[Explanation]:
    """Each pick's rivals, and how they would move the state."""
    pairs = [
        (at, pick.best, rival)
        for at, pick in enumerate(picks)
        for rival in pick.rivals
        if not rival.hypothesis.is_discrete
    ]
    rivals: list[list[Correction]] = [[] for _ in picks]
    found: list[list[list[Doubt]]] = [[] for _ in picks]
    for first in range(0, len(pairs), _RIVALS_AT_ONCE):
        places, bests, others = zip(*pairs[first : first + _RIVALS_AT_ONCE], strict=True)
        directions = model.directions(others) - model.directions(bests)
        changes = sensitivity.state_changes(directions.toarray())
        gaps = trial.observability.frame.relative(team, changes)
        moves = team.relay.largest([abs(own).max(1) for own in gaps])
        for row in np.flatnonzero(moves < _IMPOSSIBLE_MOVE):
            rivals[places[row]].append(others[row].correction)
            pair = bests[row].correction, others[row].correction
            found[places[row]].append(_doubts(team, pair, [own[row] for own in gaps], residuals))
    return [explanation_of(*each) for each in zip(rivals, found, strict=True)]


def _doubts(
    team: Team, pair: Sequence[Correction], gaps: Sequence[np.ndarray], residuals: Residuals
) -> list[Doubt]:
    hypotheses = [correction.hypothesis for correction in pair]
    return [
        doubts.joined([tolerance.exceeded_by(gap), doubts.changed_by(area, hypotheses)])
        for area, tolerance, gap in zip(team.areas, residuals.tolerances, gaps, strict=True)
    ]


def explanation_of(rivals: list[Correction], found: list[list[Doubt]]) -> Explanation:
    return Explanation(rivals, [doubts.joined(in_area) for in_area in zip(*found, strict=True)])


def disagreement(team: Team, best: Trial, rival: Trial, residuals: Residuals) -> list[Doubt]:
    changes = []
    states = zip(best.solution.states, rival.solution.states, strict=True)
    for index, (own, other) in enumerate(states):
        changes.append((other - own)[None] * best.observability.coverage[index].is_observable)
    gaps = best.observability.frame.relative(team, changes)
    for gap, coverage in zip(gaps, rival.observability.coverage, strict=True):
        gap[0, ~coverage.is_observable] = _IMPOSSIBLE_MOVE
    pair = best.corrections[-1], rival.corrections[-1]
    return _doubts(team, pair, [gap[0] for gap in gaps], residuals)
