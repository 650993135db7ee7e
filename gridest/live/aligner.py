"""From values that arrive at any time, to frames that go out in order and at the rate."""

import heapq
import itertools
import math
import threading
import time as system_time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gridest.core.errors import InputError
from gridest.live.clock import NEAR, Pace, common_lead
from gridest.live.feed import Frame, Sink
from gridest.live.sinks import FeedSink, Late, Names
from gridest.power.model.controls import Control
from gridest.power.model.parts import Part
from gridest.power.streams.holding import Holder

_USUAL_WAIT, _USUAL_HOLD = 0.1, 10.0  # seconds
_FEWEST_HELD = 2.5  # frames, at a rate so low that the usual hold would not reach the next
_BACKLOG = 0.25  # seconds of frames that a late `take` still gets
_STALL = 1.0  # seconds of frames that it gets after one delay, such as a search for an error
_SPARE_SLOTS = 16
_MOST_CONTROLS = 100_000  # that wait for their time
_ROUNDING = 1e-6  # seconds: a float has no finer digits for a time since 1970


class Clocks(Protocol):
    """As the module `time`."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


@dataclass
class _Slot:
    """What has come for one frame."""

    samples: dict[Pace, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # rows, values
    singles: dict[int, tuple[float, float]] = field(default_factory=dict)  # by row: stamp, value


class Aligner:
    """Feeds put values into its sinks from their own threads, and one thread takes the frames.

    rate: frames a second.
    wait: seconds for which a frame waits for PMUs that are behind the quickest.
    hold: seconds for which a value serves. By default 10, or 2.5 frames if that is longer.
    wake: called in a feed's thread when a frame is complete, or due sooner than was last said.
    """

    def __init__(
        self,
        part: Part,
        rate: float,
        wait: float | None = None,
        hold: float | None = None,
        wake: Callable[[], object] = lambda: None,
        clocks: Clocks = system_time,
    ) -> None:
        if not 0 < rate < math.inf:
            raise InputError(f"rate must be a positive number of frames a second, not {rate}")
        wait = _USUAL_WAIT if wait is None else wait
        if not 0 <= wait <= NEAR:
            raise InputError(f"wait must be from 0 to {NEAR:g} seconds, not {wait}")
        self.rate, self.wake = rate, wake
        self.hold = max(_USUAL_HOLD, _FEWEST_HELD / rate) if hold is None else hold
        self.skipped = 0  # frames
        self.stopped = threading.Event()
        rows = part.meters.rows
        self._wait, self._clocks, self._names = wait, clocks, Names(part)
        self._is_angle = np.isin(rows.measurement_type, ("va", "ia"))
        self._holder = Holder(rows, self.hold, whole_grid=len(part.layout.names) == 1)
        self._backlog = max(round(_BACKLOG * rate), 1)
        self._stall = max(round(_STALL * rate), 1)
        self._most_behind = self._stall  # frames, of which the next `take` skips none
        self._most_slots = math.ceil((NEAR + wait) * rate) + self._backlog + _SPARE_SLOTS

        self._lock = threading.Lock()
        self._sinks: dict[str, FeedSink] = {}
        self._slots: dict[int, _Slot] = {}
        self._next = -math.inf  # all frames before this number are done with
        self._last_held = -math.inf  # the number of the last frame that a held value reaches
        self._first_heard = math.inf
        self._promised = math.inf  # what `next_due` last said
        self._coming: list[tuple[float, int, Control, float]] = []  # a heap, by time and arrival
        self._arrivals = itertools.count()
        self._controls: dict[Control, float] = {}  # replaced, never changed: frames share it
        self._stated_at: dict[Control, float] = {}

    def sink(self, name: str) -> Sink:
        """The way in for the feed of this name."""
        with self._lock:
            if name not in self._sinks:
                self._sinks[name] = FeedSink(name, self._names, self)
            return self._sinks[name]

    def take(self, now: float) -> list[Frame]:
        """The frames that are ready at this monotonic time, oldest first."""
        with self._lock:
            newest = self._newest_ready(now)
            self._shed_overload(newest)
            frames = []
            while (number := self._upcoming()) <= newest:
                frame = self._close(int(number))
                if not np.isnan(frame.values).all():
                    frames.append(frame)
            self._promised = self._due(now)
            return frames

    def next_due(self) -> float:
        """The monotonic time at which `take` has a frame if nothing more arrives, or infinity."""
        with self._lock:
            self._promised = self._due(self._clocks.monotonic())
            return self._promised

    def stop(self) -> None:
        """Tell the feeds to end."""
        self.stopped.set()

    # What the sinks call.

    def arrival(self, time: float) -> float:
        """The computer's time, at which a value with this stamp has come."""
        wall = self._clocks.time()
        if not abs(time) < 1e15:
            raise InputError(f"{time} is not a time")
        if time > wall + NEAR:
            raise InputError(f"a time stamp is {time - wall:,.0f} s ahead of this computer's clock")
        return wall

    def announce(self, pace: Pace, period: float) -> None:
        with self._lock:
            pace.period, pace.heard = period, self._clocks.monotonic()

    def add_value(self, pace: Pace, time: float, row: int, value: float) -> None:
        own = round(time * self.rate)
        with self._lock:
            number, now = int(max(own, self._next)), self._clocks.monotonic()
            if number > own and number / self.rate - time > self.hold:
                raise Late(self._lateness(time))
            # A frame waits for stamps that lie after its time, if such are the feed's habit.
            is_news = pace.period is None and pace.hear(min(time, own / self.rate), now)
            if number > own and self._is_angle[row]:
                raise Late(self._lateness(time))
            is_news |= number not in self._slots
            singles, middle = self._slot(number, now).singles, number / self.rate
            if row not in singles or abs(time - middle) <= abs(singles[row][0] - middle):
                singles[row] = time, value
            is_sooner = is_news and self._is_sooner(now)
        if is_sooner:
            self.wake()

    def add_sample(
        self, pace: Pace, time: float, rows: np.ndarray, values: np.ndarray | None
    ) -> None:
        """`values` is None for a sample between frames."""
        assert pace.period is not None
        number = round(time * self.rate)
        with self._lock:
            now = self._clocks.monotonic()
            if number < self._next and self._next / self.rate - time > max(self.hold, NEAR):
                raise Late(self._lateness(time))
            pace.hear(time, now)
            if time <= now + pace.lead + 2.5 * pace.period:  # or else the next one will tell
                is_given = values is not None or time * self.rate > number
                pace.newest = number if is_given else number - 1
                pace.awaited = max(pace.newest + 1, round((time + pace.period) * self.rate))
            if values is not None:
                if number < self._next:
                    raise Late(self._lateness(time))
                self._slot(number, now).samples[pace] = rows, values
            is_sooner = self._is_sooner(now)
        if is_sooner:
            self.wake()

    def add_control(self, time: float, control: Control, value: float) -> None:
        """However old its stamp, it is the latest word on the device. So it moves no clock."""
        with self._lock:
            heapq.heappush(self._coming, (time, next(self._arrivals), control, value))
            if len(self._coming) > _MOST_CONTROLS:
                self._apply_controls(heapq.nsmallest(_MOST_CONTROLS // 2, self._coming)[-1][0])

    # All below is under the lock.

    def _lateness(self, time: float) -> str:
        return f"a value came {self._next / self.rate - time:,.2f} s behind the frames"

    def _slot(self, number: int, now: float) -> _Slot:
        self._first_heard = min(self._first_heard, now)
        if number not in self._slots and len(self._slots) >= self._most_slots:
            self._skip_to(min(self._newest_ready(now) - self._backlog + 1, number))
            if len(self._slots) >= self._most_slots:
                furthest = max(self._slots)
                if number > furthest:
                    raise InputError("a time stamp is too far ahead of the other feeds'")
                del self._slots[furthest]
        return self._slots.setdefault(number, _Slot())

    def _is_sooner(self, now: float) -> bool:
        due = self._due(now)
        is_sooner, self._promised = due < self._promised, min(due, self._promised)
        return is_sooner

    def _upcoming(self) -> float:
        """The number of the next frame with any value, or infinity."""
        if self._next <= self._last_held and self._next > -math.inf:
            return self._next
        return min(self._slots, default=math.inf)

    def _outlook(self, now: float) -> tuple[float, float, float, float]:
        """The feeds' lead, the last frames that all PMUs and any PMU have given, and the start."""
        paces = [sink.pace for sink in self._sinks.values()]
        wall = self._clocks.time() + now - self._clocks.monotonic()
        lead = common_lead(paces, now, wall, self._wait)
        # One that is always too late is not worth the wait. One that is just announced may be.
        awaited = [
            pace
            for pace in paces
            if pace.is_delivering(now) and not -math.inf < pace.lead < lead - self._wait
        ]
        by_all = min((pace.awaited - 1 for pace in awaited), default=-math.inf)
        by_any = max((pace.newest for pace in awaited), default=-math.inf)
        # Frames never go back, so a lone stamp that the clock does not bear out gets a moment
        # in which the next can contradict it.
        is_sure = any(pace.is_confirmed for pace in paces) or abs(now + lead - wall) <= NEAR
        return lead, by_all, by_any, -math.inf if is_sure else self._first_heard + self._wait

    def _newest_ready(self, now: float) -> float:
        lead, by_all, by_any, start = self._outlook(now)
        if lead == -math.inf or now < start:
            return -math.inf
        present = math.floor((now + lead + _ROUNDING) * self.rate)
        overdue = math.floor((now + lead + _ROUNDING - self._wait) * self.rate)
        return max(overdue, min(by_all, max(by_any, present)))

    def _due(self, now: float) -> float:
        number = self._upcoming()
        lead, by_all, by_any, start = self._outlook(now)
        due = number / self.rate - lead
        if number > by_all:
            due += self._wait
        elif number <= by_any:
            due = min(due, now)
        return max(due, start)

    def _shed_overload(self, newest: float) -> None:
        """The frames of one stall all go out, as long as the estimator is catching up."""
        behind = newest - self._upcoming() + 1
        if behind <= self._backlog:
            self._most_behind = self._stall
        elif behind <= self._most_behind:
            self._most_behind = int(behind) - 1
        else:
            self._most_behind = self._backlog
            self._skip_to(newest - self._backlog + 1)

    def _skip_to(self, first: float) -> None:
        """Frames before this number do not go out, but their values are held."""
        while (number := self._upcoming()) < first:
            if number not in self._slots:
                self._next = min(first, self._last_held + 1, min(self._slots, default=first))
                self.skipped += int(self._next - number)
                continue
            self._close(int(number))
            self.skipped += 1

    def _close(self, number: int) -> Frame:
        time, slot = number / self.rate, self._slots.pop(number, _Slot())
        values, stamps = np.full(len(self._is_angle), np.nan), None
        for rows, sample in slot.samples.values():
            if len(slot.samples) > 1:  # two feeds may bring the same PMU, and one of them a blank
                sample = np.where(np.isnan(sample), values[rows], sample)
            values[rows] = sample
        if slot.singles:
            rows, stamps = np.fromiter(slot.singles, int), np.full(len(values), time)
            stamps[rows], values[rows] = np.array(list(slot.singles.values())).T
        self._apply_controls(time + 0.5 / self.rate - _ROUNDING)
        values, widening = self._holder.step(time, values, stamps)
        self._next = number + 1
        self._last_held = float(np.floor(self._holder.expiry * self.rate))
        return Frame(number, time, values, widening, self._controls)

    def _apply_controls(self, until: float) -> None:
        changes = {}
        while self._coming and self._coming[0][0] <= until:
            time, _, control, value = heapq.heappop(self._coming)
            if time >= self._stated_at.get(control, -math.inf):
                self._stated_at[control], changes[control] = time, value
                self._holder.follow(time, {control: value})
        if any(self._controls.get(control) != value for control, value in changes.items()):
            self._controls = self._controls | changes
