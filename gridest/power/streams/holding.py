"""Values that come less often than the estimates: how long they serve, and how well."""

import math
from typing import NamedTuple

import numpy as np

from gridest.core.errors import InputError
from gridest.power.equations.models import wrapped
from gridest.power.model.controls import STATUS, Control, Controls
from gridest.power.model.meters import Rows
from gridest.power.streams.ramp import Ramp
from gridest.power.streams.times import seconds_of

_DRIFT_TIME = 1.0  # seconds in which a quantity wanders by as much as its meter's deviation
_TOGETHER = 16.0  # times its size that a ramp's drift counts, as it never averages out
_ROUNDING = 1e-3  # seconds, of time stamps
_RAMP_TIME = 1.0  # seconds between two measurements of the ramp
_PATIENCE = 1.0  # seconds for which the factors may stay out of date, if few of them are
_FEW = 0.5  # of the values that are held
_LONGEST_COAST = 0.25  # seconds for which the frequency may be taken as constant
_MOST_WITNESSES = 64  # angles from which a turn is measured
_STRAY = math.radians(2)  # an angle that turns otherwise than the rest has no say


def check_hold(hold: float) -> float:
    if (
        isinstance(hold, bool)
        or not isinstance(hold, int | float | np.number)
        or not 0 <= hold < math.inf
    ):
        raise InputError(f"hold must be a number of seconds from 0, not {hold!r}")
    return hold


def widening_at(age: np.ndarray, drift: np.ndarray) -> np.ndarray:
    """The power of two nearest to what a random walk and a ramp's `drift` make of the noise."""
    growth = 1 + np.maximum(age - _ROUNDING, 0) / _DRIFT_TIME + (_TOGETHER * drift) ** 2
    return 2.0 ** np.round(np.log2(growth) / 2)


def common_turn(before: np.ndarray, after: np.ndarray) -> float:
    """How far angles have turned together, in radians. NaN if none is known at both times."""
    steps = after - before
    steps = steps[np.isfinite(steps)]
    if not len(steps):
        return math.nan
    steps = steps[:: 1 + len(steps) // _MOST_WITNESSES]
    about = np.angle(np.exp(1j * steps).sum())
    apart = np.sort(wrapped(steps - about))
    # Unlike a median's, the errors of a mean cancel from one step to the next.
    is_usual = abs(apart - apart[len(apart) // 2]) < _STRAY
    return float(about + apart[is_usual].mean())


class Holder:
    """The last value of each row, for `hold` seconds.

    Unless the rows are those of the `whole_grid`, their angles must keep up with other areas'.
    """

    def __init__(self, rows: Rows, hold: float, whole_grid: bool) -> None:
        self._hold = check_hold(hold)
        self._values = np.full(len(rows), np.nan)
        self._stamps = np.full(len(rows), -np.inf)
        self._time = self._valid_since = self._widened_at = -math.inf
        self._statuses: dict[Control, float] = {}
        self._widening: np.ndarray | None = None
        self._angles = _Angles(rows, whole_grid)
        self._ramp, self._measured_at = Ramp(rows), -math.inf

    @property
    def expiry(self) -> float:
        """The last time at which any value is still held."""
        newest = self._stamps.max(initial=-np.inf, where=~np.isnan(self._values))
        return float(newest) + self._hold + _ROUNDING

    @property
    def oldest(self) -> float:
        """The earliest time stamp of the values that are held."""
        return float(self._stamps.min(initial=self._time, where=~np.isnan(self._values)))

    def follow(self, time: float, controls: Controls) -> None:
        """What was measured before something switched is of another grid, and is forgotten."""
        for control, value in controls.items():
            if control.attribute == STATUS and self._statuses.get(control) != value:
                self._statuses[control] = value
                self._valid_since = max(self._valid_since, time - _ROUNDING)

    def step(
        self, time: float, values: np.ndarray, stamps: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Take new values, NaN where there are none. Return all values, and their widening.

        `stamps` are when they were measured, by default at `time`. Angles must be of that time.
        """
        is_new = ~np.isnan(values)
        if stamps is not None:
            is_new &= stamps >= self._stamps
        was_held = self._stamps < self._time - _ROUNDING
        self._angles.turn(self._values, time, values)
        np.copyto(self._values, values, where=is_new)
        np.copyto(self._stamps, time if stamps is None else stamps, where=is_new)
        earliest = max(time - self._hold - _ROUNDING, min(self._valid_since, time))
        self._values[self._stamps < earliest] = np.nan
        self._time = time
        if time - self._measured_at >= _RAMP_TIME - _ROUNDING:
            self._ramp.measure(self._values, self._stamps)
            self._measured_at = time
        self._widen(was_held)
        return self._values.copy(), self._widening

    def _widen(self, was_held: np.ndarray) -> None:
        """Every change costs a factorization, so a few that are due wait for others."""
        is_known = ~np.isnan(self._values)
        is_held = is_known & (self._stamps < self._time - _ROUNDING)
        if self._ramp.rate:  # a slow meter's factor must serve for the second to come
            aged = np.flatnonzero(is_held | is_known & was_held)
        else:
            aged = np.flatnonzero(is_known & (self._stamps < self._time - _DRIFT_TIME - _ROUNDING))
        if self._widening is None and not len(aged):
            return
        age = self._time - self._stamps[aged]
        seconds = np.maximum(np.ceil(age - _ROUNDING), 1)
        wanted = np.ones(len(is_known))
        wanted[aged] = widening_at(age, self._ramp.speeds[aged] * seconds)
        outdated = np.count_nonzero(wanted != (1 if self._widening is None else self._widening))
        is_due = self._time - self._widened_at >= _PATIENCE - _ROUNDING
        if outdated > (0 if is_due else _FEW * np.count_nonzero(is_held)):
            self._widening = wanted if wanted.max() > 1 else None
            self._widened_at = self._time


class Held(NamedTuple):
    """A scan's values, with those of earlier scans in its blanks."""

    values: np.ndarray
    widening: np.ndarray | None = None
    span: tuple[float, float] | None = None  # the time of the oldest value, and the scan's own


class ScanHolder:
    """Holds values from one scan of a table to the next. With no `hold`, it holds none."""

    def __init__(self, rows: Rows, hold: float | None, whole_grid: bool) -> None:
        self._rows, self._hold, self._whole_grid = rows, hold, whole_grid
        self._holder: Holder | None = None
        self._time = -math.inf

    def fill(self, label: str, values: np.ndarray, controls: Controls) -> Held:
        if self._hold is None:
            return Held(values)
        try:
            time = seconds_of(label)
        except InputError as error:
            raise InputError(f"hold needs the scans' times, but {error}") from None
        if self._holder is None or time < self._time:  # what is held would be from the future
            self._holder = Holder(self._rows, self._hold, self._whole_grid)
        self._time = time
        self._holder.follow(time, controls)
        values, widening = self._holder.step(time, values)
        return Held(values, widening, (self._holder.oldest, time))


class _Angles:
    """Off nominal frequency all angles turn together, so those that are held must be turned."""

    def __init__(self, rows: Rows, whole_grid: bool) -> None:
        self._whole_grid = whole_grid
        self._rows = np.flatnonzero(np.isin(rows.measurement_type, ("va", "ia")))
        self._voltages = np.flatnonzero(rows.measurement_type == "va")
        names = rows.name[(rows.measurement_type == "ia") & (rows.name != "")]
        self._currents = np.flatnonzero((rows.measurement_type == "i") & np.isin(rows.name, names))
        self._fresh_at = -math.inf  # the last time with any fresh angle
        self._witnesses = np.full(len(self._voltages), np.nan)  # the voltages' then, in radians
        self._speed = 0.0  # radians a second, until then
        self._coast = 0.0  # seconds for which that speed can be relied on
        self._coasted = 0.0  # radians by which the held ones have been turned since

    def turn(self, held: np.ndarray, time: float, fresh: np.ndarray) -> None:
        """Bring the `held` angles to this time. Drop them if nothing tells how far they turned."""
        if not len(self._rows):
            return
        is_fresh, elapsed = ~np.isnan(fresh[self._rows]), time - self._fresh_at
        has_fresh, voltages = is_fresh.any(), np.radians(fresh[self._voltages])
        turn = common_turn(self._witnesses, voltages)
        if not math.isnan(turn):
            self._speed = turn / max(elapsed, _ROUNDING)
            self._coast = min(elapsed, _LONGEST_COAST)
        elif elapsed <= self._coast + _ROUNDING:
            turn = self._speed * elapsed
            self._coast -= elapsed if has_fresh else 0
        elif self._whole_grid and not has_fresh:  # then only their differences count
            turn = self._coasted

        rows = self._rows[~is_fresh]
        held[rows] = np.degrees(wrapped(np.radians(held[rows]) + turn - self._coasted))
        if math.isnan(turn):  # without its angle, a PMU's current fits a flow either way
            held[self._currents] = np.nan
        if has_fresh:
            self._fresh_at, self._coasted = time, 0.0
            self._witnesses = np.where(
                np.isnan(voltages), np.radians(held[self._voltages]), voltages
            )
        elif not math.isnan(turn):
            self._coasted = turn
