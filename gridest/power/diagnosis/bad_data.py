"""Detect bad data by a chi-square test, and identify it by normalized residuals.

The suspects' residual covariance comes from one sweep. On that small matrix every area repeats
"remove the largest, update the rest", so one pass clears many errors as if one at a time.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, ndtri

from gridest.power.area import Area
from gridest.power.kernel.system import System
from gridest.power.methods.newton import Fit
from gridest.power.team import Team

ALARM = 1e-2  # the chance that clean data sets off a search
POOR = 1e-5  # the chance that clean data is called a poor fit
CRITICAL = 1e-4  # a meter is critical if less than this share of its error shows in its residual
LARGEST_SHARE = 0.05  # of the readings, that may be removed
_SUSPECTS = 96  # in one pass
_AS_LIKELY = 2 * math.log(100)  # a rival explanation within odds of 100 to 1


class Doubt(NamedTuple):
    """Another meter that would explain the residuals as well. Rows count from 0."""

    row: int
    rival: int
    grave: bool  # the wrong choice would leave the whole error in the estimate


@dataclass
class Removals:
    """What was removed. Every area holds the same record."""

    rows: list[int] = field(default_factory=list)  # the first row of each reading
    doubts: list[Doubt] = field(default_factory=list)


@cache
def threshold(readings: int, chance: float = ALARM) -> float:
    """The normalized residual that any of so many clean readings passes with this chance."""
    return float(-ndtri(chance / 2 / max(readings, 1)))


@cache
def _cost_limit(freedom: int, chance: float) -> float:
    return float(chdtri(max(freedom, 1), chance))


def fails(team: Team, fit: Fit, removed: int, chance: float) -> bool:
    """The chi-square test, and a test for the lone error that a large grid's sum would hide."""
    assert team.census is not None
    readings = team.census.readings - removed
    return (
        fit.cost > _cost_limit(readings - team.census.unknowns, chance)
        or fit.worst > threshold(readings, chance / 10) ** 2
    )


def allowance(team: Team) -> int:
    """How many readings may go."""
    assert team.census is not None
    return max(3, int(LARGEST_SHARE * team.census.readings))


def normalized_residuals(area: Area, system: System) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's normalized residual, and the share of its own error that shows in it.

    For a removed channel this is the residual that it would have if it were put back.
    """
    assert system.variances is not None
    weight, fitted = system.weight.ravel(), system.variances.channel
    if system.cap < math.inf:
        weight = weight * (weight * system.residual.ravel() ** 2 <= system.cap)
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.where(weight > 0, 1 / weight - fitted, area.variance + fitted)
        share = np.where(weight > 0, variance * weight, 1)
        normalized = system.residual.ravel() / np.sqrt(variance)
    judged = (weight > 0) | area.removed | (system.weight.ravel() > 0)
    return np.where(judged & ~area.exact & (share > CRITICAL / 100), normalized, np.nan), share


def revise(
    team: Team, systems: list[System], removals: Removals, pardoned: set[int], depth: float = 0.0
) -> bool:
    """Remove the readings that stand out, or else restore those that no longer do.

    The systems have their variances. Only residuals above `depth` times the largest are removed.
    Return whether anything changed.
    """
    assert team.census is not None
    limit = threshold(team.census.readings)
    lists = []
    for area, system in zip(team.areas, systems, strict=True):
        size = abs(normalized_residuals(area, system)[0])
        suspects = np.flatnonzero((size > limit) & ~area.removed)
        suspects = suspects[np.argsort(-size[suspects])[: _SUSPECTS + 1]]
        listed = np.append(suspects, np.flatnonzero((size <= limit) & area.removed))
        lists.append(np.column_stack([area.first_row[listed], size[listed]]))
    row, size = np.concatenate(team.relay.share(lists)).reshape(-1, 2).T
    ranked = np.lexsort((row, -size))[: np.count_nonzero(size > limit)]

    if len(ranked):
        floor = max(limit, depth * size[ranked[0]], *size[ranked[_SUSPECTS : _SUSPECTS + 1]] * 0.99)
        rows = np.sort(row[ranked[:_SUSPECTS]]).astype(int)
        _explain(rows, *_residual_covariance(team, systems, rows), floor, limit, removals)
    else:
        cleared = set(row.astype(int).tolist()) - pardoned
        if not cleared:
            return False
        pardoned |= cleared  # once only, or two readings could take turns for ever
        removals.rows = [r for r in removals.rows if r not in cleared]
        removals.doubts = [d for d in removals.doubts if d.row not in cleared]
    apply(team, removals)
    return True


def apply(team: Team, removals: Removals) -> None:
    """Weigh the systems without the removed readings."""
    for area in team.areas:
        area.remove(np.isin(area.first_row, removals.rows))
    team.drift = math.inf


def _residual_covariance(
    team: Team, systems: list[System], rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted residuals of the readings that begin at these rows, and their covariance."""
    sides, residuals = [], []
    for area, system in zip(team.areas, systems, strict=True):
        channels = np.flatnonzero(np.isin(area.first_row, rows))
        places = np.searchsorted(rows, area.first_row[channels])
        scale = np.sqrt(system.weight.ravel()[channels])
        sides.append(system.jacobian_rows(channels, scale, places, len(rows)))
        residuals.append(np.bincount(places, system.residual.ravel()[channels] * scale, len(rows)))
    covariance = np.eye(len(rows)) - team.sweep.gram(systems, sides)
    return team.relay.total([residual.astype(float) for residual in residuals]), covariance


def _explain(
    rows: np.ndarray,
    residual: np.ndarray,
    covariance: np.ndarray,
    floor: float,
    limit: float,
    removals: Removals,
) -> None:
    """Remove suspects one by one, each time updating the others as a new estimate would."""

    def scores() -> np.ndarray:
        variance = covariance.diagonal()
        return residual**2 / np.where(variance > CRITICAL / 100, variance, np.inf)

    before, at_least_one = scores(), True
    while before.max() > floor**2 or at_least_one:
        # Of near equals the first row goes, so that rounding does not decide.
        worst = int(np.argmax(before >= before.max() * (1 - 1e-4)))
        column, variance = covariance[worst], covariance.diagonal()
        residual = residual - column * residual[worst] / column[worst]
        covariance = covariance - np.outer(column, column) / column[worst]
        after = scores()
        rivals = (before > min(before[worst] - _AS_LIKELY, 0.998 * before[worst])) & (
            (before > limit**2) & (after < limit**2)
        )
        rivals[worst] = False
        removals.rows.append(int(rows[worst]))
        removals.doubts += [
            Doubt(int(rows[worst]), int(rows[j]), bool(covariance[j, j] < 0.05 * variance[j]))
            for j in np.flatnonzero(rivals)
        ]
        before, at_least_one = after, False
