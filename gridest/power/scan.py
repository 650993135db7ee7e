"""One scan, from loaded values to a verdict: observability, the fit, bad data and causes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gridest.core.relay import OutOfRounds
from gridest.power.diagnosis import bad_data, observability
from gridest.power.diagnosis.bad_data import ALARM, POOR, Doubt, Removals, fails
from gridest.power.diagnosis.causes import KILOWATTS, Cause, likely_causes, powers_are_impossible
from gridest.power.methods import consensus, newton, textbook
from gridest.power.methods.newton import Fit
from gridest.power.outcome import Outcome
from gridest.power.team import Team

HUBER_THRESHOLD = 2.0  # standard deviations
_PASSES, _RESCUES = 40, 4


class Verdict(NamedTuple):
    """What a team concludes. All its areas hold the same."""

    areas: list[int]
    failure: str  # why it did not converge
    objective: float
    degrees_of_freedom: int
    alarm: bool  # the bad-data test went off
    poor: bool  # and the fit stayed poor
    cause: str
    bad: int  # readings removed or, by Huber's estimator, all but ignored
    removed: Sequence[int]
    doubts: Sequence[Doubt]
    unobservable: int
    references: list[int]
    iterations: int
    rounds: int


class _Treated(NamedTuple):
    fit: Fit
    removals: Removals
    bad: int
    sound: bool


def estimate_scan(team: Team, warm: bool) -> tuple[Verdict, list[Outcome]]:
    """Estimate the scan that the team's areas have loaded."""
    if warm and team.take_scan is not None:
        team.take_scan()
        unjudged = _Treated(Fit("", math.nan, math.nan, 1), Removals(), 0, True)
        return _verdict(team, unjudged, False, ""), _outcomes(team, unjudged)

    warm = _look_again(team) and warm and team.warm
    assert team.census is not None
    if team.census.unobservable and not team.census.unknowns:
        return _unfinished(team, Fit("nothing is observable", math.nan, math.nan, 0))
    team.limit_rounds(team.settings.round_limit)
    try:
        fit = _fit(team, cold=not warm)
        if fit.failure and team.settings.method == "textbook":
            return _unfinished(team, fit)
        if fit.failure and warm:
            fit = _fit(team, cold=True)
        alarm = not fit.failure and fails(team, fit, 0, ALARM)
        treated = _treat(team, fit, alarm, bad_data.allowance(team), _PASSES)
        # A linear model fits any multiple of the right values.
        cause = KILOWATTS if team.settings.model == "dc" and powers_are_impossible(team) else ""
    except OutOfRounds:
        failure = f"it stopped short after {team.rounds} rounds"
        return _unfinished(team, Fit(failure, math.nan, math.nan, 0))

    outcomes, team.warm = _outcomes(team, treated), treated.sound
    if (treated.bad or not treated.sound) and not cause:
        try:
            cause = _find_cause(team, treated)
        except OutOfRounds:
            team.warm, team.areas[0].changed = False, True
        for outcome, moment in zip(outcomes, team.moments(), strict=True):
            outcome.charge(moment)
    if treated.bad:
        team.drift = math.inf  # the next scan starts with every meter again
    if team.settings.method == "online":
        team.take_scan = consensus.online(team) if team.warm else None
    return _verdict(team, treated, alarm, cause), outcomes


def _unfinished(team: Team, fit: Fit) -> tuple[Verdict, list[Outcome]]:
    team.warm, team.drift, treated = False, math.inf, _Treated(fit, Removals(), 0, False)
    return _verdict(team, treated, False, ""), _outcomes(team, treated)


def _look_again(team: Team) -> bool:
    """Analyse observability if any area's meters or branches changed. Does the state still fit?"""
    before = team.census
    if before is not None:
        if team.sweep.alone:
            changed = team.areas[0].changed
        else:
            changed = team.relay.total([np.array([area.changed], float) for area in team.areas])[0]
        if not changed:
            return True
    team.census, team.drift = observability.analyse(team), math.inf
    now = team.census
    return before is not None and before.unknowns == now.unknowns and not now.unobservable


def _fit(team: Team, cold: bool, cap: float = math.inf) -> Fit:
    method = team.method
    for area in team.areas:
        area.aim(cold)
        area.system.cap = cap
    if method == "textbook":
        return textbook.fit(team)
    if cold:
        team.record()
        if team.settings.model == "ac":
            newton.start(team)
            team.drift = math.inf
    return newton.gauss_newton(team) if method in ("central", "sweep") else consensus.fit(team)


def _treat(team: Team, fit: Fit, alarm: bool, allowance: int, passes: int) -> _Treated:
    """Deal with bad data as the settings ask. If that does not mend the fit, keep every meter."""
    removals, treatment, first = Removals(), team.settings.bad_data, fit
    if treatment != "keep" and fit.failure and team.settings.model == "ac":
        fit = _rescue(team, fit, removals)
    if treatment == "huber" and not fit.failure:
        fit, outliers = _fit_huber(team)
        bad = outliers + len(removals.rows)
        sound = not fit.failure and bad <= allowance and not fails(team, fit, bad, POOR)
        return _Treated(fit, removals, bad, sound)
    if treatment == "remove" and (alarm or removals.rows):
        pardoned: set[int] = set()
        for _ in range(passes):
            if fit.failure or len(removals.rows) > allowance:
                break
            if team.systems[0].variances is None:
                newton.inspect(team)
            for system in team.systems:
                system.evaluate()
            if not bad_data.revise(team, team.systems, removals, pardoned):
                break
            fit = _fit(team, cold=False)
    bad = len(removals.rows)
    sound = not fit.failure and bad <= allowance and not fails(team, fit, bad, POOR)
    if bad and not sound:
        bad_data.apply(team, Removals())
        return _Treated(_fit(team, cold=bool(first.failure or fit.failure)), Removals(), 0, False)
    return _Treated(fit, removals, bad, sound)


def _rescue(team: Team, fit: Fit, removals: Removals) -> Fit:
    """A wild value can keep the iteration from converging, but not the linear start."""
    for _ in range(_RESCUES):
        if not fit.failure:
            break
        for area in team.areas:
            area.aim(cold=True)
        systems = newton.start(team)
        team.sweep.solve(systems, True, lambda _: True)
        if not bad_data.revise(team, systems, removals, set(removals.rows), depth=0.1):
            break
        fit = _fit(team, cold=True)
    return fit


def _fit_huber(team: Team) -> tuple[Fit, int]:
    """Huber's estimate, with the cost of the readings that are not outliers, and their number."""
    assert team.census is not None
    fit = _fit(team, cold=False, cap=HUBER_THRESHOLD**2)
    limit, tallies = bad_data.threshold(team.census.readings) ** 2, []
    for system in team.systems:
        costs = system.weight * system.residual**2
        tallies.append(np.array([costs[costs <= limit].sum(), np.count_nonzero(costs > limit)]))
    cost, outliers = team.relay.total(tallies)
    team.drift = math.inf
    return fit._replace(cost=float(cost), worst=0.0), int(outliers)


def _find_cause(team: Team, treated: _Treated) -> str:
    """The first mistake whose undoing gives a sound fit with under half as many meters lost."""
    allowance = (treated.bad - 1) // 2 if treated.sound else bad_data.allowance(team) // 2
    given = Cause("", [a.value for a in team.areas], [a.in_service for a in team.areas])
    causes, census, found = likely_causes(team, treated.sound), team.census, ""
    assert census is not None
    team.experiment()
    for cause in causes:
        _assume(team, cause)
        _look_again(team)
        bad_data.apply(team, Removals())
        fit = _fit(team, cold=True)
        if not fit.failure and _treat(team, fit, fails(team, fit, 0, ALARM), allowance, 2).sound:
            found = cause.text
            break
    if causes:
        _assume(team, given)
        _look_again(team)
        bad_data.apply(team, Removals())
        team.warm = False
    return found


def _assume(team: Team, cause: Cause) -> None:
    for area, value, in_service in zip(team.areas, cause.values, cause.in_service, strict=True):
        area.value = value
        area.switch(in_service)


def _outcomes(team: Team, treated: _Treated) -> list[Outcome]:
    assert team.census is not None
    limit, history = bad_data.threshold(team.census.readings), [*team.trace, team.moments()]
    return [
        Outcome(
            area,
            team.answers_for[index],
            [moments[index] for moments in history],
            treated.removals.doubts,
            limit,
            spreads_later=team.sweep.alone and team.variances and not treated.fit.failure,
        )
        for index, area in enumerate(team.areas)
    ]


def _verdict(team: Team, treated: _Treated, alarm: bool, cause: str) -> Verdict:
    census, fit = team.census, treated.fit
    assert census is not None
    return Verdict(
        areas=team.members,
        failure=fit.failure,
        objective=fit.cost,
        degrees_of_freedom=census.readings - treated.bad - census.unknowns,
        alarm=alarm,
        poor=not treated.sound and not fit.failure,
        cause=cause,
        bad=treated.bad,
        removed=treated.removals.rows,
        doubts=treated.removals.doubts,
        unobservable=census.unobservable,
        references=sorted(census.references.values()),
        iterations=fit.iterations,
        rounds=team.rounds,
    )
