"""The best explanation of each misfit of a trial, as the linear model sees it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gridest.power.diagnosis.corrections import parameter_values
from gridest.power.diagnosis.hypotheses import Cause, Hypothesis
from gridest.power.diagnosis.selection import Candidate, LinearModel, Pick
from gridest.power.diagnosis.sensitivity import Sensitivity
from gridest.power.diagnosis.trials import Trial
from gridest.power.team.solver import Solver

DISTORTING = 30.0**2  # an error with this gain bends the linear model
_OPEN_SHARE = 0.02  # of the largest gain, at which a branch that reads zero is tried as open
_REPEATABLE = (Cause.METER_GROUP, Cause.WHOLE_GROUP, Cause.IMPEDANCE)  # at one place
_STATUSES = (Cause.OPEN_BRANCH, Cause.CLOSED_BRANCH)


class Picking(NamedTuple):
    """The picks, the largest first, and what they rest on."""

    picks: list[Pick]
    model: LinearModel
    sensitivity: Sensitivity


def pick_among(
    hypotheses: Sequence[Hypothesis],
    trial: Trial,
    solver: Solver,
    scale: float,
    price: float,
    rejected: Collection[Hypothesis] = (),
) -> Picking:
    """The solver stands at the trial, with a fresh factor. Any error must explain `price`."""
    taken = {(each.hypothesis.cause, each.hypothesis.place) for each in trial.corrections}
    taken = {(cause, place) for cause, place in taken if cause not in _REPEATABLE}
    hypotheses = [h for h in hypotheses if (h.cause, h.place) not in taken and not undoes(h, trial)]
    accepted = list(dict.fromkeys(each for each, _ in parameter_values(trial.corrections)))
    proposed = [each for hypothesis in hypotheses for each in hypothesis.parameters]
    parameters = list(dict.fromkeys(accepted + proposed))

    sensitivity = Sensitivity(solver, trial.areas, parameters)
    numbers = sensitivity.gradient, sensitivity.information, sensitivity.weight
    model = LinearModel(parameters, len(accepted), *numbers, scale)
    candidates = [c for c in model.candidates(hypotheses, price) if c.hypothesis not in rejected]
    picks = model.picks(candidates) if candidates else []
    if picks and picks[0].best.gain > DISTORTING:
        picks[0].contenders.extend(_idle_branches(candidates, picks[0]))
    return Picking(picks, model, sensitivity)


def undoes(hypothesis: Hypothesis, trial: Trial) -> bool:
    """Whether it would switch back a branch whose status has been corrected."""
    return hypothesis.cause in _STATUSES and any(
        other.cause in _STATUSES and hypothesis.place in other.branches
        for other, _, _ in trial.corrections
    )


def _idle_branches(candidates: Sequence[Candidate], pick: Pick) -> list[Candidate]:
    """Opening a heavily loaded branch can change more than the linear model foresees."""
    known = {each.hypothesis for each in (pick.best, *pick.contenders)}
    idle = [c for c in candidates if c.hypothesis.is_metered_open and c.hypothesis not in known]
    idle.sort(key=lambda each: -round(each.gain, 1))
    return [each for each in idle[:2] if each.gain > _OPEN_SHARE * pick.best.gain]
