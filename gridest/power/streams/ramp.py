"""How fast an area's flows grow or shrink together, which leaves all held ones wrong alike."""

import math

import numpy as np

from gridest.power.model.meters import Rows

_FLOWS = ("p", "q", "i")
_CHANCE = 3.0  # standard errors, within which a ramp is taken for noise
_STEEPEST = 0.01  # of a flow, a second: a larger change is a jump or an error, and has no say
_NOISE = 6.0  # standard deviations, by which two values of a steady flow may differ


class Ramp:
    """Each flow meter's latest change, and the `rate` that those show, as a share a second."""

    def __init__(self, rows: Rows) -> None:
        self.rate = 0.0
        self.speeds = np.zeros(len(rows))  # of each row at that rate, in deviations a second
        self._rows = np.flatnonzero(np.isin(rows.measurement_type, _FLOWS) & (rows.std_dev > 0))
        self._std_dev = rows.std_dev[self._rows]
        # In standard deviations and seconds.
        self._last, self._stamps, self._change, self._span = np.full((4, len(self._rows)), np.nan)

    def measure(self, values: np.ndarray, stamps: np.ndarray) -> None:
        """Compare the values that are known now with those of the last call."""
        sizes, stamps = values[self._rows] / self._std_dev, stamps[self._rows]
        is_renewed = stamps > self._stamps
        self._change[is_renewed] = (sizes - self._last)[is_renewed]
        self._span[is_renewed] = (stamps - self._stamps)[is_renewed]
        self._last, self._stamps = sizes, stamps

        reach = (sizes - self._change / 2) * self._span  # the change at a rate of 1
        counts = abs(self._change) <= _NOISE + _STEEPEST * abs(reach)
        # Slow meters show a ramp best, and those that were just renewed show it first.
        groups = counts, counts & is_renewed
        self.rate = max(_significant_rate(self._change[each], reach[each]) for each in groups)
        self.speeds[self._rows] = np.nan_to_num(self.rate * abs(sizes))


def _significant_rate(change: np.ndarray, reach: np.ndarray) -> float:
    """By least squares. A change has the noise of two values."""
    weight, moment = np.sum(reach**2), abs(np.sum(reach * change))  # BLAS would wake its threads
    return float(moment / weight) if moment > _CHANCE * math.sqrt(2 * weight) else 0.0
