"""From a frame's last step to its outcome, with exact deviations and a last test of the meters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from gridest.live.joint import tree
from gridest.live.joint.alone import VARIANCES_LAST
from gridest.live.joint.border import Border
from gridest.live.joint.flight import Flight, Objection
from gridest.live.joint.suspects import Suspects, Suspicion, margin
from gridest.power.diagnosis import doubts, noise
from gridest.power.diagnosis.doubts import Tolerance
from gridest.power.diagnosis.hypotheses import Correction
from gridest.power.diagnosis.naming import name_findings
from gridest.power.diagnosis.proposals import meter_hypotheses
from gridest.power.equations.system import System, Variances
from gridest.power.model.arrays import flags
from gridest.power.results.outcome import Outcome
from gridest.power.team.condensed import packed_blocks

_UNDETERMINED = 0.05**2  # rad or pu, squared
_OUTDATED = 2.5  # a variance or a share by this frame's letters, over that by the tree
_CHANCE = 1e-7  # that a clean frame has a meter in doubt
_EXPLAINED = 0.8  # of a contradiction: if one own meter explains that much, it may be the cause


class Spread(NamedTuple):
    """The variances with all areas' meters. Those of angles are relative to a reference."""

    border: np.ndarray  # the covariance
    variances: Variances
    is_determined: np.ndarray
    is_common: bool  # the reference is that of all areas, and not this one's own


class Landed(NamedTuple):
    outcome: Outcome
    suspicion: Suspicion | None = None
    reference: tuple[str, np.ndarray] | None = None  # see `FrameResult`


class Lander:
    """Keeps the variances for as long as the meters and the neighbours stay the same."""

    def __init__(self, border: Border, suspects: Suspects) -> None:
        self._border, self._team, self._suspects = border, border.lone_team(), suspects
        self._kept: tuple[object, Spread] | None = None

    def land(
        self,
        flight: Flight,
        alone: Outcome,
        own: tree.Side,
        others: Sequence[tree.Side],
        now: float,
    ) -> Landed | None:
        """None if the neighbours add nothing that can be relied on."""
        area, role, shape = self._border.area, flight.role, flight.problem.shape
        system = flight.system_at(flight.border)
        period, has_origin = now // VARIANCES_LAST, flight.origin is not None
        key = shape.weighting, role, has_origin, set(flight.used), others, period
        if self._kept is None or self._kept[0] != key:
            self._kept = key, self._spread(flight, system, *tree.covariance(own, others))
        spread, heard = self._kept[1], _inverse(flight.root)
        if (heard.diagonal() > _OUTDATED * spread.border.diagonal()).any():
            # Some area has lost meters, and the tree has yet to hear of it.
            covariance, has_reference = tree.covariance(own, others)
            covariance[: len(heard)] = covariance[:, : len(heard)] = 0
            covariance[: len(heard), : len(heard)] = heard
            spread = self._spread(flight, system, covariance, has_reference)
        is_joint = np.isin(
            shape.island, shape.island[spread.is_determined & self._border.is_shared]
        )
        if not (is_joint.any() and np.isfinite(system.state).all()):
            return None

        origin, words = flight.own_origin, role.own_words
        if spread.is_common and flight.origin is not None:
            origin, words = flight.origin, role.root_words
        outcome = _merged(alone, system.state - 1j * origin, spread, is_joint)
        normalized, share = self._judged(system, spread.variances, alone)
        is_checked = alone.scan.missing & area.sees_only(spread.is_determined)
        sizes = np.where(is_checked, abs(normalized), np.nan)
        self._suspects.review(sizes > doubts.APART, sizes < doubts.APART, now)
        suspicion, covariance = self._suspicion(system, normalized, share, alone), spread.border
        if suspicion:
            # A meter that is checked from a side which the tree has yet to hear of seems to be
            # nearly critical, and so its residual seems huge.
            variances = system.variances(packed_blocks(heard))
            by_letters, share_by_letters = self._judged(system, variances, alone)
            if (share_by_letters > _OUTDATED * share)[suspicion.channels].any():
                covariance, share = heard, share_by_letters
                suspicion = self._suspicion(system, by_letters, share, alone)
        if suspicion:  # the error may be a neighbour's, or move us only through the neighbours
            shift = self._shift(system, covariance, suspicion, share)
            outcome = self._in_doubt(outcome, shift, _unturned(system.state - flight.problem.start))
        return Landed(outcome, suspicion, (words, is_joint))

    def share_blame(self, landed: Landed, flight: Flight, objection: Objection) -> Landed:
        """A neighbour may be right, if one of our own meters explains the conflict."""
        covariance = _inverse(objection.root)
        if not np.isfinite(covariance).all() or not abs(objection.border).max() < 100:
            return landed
        published = flight.system_at(flight.border).state
        system, outcome = flight.system_at(objection.border), landed.outcome
        variances = system.variances(packed_blocks(covariance))
        normalized, share = self._judged(system, variances, outcome)
        suspicion = self._suspicion(system, normalized, share, outcome)
        if suspicion is None or suspicion.size < _EXPLAINED * objection.cost:
            return landed
        without = system.state - self._shift(system, covariance, suspicion, share)
        outcome = self._in_doubt(outcome, _unturned(published - without))
        larger = max(suspicion, landed.suspicion or suspicion, key=lambda each: each.size)
        return landed._replace(outcome=outcome, suspicion=larger)

    def _spread(
        self, flight: Flight, system: System, covariance: np.ndarray, has_reference: bool
    ) -> Spread:
        size, is_common = len(flight.border), has_reference and flight.origin is not None
        entry = len(covariance) - 1 if is_common else 2 * flight.role.reference + 1
        on_border = covariance[:size, :size]
        variances = system.variances(packed_blocks(on_border))
        is_determined = (variances.state < _UNDETERMINED).all(1)
        is_determined &= flight.problem.shape.observability.coverage[0].is_observable
        is_determined &= covariance[entry, entry] < _UNDETERMINED

        with_reference = np.zeros(len(system.state), complex)
        with_reference[system.border] = covariance[entry, :size].copy().view(complex)
        system.factor.backward(with_reference)
        state = variances.state.copy()
        state[:, 1] += covariance[entry, entry] - 2 * with_reference.imag
        return Spread(on_border, variances._replace(state=state), is_determined, is_common)

    def _judged(
        self, system: System, variances: Variances, alone: Outcome
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `normalized_residuals`, for the meters that are left out too."""
        scan, rows = alone.scan, alone.scan.area.channels.of_row
        has_value = flags(rows[~np.isnan(scan.row_values)], len(scan.value) + 1)[:-1]
        return noise.normalized_residuals(scan, system, variances, scan.missing & has_value)

    def _suspicion(
        self, system: System, normalized: np.ndarray, share: np.ndarray, alone: Outcome
    ) -> Suspicion | None:
        is_checked = (share > noise.CRITICAL) & (system.equations.weight.ravel() > 0)
        squares = np.where(is_checked, np.nan_to_num(normalized) ** 2, 0)
        size, scale = float(squares.max()), max(alone.diagnosis.noise_scale, 1)
        if size <= (scale * noise.threshold(len(squares), _CHANCE)) ** 2:
            return None
        channels = np.argsort(-squares)[: np.count_nonzero(squares > size - margin(size))]
        errors = system.residual.ravel()[channels] / share[channels]
        std_devs = abs(errors / normalized[channels])
        hypotheses = meter_hypotheses(self._border.area.channels.key[channels])
        corrections = [
            Correction(hypothesis, (error,), (std_dev,))
            for hypothesis, error, std_dev in zip(hypotheses, errors, std_devs, strict=True)
        ]
        named = name_findings(self._team, [alone.scan], corrections, {}, scale)
        findings = [each._replace(certain=False, applied=False, group=0) for each in named]
        return Suspicion(size, channels.tolist(), findings)

    def _shift(
        self, system: System, covariance: np.ndarray, suspicion: Suspicion, share: np.ndarray
    ) -> np.ndarray:
        """How far the most suspect meter moves the state."""
        channel = np.array(suspicion.channels[:1])
        force = (system.residual * system.equations.weight).ravel()[channel] / share[channel]
        side = system.jacobian_rows(channel, force, np.zeros(1, int), 1)
        shift = np.zeros_like(side)
        system.factor.forward(side, shift)
        shift[0, system.border] = (covariance @ side[0, system.border].view(float)).view(complex)
        system.factor.backward(shift[0])
        return shift[0]

    def _in_doubt(self, outcome: Outcome, *gaps: np.ndarray) -> Outcome:
        """Wherever a state that is so far away would make a difference."""
        diagnosis = outcome.diagnosis
        assert diagnosis.solution.variances is not None
        variances, scale = diagnosis.solution.variances[0], diagnosis.noise_scale
        tolerance = Tolerance(self._border.area, variances, scale)
        doubt = doubts.joined([*diagnosis.doubts, *map(tolerance.exceeded_by, gaps)])
        return replace(outcome, diagnosis=diagnosis._replace(doubts=[doubt]))


def _inverse(root: np.ndarray) -> np.ndarray:
    return cho_solve((root, True), np.eye(len(root)), check_finite=False)


def _unturned(gap: np.ndarray) -> np.ndarray:
    return gap - 1j * np.median(gap.imag)


def _merged(alone: Outcome, state: np.ndarray, spread: Spread, is_joint: np.ndarray) -> Outcome:
    """An island that no neighbour helps with stays as it was estimated alone."""
    area, diagnosis, joint = alone.scan.area, alone.diagnosis, spread.variances
    assert diagnosis.solution.variances is not None
    (own,), (coverage,) = diagnosis.solution.variances, diagnosis.observability.coverage
    state = np.where(is_joint, state, alone.history[-1].state)
    variances = Variances(
        np.where(is_joint[:, None], joint.state, own.state),
        np.where(is_joint[area.channels.at], joint.channel, own.channel),
        np.where(is_joint[area.branch_ends[:, :1]], joint.flow, own.flow),
    )
    if any(each.hypothesis.is_continuous for each in diagnosis.corrections):
        # The size of a model's error was estimated alone, and only those variances include it.
        is_seen = coverage.is_observable[:, None]
        larger = np.maximum(variances.state, own.state * is_seen)
        variances = variances._replace(state=larger, flow=np.maximum(variances.flow, own.flow))
    is_observable = np.where(is_joint, spread.is_determined, coverage.is_observable)
    if not all(finding.certain for finding in diagnosis.findings):
        # The rival explanations were compared only where the area can see alone.
        unseen = np.flatnonzero(is_observable & ~coverage.is_observable)
        doubt = doubts.joined([*diagnosis.doubts, doubts.no_doubt()._replace(nodes=unseen)])
        diagnosis = diagnosis._replace(doubts=[doubt])
    needs_meter = coverage.needs_meter & ~is_observable[:, None]
    coverage = coverage._replace(is_observable=is_observable, needs_meter=needs_meter)
    diagnosis = diagnosis._replace(
        solution=diagnosis.solution._replace(states=[state], variances=[variances]),
        observability=diagnosis.observability._replace(coverage=[coverage]),
    )
    return replace(alone, diagnosis=diagnosis, history=[alone.history[-1]._replace(state=state)])
