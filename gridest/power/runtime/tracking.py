"""A team that follows a stream by the method `online`, and examines only the scans it suspects."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gridest.core.errors import listed
from gridest.power.diagnosis.corrections import Corrected, correct
from gridest.power.diagnosis.diagnose import Diagnosis, undiagnosed
from gridest.power.diagnosis.hypotheses import Correction, Hypothesis
from gridest.power.diagnosis.watch import OwnFit, Steps, gross_limit
from gridest.power.equations.objective import Objective
from gridest.power.equations.scan import Scan
from gridest.power.methods.method import Goal, Solution
from gridest.power.methods.online import Rounds, RunningMean
from gridest.power.methods.rivals import is_implausible
from gridest.power.observability.analysis import Observability, observe
from gridest.power.observability.turning import turn_cold, turn_warm
from gridest.power.problems import Problem, Trouble, problem
from gridest.power.team.team import Team

_FIRST_ROUTINE, _BETWEEN_ROUTINES = 10, 100  # scans
_ASTRAY = 20  # standard deviations between an estimate and one of its own means
_SAME_SIZE = 5  # standard deviations between two estimates of one error of the model


class Followed(NamedTuple):
    """What came of a scan."""

    diagnosis: Diagnosis
    problems: Sequence[Problem | None] = ()  # that single areas see


class _Course(NamedTuple):
    """The means that are being followed."""

    observability: Observability
    objective: Objective
    means: list[RunningMean]
    rounds: Rounds


class Tracking:
    """For each scan, call `suspicions` and then `follow`. Lists are over this rank's areas."""

    def __init__(self, team: Team, memory: int | None, from_nothing: bool) -> None:
        """Unless it starts `from_nothing`, the first scan is estimated in full."""
        self._team, self._memory = team, memory or math.inf
        self._from_nothing = from_nothing and team.shares_border
        self._fits = [OwnFit(area) for area in team.areas]
        self._steps = [Steps(area) for area in team.areas]
        self._course: _Course | None = None
        self._errors: Diagnosis | None = None  # the last examination, if it found any
        self._noise_scale = 1.0
        self._unsettled_for = _FIRST_ROUTINE if self._from_nothing else 0  # scans
        self._interval = self._due_in = _FIRST_ROUTINE if self._from_nothing else 1

    def suspicions(self, scans: Sequence[Scan]) -> list[bool]:
        """Whether each area wants the scan examined. Nothing is sent."""
        corrected = [each.scan for each in self._corrected(scans)] or scans
        return [self._suspects(index, scan, corrected[index]) for index, scan in enumerate(scans)]

    def _suspects(self, index: int, given: Scan, scan: Scan) -> bool:
        fit, limit = self._fits[index], gross_limit(scan.area, self._noise_scale)
        if fit.misfits(scan, limit) or (scan.on_dead_branch & scan.shows_life).any():
            return True
        if (self._steps[index].jumps(given, limit) & ~fit.checks).any():
            return True
        if self._course is None:
            return False
        mean = self._course.means[index]
        metered = mean.is_known & scan.area.channels.modelled & ~scan.area.channels.exact
        has_lost_most = bool(2 * (metered & scan.missing).sum() > metered.sum())
        return has_lost_most or mean.changes_channels(scan) or self._is_off_course(index, scan)

    def _is_off_course(self, index: int, scan: Scan) -> bool:
        """Whether the area's means, or its estimate, are of no more use."""
        assert self._course is not None
        observability, objective, means, rounds = self._course
        first = objective.weighting.scans[index]
        if scan.setup.grid is not first.setup.grid or (scan.in_service != first.in_service).any():
            return True
        state = rounds.states[index][observability.coverage[index].is_observable]
        is_lost = not np.isfinite(state).all() or is_implausible(state).any()
        return bool(is_lost or means[index].is_left_behind(scan))

    def follow(
        self,
        scans: Sequence[Scan],
        is_suspected: bool,
        examine: Callable[[], Diagnosis],
        goal: Goal,
    ) -> Followed:
        """`is_suspected` by any area of the team. `examine` estimates and diagnoses it in full."""
        was_bad = self._bad_channels(scans)
        self._due_in -= 1
        self._unsettled_for = max(self._unsettled_for - 1, 0)
        followed = None
        if not is_suspected and self._due_in > 0:
            followed = self._step(scans, goal) if self._course else self._open(scans)
        followed = followed or self._after(examine(), scans, goal)
        self._from_nothing = False
        if followed.diagnosis.is_sound:
            for index, is_bad in enumerate(self._bad_channels(scans)):
                self._steps[index].learn(scans[index], is_bad != was_bad[index])
        return followed

    def _after(self, found: Diagnosis, scans: Sequence[Scan], goal: Goal) -> Followed:
        """Go on from an examination."""
        if not found.is_usable:  # the scan stays out of the means
            self._due_in = 1
            return Followed(found)
        is_same_model = self._adopt(found)
        if self._from_nothing and (opened := self._open(scans)):
            return opened
        if self._course and is_same_model:
            corrected = [each.scan for each in self._corrected(scans)] or scans
            is_off = [self._is_off_course(index, scan) for index, scan in enumerate(corrected)]
            if not (self._unsettled_for or self._errors):  # else large residuals have a reason
                limit = _ASTRAY * max(self._noise_scale, 1)
                largest = self._course.rounds.largest_residual
                is_off = [off or largest(index) > limit for index, off in enumerate(is_off)]
            if not self._team.relay.any(is_off) and (followed := self._step(scans, goal, True)):
                unseen_by_means = self._course.observability.counts.unobservable
                sees_less = found.observability.counts.unobservable > unseen_by_means
                return Followed(found) if sees_less else followed
        return self._restart(found)

    def _adopt(self, found: Diagnosis) -> bool:
        """Keep the errors for the scans to come. Say whether the model is as it was."""
        self._noise_scale = found.noise_scale
        old = self._errors.corrections if self._errors else ()
        is_new = not _hypotheses(found.corrections) <= _hypotheses(old)
        if is_new and _may_be_chance(found, gross_limit(self._team.areas[0], found.noise_scale)):
            found = found._replace(corrections=())
        old_model, model = _of_model(old), _of_model(found.corrections)
        is_same_model = _are_alike(old_model, model)
        if is_same_model:  # the equations were made with the old sizes
            meters = [each for each in found.corrections if each.hypothesis.removes_meters]
            found = found._replace(corrections=[*old_model, *meters])
        else:
            self._fits = [OwnFit(area) for area in self._team.areas]
        self._errors = found if found.corrections else None

        # An error is looked at again soon, in case it has passed, and then ever more rarely.
        longer = 1 if is_new else min(2 * self._interval, _BETWEEN_ROUTINES)
        self._interval = self._due_in = longer if self._errors else _BETWEEN_ROUTINES
        return is_same_model

    def _open(self, scans: Sequence[Scan]) -> Followed | None:
        """The first round of a stream, unless there is nothing to estimate."""
        team, corrected = self._team, self._corrected(scans)
        scans = [each.scan for each in corrected] or scans
        observability = observe(team, scans, None)
        if not observability.counts.unknowns:
            return None
        scans = turn_cold(team, scans, observability)
        objective, rounds = observability.objective(scans), Rounds(team)
        rounds.start_from_nothing(objective)
        self._course = _Course(observability, objective, self._new_means(scans), rounds)
        return Followed(self._tracked(scans, corrected))

    def _restart(self, found: Diagnosis) -> Followed:
        """The means begin again at a scan that was estimated in full."""
        objective, rounds = found.solution.objective, Rounds(self._team)
        pairs = zip(objective.weighting.scans, objective.values, strict=True)
        means = self._new_means([scan._replace(value=value) for scan, value in pairs])
        rounds.start_at(objective, found.solution.states)
        self._course = _Course(found.observability, objective, means, rounds)
        self._unsettled_for = 0
        self._steps = [Steps(area) for area in self._team.areas]  # the leap is no usual step
        if found.corrections and self._errors is None:
            # Even if they arose by chance, they are in these equations.
            self._errors, self._interval, self._due_in = found, 1, 1
        return Followed(found)

    def _step(
        self, scans: Sequence[Scan], goal: Goal, is_examined: bool = False
    ) -> Followed | None:
        """One round, or None if an examined scan changes which unknowns there are."""
        assert self._course is not None
        team, corrected = self._team, self._corrected(scans)
        observability, objective, means, rounds = self._course
        scans = [each.scan for each in corrected] or scans
        scans = turn_warm(team, scans, observability, objective, rounds.states)
        late = [
            self._purge(m, s) if is_examined else None for m, s in zip(means, scans, strict=True)
        ]
        pooled = [mean.add(scan) for mean, scan in zip(means, scans, strict=True)]

        weighting = objective.weighting
        if is_examined and (seen := observe(team, pooled, observability)) is not observability:
            if not seen.has_unknowns_of(observability):
                return None
            observability, weighting = seen, seen.weighting
        objective = Objective(weighting, [scan.value for scan in pooled])
        rounds.step(objective, goal)
        self._course = _Course(observability, objective, means, rounds)
        problems = [
            found if np.isfinite(state).all() else problem(Trouble.DIVERGED)
            for found, state in zip(late, rounds.states, strict=True)
        ]
        return Followed(self._tracked(scans, corrected), problems)

    def _purge(self, mean: RunningMean, scan: Scan) -> Problem | None:
        """Forget the means that a bad meter has already spoilt, which lie near its bad value."""
        channels, sizes = scan.area.channels, np.zeros(len(scan.value))
        for hypothesis, values, _ in self._errors.corrections if self._errors else ():
            if hypothesis.removes_meters:
                for parameter, size in zip(hypothesis.parameters, values, strict=True):
                    sizes[channels.key == parameter.place] = size
        is_spoilt = mean.is_known & (abs(mean.news(scan)) < abs(sizes) / 2) & ~channels.exact
        if not is_spoilt.any():
            return None
        mean.forget(is_spoilt)
        return problem(Trouble.FOUND_LATE, listed(channels.first_row[is_spoilt].tolist()))

    def _tracked(self, scans: Sequence[Scan], corrected: list[Corrected]) -> Diagnosis:
        """The estimate as it stands, with its residuals in this scan and the errors known."""
        assert self._course is not None
        observability, pooled, _, rounds = self._course
        objective = Objective(pooled.weighting, [scan.value for scan in scans])
        solution = Solution(objective, rounds.states, iterations=1)
        tracked = undiagnosed(solution, observability)
        tracked = tracked._replace(is_tested=False, is_settled=not self._unsettled_for)
        return tracked.with_errors_of(self._errors, corrected) if self._errors else tracked

    def _new_means(self, scans: Sequence[Scan]) -> list[RunningMean]:
        means = [RunningMean(scan.area, self._memory) for scan in scans]
        for mean, scan in zip(means, scans, strict=True):
            mean.add(scan)
        return means

    def _corrected(self, scans: Sequence[Scan]) -> list[Corrected]:
        """Empty while no error is known."""
        return [correct(scan, self._errors.corrections) for scan in scans] if self._errors else []

    def _bad_channels(self, scans: Sequence[Scan]) -> list[np.ndarray]:
        if self._errors is None:
            return [np.zeros(len(scan.value), bool) for scan in scans]
        return [each.removed for each in self._errors.corrected]


def _hypotheses(corrections: Sequence[Correction]) -> set[Hypothesis]:
    return {each.hypothesis for each in corrections}


def _of_model(corrections: Sequence[Correction]) -> list[Correction]:
    found = [each for each in corrections if not each.hypothesis.removes_meters]
    return sorted(found, key=lambda each: each.hypothesis.order)


def _are_alike(old: Sequence[Correction], new: Sequence[Correction]) -> bool:
    if [each.hypothesis.order for each in old] != [each.hypothesis.order for each in new]:
        return False
    return not any(
        (abs(np.subtract(a.values, b.values)) > _SAME_SIZE * np.array(b.std_devs)).any()
        for a, b in zip(old, new, strict=True)
        if a.hypothesis.is_continuous
    )


def _may_be_chance(found: Diagnosis, limit: float) -> bool:
    """One clean scan in a hundred has a finding, which a long stream must not report."""
    if any(each.hypothesis.is_discrete for each in found.corrections):
        return False
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = [np.linalg.norm(np.divide(c.values, c.std_devs)) for c in found.corrections]
    return all(size < limit for size in sizes)
