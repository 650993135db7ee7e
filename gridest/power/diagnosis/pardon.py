"""An error that was accepted beside larger ones may no longer stand out once those are gone."""

import math

import numpy as np

from gridest.power.diagnosis.hypotheses import FURTHER_METER, Cause, Correction
from gridest.power.diagnosis.residuals import Residuals
from gridest.power.diagnosis.trials import Bench


class Review:
    """Of a trial's corrections, by its residuals."""

    def __init__(self, bench: Bench, residuals: Residuals) -> None:
        self._price, self._scale = bench.price, residuals.scale
        lists = []
        for area, size in zip(bench.team.areas, residuals.sizes_if_restored, strict=True):
            fits = size < bench.limit
            lists.append(np.column_stack([area.channels.key[fits], size[fits] ** 2]))
        # The squared normalized residuals of the removed readings that would fit, by their keys.
        self._squares = dict(bench.team.relay.rows(lists, 2).tolist())

    def still_wrong(self, correction: Correction) -> Correction | None:
        """The correction itself, or some of its meters, or nothing."""
        hypothesis, values, std_devs = correction
        if hypothesis.is_discrete:
            return correction
        if hypothesis.is_continuous:
            pairs = zip(values, std_devs, strict=True)
            size = sum((value / std_dev) ** 2 for value, std_dev in pairs)
            return correction if size > FURTHER_METER * self._scale**2 else None
        least = self._price if hypothesis.cause is Cause.METER else FURTHER_METER
        wrong = [
            at
            for at, each in enumerate(hypothesis.parameters)
            if self._squares.get(each.place, math.inf) > least
        ]
        if len(wrong) == len(values):
            return correction
        if not wrong:
            return None
        return Correction(
            hypothesis._replace(parameters=tuple(hypothesis.parameters[at] for at in wrong)),
            tuple(values[at] for at in wrong),
            tuple(std_devs[at] for at in wrong),
        )
