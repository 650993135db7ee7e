"""One team's work on a scan: observability, fit, diagnosis, result."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gridest.core.errors import listed
from gridest.core.progress import Progress
from gridest.core.relay import Objection, OutOfRounds
from gridest.power.diagnosis.diagnose import Diagnosis, diagnose, undiagnosed
from gridest.power.equations.objective import Objective
from gridest.power.equations.scan import Scan
from gridest.power.equations.system import Variances
from gridest.power.methods.fit import Fitter
from gridest.power.methods.method import Goal, Method, Solution
from gridest.power.methods.newton import Sweeps
from gridest.power.methods.start import Starter
from gridest.power.observability.analysis import Observability, observe, still_holds
from gridest.power.observability.turning import turn_cold, turn_warm
from gridest.power.problems import Problem, Status, Trouble, problem
from gridest.power.results.outcome import Outcome
from gridest.power.results.tables import Tables
from gridest.power.results.verdict import Verdict
from gridest.power.runtime.tracking import Tracking
from gridest.power.settings import Settings
from gridest.power.team.ledger import Ledger
from gridest.power.team.solver import Solver
from gridest.power.team.team import Team

log = logging.getLogger(__name__)


class Wishes(NamedTuple):
    """How one scan is to be estimated."""

    warm: bool = False  # begin from the last estimate
    variances: bool = False
    trace: bool = False  # keep the steps on the way
    rarity: float = 1.0  # a factor on the chance that a clean scan sets off a search


class _Way(NamedTuple):
    """How a scan is fitted and diagnosed."""

    method: Method
    goal: Goal
    treatment: str  # of bad data
    rarity: float


class Pipeline:
    """Remembers from scan to scan only what makes the next one quicker."""

    def __init__(self, team: Team, tables: list[Tables], settings: Settings) -> None:
        self.team, self._tables, self._settings = team, tables, settings
        self._method = settings.new_method()
        self._solver, self._starter = Solver(team), Starter(team)
        self._observability: Observability | None = None
        self._is_steady = False  # the last scan left the analysis as it was, so the next may too
        self._last: Diagnosis | None = None  # of the last full estimate, if that was sound
        self._noise_scale = 1.0  # of the last sound scan, whose residuals looked like noise
        self._tracking: Tracking | None = None
        self.is_suspected = False  # the next scan, by any area of the team

    def suspicious_areas(self, scans: Sequence[Scan], opens_stream: bool) -> list[int]:
        """Those that want the scan examined, before the method `online` follows it."""
        if self._tracking is None:
            self._tracking = Tracking(self.team, self._settings.memory, from_nothing=opens_stream)
        flags = zip(self.team.areas, self._tracking.suspicions(scans), strict=True)
        return [area.part.area for area, is_suspicious in flags if is_suspicious]

    def estimate(
        self, scans: Sequence[Scan], wishes: Wishes, bar: Progress | None = None
    ) -> tuple[Verdict, list[Outcome]]:
        team, is_alone = self.team, self.team.sweep.is_alone
        ledger = Ledger(team.relay, team.grid_size, wishes.trace and not is_alone, bar)
        goal = Goal(self._settings.tol, ledger, wishes.variances and not is_alone, is_traced=True)
        if wishes.warm and self._tracking:
            return self._track(scans, goal, wishes)
        self._tracking = None
        if not wishes.warm:
            self._method.handed_over = None
        way = _Way(self._method, goal, self._settings.bad_data, wishes.rarity)
        diagnosis = self._diagnosed(scans, self._last if wishes.warm else None, way)
        outcomes = self._outcomes(scans, diagnosis, ledger, wishes.variances)
        return _verdict(team, diagnosis, ledger.rounds, self._method.handed_over), outcomes

    def variances(self, solution: Solution) -> Sequence[Variances]:
        """Of the last estimate, which was made without them."""
        goal = Goal(self._settings.tol, Ledger(self.team.relay, self.team.grid_size, False))
        fitter = Fitter(self._solver, self._starter, self._method, goal)
        found = fitter.inspected(solution).variances
        assert found is not None
        return found

    def _diagnosed(self, scans: Sequence[Scan], last: Diagnosis | None, way: _Way) -> Diagnosis:
        """From the `last` estimate, or without one from the measurements alone."""
        team, known = self.team, self._observability
        if known and last and self._is_steady and way.method.goes_by_sweeps and team.shares_border:
            with suppress(Objection), team.relay.presuming(still_holds(scans, known)):
                return self._attempt(scans, last, way, known)
        self._observability = observe(team, scans, known)
        self._is_steady = known is None or self._observability is known
        return self._attempt(scans, last, way, self._observability)

    def _attempt(
        self, scans: Sequence[Scan], last: Diagnosis | None, way: _Way, observability: Observability
    ) -> Diagnosis:
        team, ledger = self.team, way.goal.ledger
        near = None
        if last and observability.has_unknowns_of(last.observability):
            near = last.solution if last.solution.rivals is None else None
        if near:
            scans = turn_warm(team, scans, observability, near.objective, near.states)
        else:
            scans = turn_cold(team, scans, observability)

        ledger.limit_rounds(self._settings.max_rounds or self._method.round_limit)
        self._last = None
        try:
            diagnosis = self._fit_and_diagnose(scans, observability, near, way)
        finally:
            ledger.limit_rounds(None)

        if diagnosis.is_usable:
            self._last, self._noise_scale = diagnosis, diagnosis.noise_scale
        return diagnosis

    def _fit_and_diagnose(
        self, scans: Sequence[Scan], observability: Observability, near: Solution | None, way: _Way
    ) -> Diagnosis:
        fitter = Fitter(self._solver, self._starter, way.method, way.goal)
        objective, counts = observability.objective(scans), observability.counts
        if counts.unobservable and not counts.unknowns:
            lacks_voltage = self.team.model.has_magnitudes and not counts.voltage_meters
            trouble = Trouble.NO_VOLTAGE_METER if lacks_voltage else Trouble.NOTHING_OBSERVABLE
            return undiagnosed(self._failed(objective, problem(trouble)), observability)
        try:
            solution = fitter.fit(objective, near)
            if not self._method.is_diagnosed:
                return undiagnosed(solution, observability)
            if solution.failure and near:
                solution = fitter.fit(objective)
            diagnosis = diagnose(
                fitter, scans, observability, solution, way.treatment, self._noise_scale, way.rarity
            )
            if diagnosis.solution.rivals and not diagnosis.solution.variances:
                # A rival counts where it lies beyond the standard deviations.
                diagnosis = diagnosis._replace(solution=fitter.inspected(diagnosis.solution))
        except OutOfRounds:
            failure = problem(Trouble.OUT_OF_ROUNDS, fitter.goal.ledger.rounds)
            return undiagnosed(self._failed(objective, failure), observability)
        return diagnosis

    def _failed(self, objective: Objective, failure: Problem) -> Solution:
        states = self._solver.states or [area.flat_state for area in self.team.areas]
        self._solver.jump(states)  # it may have stopped half-way through a sweep
        return Solution(objective, states, failure)

    def _track(
        self, scans: Sequence[Scan], goal: Goal, wishes: Wishes
    ) -> tuple[Verdict, list[Outcome]]:
        assert self._tracking is not None
        treatment = "keep" if self._settings.bad_data == "keep" else "remove"  # means have no cap
        untraced = goal._replace(is_traced=False)
        way = _Way(Sweeps(), untraced, treatment, wishes.rarity)
        examine = partial(self._diagnosed, scans, self._last, way)
        diagnosis, problems = self._tracking.follow(scans, self.is_suspected, examine, untraced)
        outcomes = self._outcomes(scans, diagnosis, goal.ledger, wishes.variances)
        for outcome, found in zip(outcomes, problems, strict=False):
            outcome.upset = found
        return _verdict(self.team, diagnosis, goal.ledger.rounds), outcomes

    def _outcomes(
        self, scans: Sequence[Scan], diagnosis: Diagnosis, ledger: Ledger, variances: bool
    ) -> list[Outcome]:
        team, solution, frame = self.team, diagnosis.solution, diagnosis.observability.frame
        if solution.rivals:
            gaps = frame.relative(team, [gap[None] for gap in solution.rivals])
            diagnosis = diagnosis._replace(solution=solution._replace(rivals=[g[0] for g in gaps]))
        history = frame.turned_back(team, [*ledger.trace, ledger.moments(solution.states)])
        if frame.islands:  # turning them back took rounds
            history[-1] = ledger.moments([moment.state for moment in history[-1]])
        return [
            Outcome(
                self._tables[index],
                scan,
                diagnosis,
                index,
                team.answers_for[index],
                [moments[index] for moments in history],
                variances,
                team.sweep.is_alone,
            )
            for index, scan in enumerate(scans)
        ]


def problems_of(diagnosis: Diagnosis) -> list[Problem]:
    """Why none of the estimate can be trusted."""
    solution, problems = diagnosis.solution, list(diagnosis.causes)
    if solution.failure:
        return [solution.failure, *problems]
    if not diagnosis.is_sound:
        return [problem(Trouble.POOR_FIT, solution.cost, diagnosis.freedom), *problems]
    return problems


def _verdict(
    team: Team, diagnosis: Diagnosis, rounds: int, handed_over: Problem | None = None
) -> Verdict:
    solution, references = diagnosis.solution, diagnosis.observability.references
    problems = problems_of(diagnosis)
    if problems:
        status = Status.FAILED if solution.failure else Status.MISFIT
    else:
        status = Status.CONVERGED if diagnosis.is_tested else Status.TRACKING
    if stranded := [reference.bus for reference in references if reference.has_slack]:
        problems.append(problem(Trouble.SLACK_OUT_OF_REACH, listed(stranded)))
    log.info("%s after %d rounds", status.value, rounds)
    return Verdict(
        team.members,
        status,
        problems,
        solution.cost,
        diagnosis.freedom,
        diagnosis.alarm,
        list(diagnosis.removed),
        int(diagnosis.observability.counts.unobservable),
        [reference.bus for reference in references],
        solution.iterations,
        rounds,
        list(diagnosis.findings),
        diagnosis.noise_scale,
        handed_over,
    )
