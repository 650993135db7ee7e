"""From a first fit to the estimate that is reported, and what was corrected on the way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridest.power.diagnosis import doubts, noise, screen
from gridest.power.diagnosis.corrections import Corrected, parameter_values
from gridest.power.diagnosis.doubts import Doubt, Tolerance
from gridest.power.diagnosis.hypotheses import Cause, Correction, Freedom
from gridest.power.diagnosis.mistakes import KILOWATTS, MISTAKES, powers_are_impossible
from gridest.power.diagnosis.naming import name_findings
from gridest.power.diagnosis.proposals import meter_hypotheses, mistake_hypotheses
from gridest.power.diagnosis.residuals import Residuals
from gridest.power.diagnosis.search import Search
from gridest.power.diagnosis.trials import Bench, Trial
from gridest.power.diagnosis.uncertainty import with_free_parameters
from gridest.power.equations.scan import Scan
from gridest.power.equations.weights import SOFT
from gridest.power.findings import Finding
from gridest.power.methods.fit import Fitter
from gridest.power.methods.method import Solution
from gridest.power.observability.analysis import Observability
from gridest.power.problems import Problem, Trouble, problem

HUBER_THRESHOLD = 2.0  # real standard deviations


class Diagnosis(NamedTuple):
    """Sequences have an entry for each of this rank's areas, or are empty for a clean scan."""

    solution: Solution
    observability: Observability  # without the bad meters, and with the branches as they really are
    freedom: int
    is_sound: bool  # the residuals that are left look like noise
    is_tested: bool = True
    alarm: bool = False
    causes: Sequence[Problem] = ()  # of a scan that cannot be trusted at all
    findings: Sequence[Finding] = ()
    removed: Sequence[int] = ()  # the first row of each bad reading
    corrections: Sequence[Correction] = ()
    corrected: Sequence[Corrected] = ()
    doubts: Sequence[Doubt] = ()  # where explanations that cannot be told apart disagree
    huber_doubts: Sequence[Doubt] = ()  # where Huber's estimate follows a bad meter
    is_settled: bool = True  # not so in the first rounds of a stream that starts from nothing

    @property
    def noise_scale(self) -> float:
        least = noise.least_scale(self.observability.weighting)
        return noise.scale_of(self.solution.cost, self.freedom, least)

    @property
    def is_usable(self) -> bool:
        """Whether the estimate is one to report and to go on from."""
        return self.is_sound and not self.causes

    def with_errors_of(self, earlier: "Diagnosis", corrected: Sequence[Corrected]) -> "Diagnosis":
        """For a scan that was `corrected` before its fit, by what an `earlier` scan showed."""
        return self._replace(
            alarm=True,
            findings=earlier.findings,
            removed=earlier.removed,
            corrections=earlier.corrections,
            corrected=corrected,
            doubts=earlier.doubts,
        )


def undiagnosed(solution: Solution, observability: Observability) -> Diagnosis:
    """The fit as it stands."""
    counts = observability.counts
    freedom = int(counts.readings - counts.unknowns)
    return Diagnosis(solution, observability, freedom, is_sound=not solution.failure)


def diagnose(
    fitter: Fitter,
    scans: Sequence[Scan],
    observability: Observability,
    first: Solution,
    treatment: str,
    known_scale: float,
    rarity: float = 1.0,
) -> Diagnosis:
    """`treatment` is the option `bad_data`. Noise of `known_scale` has already been looked at."""
    team, counts = fitter.solver.team, observability.counts
    given, largest = undiagnosed(first, observability), math.inf
    limit = noise.alarm_limit(counts.readings, given.freedom, rarity * noise.ALARM)
    limit *= min(given.noise_scale, noise.LARGEST_SCALE)
    if not first.failure:
        largest, first = screen.largest_residual(fitter, first, limit)
        given = given._replace(solution=first, alarm=largest > limit**2)

    known = []
    if counts.duplicates:
        keys = screen.disagreeing_duplicates(
            team, scans, max(limit, noise.threshold(counts.readings))
        )
        known += meter_hypotheses(np.array(keys, int))
    # A linear model fits any multiple of the right values.
    if team.model.is_linear and powers_are_impossible(team, scans, observability.weighting):
        known += mistake_hypotheses([KILOWATTS])
    is_quiet = largest <= limit**2
    is_quiet &= screen.is_as_noisy_as(known_scale, first.cost, given.freedom, rarity)
    if (
        is_quiet
        and not known
        and not (counts.on_dead_branches and _dead_branch_is_live(fitter, scans))
    ):
        return _robust(fitter, given) if treatment == "huber" else given

    if not is_quiet:
        fitter.solver.watch((), ())  # errors may have bent the state at which the shares were found
    bench = Bench(scans, observability, fitter.for_trials())
    corrections = [Correction(hypothesis, (0.0,), (math.nan,)) for hypothesis in known]
    found = _corrected(fitter, bench, given, corrections)
    if treatment == "keep":
        return _kept(given, found, largest)
    return _robust(fitter, found) if treatment == "huber" else found


def _dead_branch_is_live(fitter: Fitter, scans: Sequence[Scan]) -> bool:
    flags = [bool((scan.on_dead_branch & scan.shows_life).any()) for scan in scans]
    return fitter.solver.team.relay.any(flags)


def _corrected(
    fitter: Fitter, bench: Bench, given: Diagnosis, known: list[Correction]
) -> Diagnosis:
    """The estimate without the errors, if a few errors explain the scan."""
    first, team = given.solution, bench.team
    least = noise.least_scale(bench.observability.weighting)
    start = bench.pose([], bench.observability)._replace(solution=first)
    if known or start.objective.weighting.is_stiff or (first.failure and fitter.method.mixes):
        start = bench.fit(known, start, is_cold=bool(known) or start.objective.weighting.is_stiff)
    search = Search(bench, start, least)
    residuals = search.run()
    if residuals is None and search.smallest_scale < 1:
        # Some meters are far better than stated, which makes the others look bad.
        search = Search(bench, start, 1.0)
        residuals = search.run()

    trial = search.trial
    mistakes = [each for each in trial.corrections if each.hypothesis.cause is Cause.MISTAKE]
    causes = [problem(MISTAKES[each.hypothesis.place].trouble) for each in mistakes]
    alarm = given.alarm or bool(trial.corrections)
    if residuals is None or not noise.fits(trial.solution.cost, trial.freedom):
        findings = name_findings(team, bench.scans, mistakes, {}, 1.0)
        findings = [finding._replace(applied=False) for finding in findings]
        return given._replace(
            is_sound=False, alarm=not first.failure, causes=causes, findings=findings
        )
    is_changed = bool(trial.corrections) or search.bench.inflation is not None
    if not is_changed and not start.objective.weighting.is_stiff:
        if first.failure:
            return given._replace(causes=[problem(Trouble.TOO_HARD, fitter.method.name)])
        return given

    trial = _finished(fitter, search.bench, trial)
    if not trial.solution.failure:
        trial = trial._replace(solution=fitter.inspected(trial.solution))
        trial = trial._replace(corrections=_with_meter_errors(fitter, trial))
        if parameter_values(trial.corrections):
            trial = with_free_parameters(search.bench, trial)
    solution, corrections = trial.solution, trial.corrections
    scale = noise.scale_of(solution.cost, trial.freedom, least)
    return Diagnosis(
        solution,
        trial.observability,
        trial.freedom,
        is_sound=not solution.failure and noise.fits(solution.cost, trial.freedom),
        alarm=alarm,
        causes=causes,
        findings=name_findings(team, bench.scans, corrections, search.explanations, scale),
        removed=sorted(key for key in removed_keys(corrections) if key >= 0),
        corrections=corrections,
        corrected=trial.areas,
        doubts=_doubts(search, residuals),
    )


def _finished(fitter: Fitter, bench: Bench, trial: Trial) -> Trial:
    """By the user's own method, with zero injections at their full weight."""
    if trial.corrections and trial.solution.rivals:  # those were sought with the errors still in
        again = bench.fit(trial.corrections, trial, is_cold=True)
        trial = trial if again.solution.failure else again
    solution = fitter.fit(trial.objective, trial.solution)
    is_worse = solution.cost > 2 * trial.solution.cost + noise.cost_limit(1, noise.POOR)
    if trial.objective.weighting.is_stiff and (solution.failure or is_worse):
        # Beside very light readings, the arithmetic may not bear the full weight.
        solution = fitter.fit(trial.objective.reweighed(heaviest=SOFT), trial.solution)
    return trial._replace(solution=solution)


def removed_keys(corrections: Sequence[Correction]) -> list[int]:
    parameters = [each for correction in corrections for each in correction.hypothesis.parameters]
    return [each.place for each in parameters if each.freedom is Freedom.VALUE]


def _with_meter_errors(fitter: Fitter, trial: Trial) -> list[Correction]:
    """Each bad meter's error against the final estimate, where that still covers it."""
    assert trial.solution.variances is not None
    lists = []
    for index, corrected in enumerate(trial.areas):
        area = corrected.scan.area
        is_known = corrected.removed & area.sees_only(
            trial.observability.coverage[index].is_observable
        )
        residual = fitter.solver.systems[index].residual.ravel()
        variance = corrected.scan.variance + trial.solution.variances[index].channel
        lists.append(np.column_stack([area.channels.key, residual, np.sqrt(variance)])[is_known])
    errors = {int(key): rest for key, *rest in fitter.solver.team.relay.rows(lists, 3).tolist()}

    updated = []
    for hypothesis, values, std_devs in trial.corrections:
        if hypothesis.removes_meters:
            known = zip(hypothesis.parameters, values, std_devs, strict=True)
            values, std_devs = zip(
                *(errors.get(each.place, old) for each, *old in known), strict=True
            )
        updated.append(Correction(hypothesis, values, std_devs))
    return updated


def _doubts(search: Search, residuals: Residuals) -> list[Doubt]:
    """Where rivals disagree, where a busbar has two voltages, and around any misfit left."""
    hypotheses = [correction.hypothesis for correction in search.trial.corrections]
    explained = [search.explanations[each] for each in hypotheses if each in search.explanations]
    splits = [each for each in hypotheses if each.cause is Cause.SPLIT_BUSBAR]
    limit = noise.threshold(search.bench.observability.counts.readings, noise.POOR)
    found = []
    for index, area in enumerate(search.bench.team.areas):
        own = [explanation.doubts[index] for explanation in explained if explanation.doubts]
        misfits = np.flatnonzero(residuals.sizes[index] > limit) // 2
        nodes = area.sites.node[np.isin(area.sites.site_of_entry(), misfits)].astype(int)
        nodes = np.append(nodes, doubts.changed_by(area, splits).nodes)
        found.append(doubts.joined([*own, doubts.no_doubt()._replace(nodes=nodes)]))
    return found


def _kept(given: Diagnosis, found: Diagnosis, largest: float) -> Diagnosis:
    """Plain least squares. What was found is listed, and not applied."""
    scale = found.noise_scale if found.is_sound else 1.0
    limit = scale * noise.threshold(given.observability.counts.readings, noise.POOR)
    is_harmless = largest <= limit**2 and len(found.findings) == len(found.removed)
    if given.solution.failure and found.is_sound and not found.findings:
        return found  # the full weights were too much for the first fit
    return given._replace(
        is_sound=found.is_sound and (is_harmless or not found.findings),
        alarm=found.alarm,
        causes=found.causes,
        findings=[finding._replace(applied=False) for finding in found.findings],
    )


def _robust(fitter: Fitter, cleaned: Diagnosis) -> Diagnosis:
    """Huber's estimate from all readings. It can follow a bad one that has leverage: check."""
    team, clean = fitter.solver.team, cleaned.solution
    if clean.failure:
        return cleaned
    scale = min(cleaned.noise_scale, noise.LARGEST_SCALE)
    objective = clean.objective.reweighed(cap=(HUBER_THRESHOLD * scale) ** 2)
    if cleaned.removed:
        used = list(objective.weighting.used)
        for index, corrected in enumerate(cleaned.corrected):
            is_seen = corrected.scan.area.sees_only(
                cleaned.observability.coverage[index].is_observable
            )
            used[index] = used[index] | (
                corrected.removed & is_seen & ~corrected.scan.area.channels.exact
            )
        weighting = replace(objective.weighting, used=used)
        objective = objective._replace(weighting=weighting)
    solution = fitter.fit(objective, clean)
    # The noise scale and the deviations of the parameters rest on the fit without the errors.
    solution = solution._replace(cost=clean.cost, variances=clean.variances or solution.variances)
    robust = cleaned._replace(solution=solution, is_sound=cleaned.is_sound and not solution.failure)
    if solution.failure or not cleaned.removed or clean.variances is None:
        return robust
    gaps: Sequence[np.ndarray]
    gaps = [(own - other)[None] for own, other in zip(solution.states, clean.states, strict=True)]
    gaps = cleaned.observability.frame.relative(team, gaps)
    followed = [
        Tolerance(area, variances, scale).exceeded_by(gap[0])
        for area, variances, gap in zip(team.areas, clean.variances, gaps, strict=True)
    ]
    return robust._replace(huber_doubts=followed)
