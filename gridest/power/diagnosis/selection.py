"""Rank hypotheses by what they explain, in the linear model. Every area repeats this alike."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gridest.power.diagnosis.hypotheses import (
    FURTHER_METER,
    USUAL_SIZE,
    Cause,
    Correction,
    Freedom,
    Hypothesis,
    Parameter,
)
from gridest.power.diagnosis.noise import NO_SHARE
from gridest.power.methods.method import AS_LIKELY

_ROUNDING = 1e-10  # of AᵀWA: less is left of a column that the state can absorb whole
UNCHECKED = 25.0  # times a meter's variance: the other meters say too little to clear it
_SMALL_GROUP = 8  # meters
_AS_STATED = 2.0  # stated deviations: a meter within them is not bad, however good the others are
_SPLITS = 3  # the best ways to split one busbar that are kept
_OVERLAP = 0.2  # a candidate that loses this share of its gain to another is about the same error
_CURVATURE = 0.02  # of a gain: how far the linear model may misjudge a rival,
_FULLY_BENT = 200.0  # for an error of this many standard deviations, and in proportion below
_CONTENDING = 1 / 3  # of the best gain: curvature could make up the difference
_OPENING = 0.6  # of an unmetered branch's flow, that must be spurious for it to be tried as open


class Candidate(NamedTuple):
    """A hypothesis at its best parameters. Gains are in units of the real noise."""

    correction: Correction
    columns: np.ndarray = np.empty(0, int)  # of the linear model, and
    steps: np.ndarray = np.empty(0)  # how far it moves along each
    gain: float = 0.0
    merit: float = 0.0  # the gain, less what the hypothesis must explain to be believed
    looseness: float = 0.0  # the largest variance of a meter's error, against the meter's own

    @property
    def hypothesis(self) -> Hypothesis:
        return self.correction.hypothesis

    def extends(self, best: Hypothesis) -> bool:
        """Whether this is the best with more unknowns, which makes it no other explanation."""
        own = self.hypothesis
        if best.is_discrete or own.is_discrete or len(own.parameters) <= len(best.parameters):
            return False
        if own.cause is Cause.SPLIT_BUSBAR and best.cause in (Cause.TAP, Cause.PHASE_SHIFT):
            return True  # two sections would hardly differ in only one of magnitude and angle
        if best.cause is own.cause is Cause.IMPEDANCE:
            is_charging = best.parameters[0].freedom is Freedom.CHARGING
            return best.place == own.place and not is_charging
        if best.cause is Cause.METER_GROUP and self.looseness > UNCHECKED:
            return False  # what spoilt these may have spoilt the rest unseen
        return set(best.parameters) <= set(own.parameters)


class Pick(NamedTuple):
    """The best explanation of one misfit."""

    best: Candidate
    rivals: list[Candidate]  # about as likely
    contenders: list[Candidate]  # the rivals, and others that a fit may prove better
    is_lone: bool  # it leaves nothing unexplained around it


class LinearModel:
    """The parameters' gradient b and information M, with the accepted parameters free to follow."""

    def __init__(
        self,
        parameters: Sequence[Parameter],
        accepted: int,
        gradient: np.ndarray,
        information: np.ndarray,
        weight: np.ndarray,
        scale: float,
    ) -> None:
        """The first `accepted` parameters are those. `weight` is the diagonal of AᵀWA."""
        self.column: Mapping[Parameter, int] = {each: at for at, each in enumerate(parameters)}
        self._scale = scale
        gradient, information, weight = (
            each / scale**2 for each in (gradient, information, weight)
        )
        if accepted:
            own = information[:accepted, :accepted] + np.diag(
                _ROUNDING * weight[:accepted] + 1e-300
            )
            follows = np.linalg.solve(own, information[:accepted])
            gradient = gradient - follows.T @ gradient[:accepted]
            information = information - information[:accepted].T @ follows
        self.gradient, self.information = gradient, information
        is_meter = np.array([each.freedom is Freedom.VALUE for each in parameters])
        self._meter_weight = weight * is_meter
        self._floor = np.where(is_meter, NO_SHARE, _ROUNDING) * weight + 1e-300
        sizes = np.array([USUAL_SIZE.get(each.freedom, np.inf) for each in parameters])
        self._prior = sizes**-2.0

    def candidates(self, hypotheses: Sequence[Hypothesis], price: float) -> list[Candidate]:
        """Those that could be believed, or be a rival. Any error must explain `price`."""
        whole: list[Hypothesis] = []
        splits: list[Candidate] = []
        for hypothesis in hypotheses:
            if hypothesis.cause is Cause.METER_GROUP:
                whole += self._bad_members(hypothesis)
            elif hypothesis.cause is Cause.SPLIT_BUSBAR:
                splits += self._splits(hypothesis, price)
            elif hypothesis.cause is not Cause.OPEN_BRANCH or self._may_be_open(hypothesis):
                whole.append(hypothesis)
        found = [each for each in splits if each.merit > -AS_LIKELY]
        whole.sort(key=_size)
        for _, alike in groupby(whole, _size):
            found += self._fitted(list(alike), price)
        distinct = {}  # of groups that come down to the same meters, the likeliest stays
        for each in sorted(found, key=lambda each: -each.hypothesis.penalty):
            hypothesis = each.hypothesis
            distinct[hypothesis.removes_meters or hypothesis.cause, hypothesis.parameters] = each
        return sorted(distinct.values(), key=lambda each: each.hypothesis.order)

    def _columns(self, hypothesis: Hypothesis) -> list[int]:
        return [self.column[each] for each in hypothesis.parameters]

    def _fitted(self, hypotheses: Sequence[Hypothesis], price: float) -> Iterator[Candidate]:
        """The believable ones among hypotheses that have equally many parameters."""
        columns = np.array([self._columns(each) for each in hypotheses])
        is_continuous = np.array([each.is_continuous for each in hypotheses])
        ridge = self._floor[columns] + self._prior[columns] * is_continuous[:, None]
        matrices = self.information[columns[:, :, None], columns[:, None, :]]
        if columns.shape[1] == 1:
            covariances = 1 / (abs(matrices) + ridge[:, :, None])
        else:
            covariances = np.linalg.inv(matrices + ridge[:, :, None] * np.eye(columns.shape[1]))
        steps = np.einsum("hab,hb->ha", covariances, self.gradient[columns])
        gains = (steps * self.gradient[columns]).sum(1).tolist()
        variances = np.einsum("haa->ha", covariances)
        std_devs = np.sqrt(abs(variances)) / self._scale
        looseness = (variances * self._meter_weight[columns]).max(1).tolist()
        for at, (hypothesis, gain) in enumerate(zip(hypotheses, gains, strict=True)):
            if hypothesis.cause is Cause.MISTAKE and steps[at, 0] < 0.5:
                gain = 0.0  # it can only be undone whole
            if hypothesis.removes_meters and gain * self._scale**2 < _AS_STATED**2:
                gain = 0.0
            merit = gain - price - hypothesis.penalty
            if merit > -AS_LIKELY or hypothesis.is_metered_open:
                numbers = tuple(steps[at].tolist()), tuple(std_devs[at].tolist())
                correction = Correction(hypothesis, *numbers)
                yield Candidate(correction, columns[at], steps[at], gain, merit, looseness[at])

    def _may_be_open(self, hypothesis: Hypothesis) -> bool:
        """Without a flow meter, the residuals must ask for most of the branch's flow to go."""
        if hypothesis.is_metered_open:
            return True
        whole = self.column.get(Parameter(Freedom.IMPEDANCE, hypothesis.place))
        at = self.column[Parameter(Freedom.REACTANCE, hypothesis.place)] if whole is None else whole
        return bool(self.gradient[at] > _OPENING * (self.information[at, at] + self._floor[at]))

    def _bad_members(self, group: Hypothesis) -> Iterator[Hypothesis]:
        """The group less the members that fit once the others are gone, if two or more are left."""
        columns = np.array(self._columns(group))
        matrix = self.information[np.ix_(columns, columns)] + np.diag(self._floor[columns])
        covariance, kept = np.linalg.inv(matrix), np.ones(len(columns), bool)
        errors = covariance @ self.gradient[columns]
        by_chance = 2 * np.log(max(len(columns) / _SMALL_GROUP, 1))  # one of many good ones is off
        while kept.sum() > 1:
            scores = np.where(kept, errors**2 / np.maximum(covariance.diagonal(), 1e-300), np.inf)
            least = int(np.argmax(scores <= scores.min() + 1e-3))  # rounding must not decide
            if scores[least] > FURTHER_METER + by_chance:
                members = tuple(
                    each for each, keep in zip(group.parameters, kept, strict=True) if keep
                )
                yield group._replace(parameters=members)
                return
            follows = covariance[least] / covariance[least, least]
            errors = errors - follows * errors[least]
            covariance = covariance - np.outer(follows, covariance[least])
            kept[least] = False

    def _splits(self, busbar: Hypothesis, price: float) -> Iterator[Candidate]:
        """The best few sets of ends to put on a section of their own."""
        freedoms = list(dict.fromkeys(each.freedom for each in busbar.parameters))
        ends = np.array([each.ends[0] for each in busbar.parameters[:: len(freedoms)]])
        columns = np.reshape(self._columns(busbar), (len(ends), len(freedoms))).T
        sections = np.arange(1, 2 ** len(ends) - 1)[:, None] >> np.arange(len(ends)) & 1
        block = self.information[columns[:, None, :, None], columns[None, :, None, :]]
        matrices = np.einsum("si,abij,sj->sab", sections, block, sections, optimize=len(ends) > 6)
        ridge = sections @ self._floor[columns].T + self._prior[columns[:, 0]]
        covariances = np.linalg.inv(matrices + ridge[:, :, None] * np.eye(len(freedoms)))
        gradients = sections @ self.gradient[columns].T
        offsets = np.einsum("sab,sb->sa", covariances, gradients)
        gains = (offsets * gradients).sum(1)
        for best in np.argsort(-gains.round(2), kind="stable")[:_SPLITS]:
            is_moved = sections[best] > 0
            moved = tuple(ends[is_moved].tolist())
            hypothesis = busbar._replace(
                parameters=tuple(Parameter(f, -1, moved) for f in freedoms)
            )
            std_devs = np.sqrt(abs(covariances[best].diagonal())) / self._scale
            correction = Correction(
                hypothesis, tuple(offsets[best].tolist()), tuple(std_devs.tolist())
            )
            steps = np.repeat(offsets[best], len(moved))
            merit = gains[best] - price - hypothesis.penalty
            yield Candidate(correction, columns[:, is_moved].ravel(), steps, gains[best], merit)

    def directions(self, candidates: Sequence[Candidate]) -> csr_array:
        """A row over all parameters for each candidate."""
        steps = np.concatenate([candidate.steps for candidate in candidates])
        columns = np.concatenate([candidate.columns for candidate in candidates])
        starts = np.cumsum([0, *(len(candidate.steps) for candidate in candidates)])
        return csr_array((steps, columns, starts), (len(candidates), len(self.gradient)))

    @np.errstate(over="ignore", invalid="ignore")  # an absurd value can make a gain infinite
    def picks(self, candidates: Sequence[Candidate]) -> list[Pick]:
        """The best candidate for each misfit, the largest first. No two picks overlap."""
        directions = self.directions(candidates)
        shared = directions @ (directions @ self.information).T
        own, pull = shared.diagonal() + 1e-300, directions @ self.gradient
        gain = pull**2 / own
        merit = np.array([candidate.merit for candidate in candidates])
        price = np.array([candidate.gain for candidate in candidates]) - merit
        is_open, pull_left, picks = merit > 0, pull.copy(), []
        while is_open.any():
            # Of near equals the first goes, so that rounding does not decide.
            best = int(np.argmax(is_open & (merit >= merit[is_open].max() * (1 - 1e-4) - 1e-3)))
            follows = shared[best] / own[best]
            rest = np.maximum(own - follows * shared[best], 1e-9 * own)
            gain_after = (pull - follows * pull[best]) ** 2 / rest
            is_same = abs(gain_after - gain) > _OVERLAP * gain
            is_same |= follows * shared[best] > (1 - _OVERLAP) * own
            is_replaced = is_same & ((gain_after < gain / 2) | (rest < 0.05 * own))
            is_replaced &= gain > _CONTENDING * gain[best]

            others = [at for at in np.flatnonzero(is_replaced).tolist() if at != best]
            others.sort(key=lambda at: -round(merit[at], 2))
            contenders = [candidates[at] for at in others]
            bend = _CURVATURE * min(1, gain[best] ** 0.5 / _FULLY_BENT)
            least = merit[best] - AS_LIKELY - bend * gain[best]
            chosen = candidates[best].hypothesis
            rivals = [
                each for each in contenders if each.merit > least and not each.extends(chosen)
            ]
            is_lone = not (is_same & (gain_after > price + _CURVATURE * gain[best])).any()
            picks.append(Pick(candidates[best], rivals, contenders, is_lone))
            pull_left -= follows * pull_left[best]
            is_open &= ~is_same & (pull_left**2 / own > price)
            is_open[best] = False
        return picks


def _size(hypothesis: Hypothesis) -> int:
    return len(hypothesis.parameters)
