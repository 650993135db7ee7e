"""The aligner, on a clock that the tests move."""

import math
import threading
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest

from gridest import Estimator
from gridest.core.errors import InputError
from gridest.live.aligner import Aligner
from gridest.live.feed import Phasor
from gridest.power.model.controls import Control
from tests.power.common import case

START = 1_800_000_000  # the computer's time at first
RATE = 30
V_A, VA_A, V_B, VA_B, I_B, IA_B, FLOW, OTHER = range(8)


@cache
def part(areas=1):
    rows = [
        ("A/V", "v", "bus", 0, None),
        ("A/V", "va", "bus", 0, None),
        ("B/V", "v", "bus", 1, None),
        ("B/V", "va", "bus", 1, None),
        ("B/I", "i", "line", 0, "to"),
        ("B/I", "ia", "line", 0, "to"),
        ("Flow", "p", "line", 0, "from"),
        ("Other", "q", "line", 0, "from"),
    ]
    columns = ["name", "measurement_type", "element_type", "element", "side"]
    meters = pd.DataFrame(rows, columns=columns).assign(value=1.0, std_dev=0.1)
    if areas == 1:
        return Estimator(case("case14"), meters, method="central")._parts[0]
    halves = {bus: "west" if bus < 5 else "east" for bus in range(14)}
    parts = Estimator(case("case14"), meters, areas=halves)._parts
    return next(each for each in parts if each.name == "west")


class Bench:
    """An aligner, its clock, and the frames that it has given with the time of each."""

    def __init__(self, rate=RATE, areas=1, start=START, **options):
        self.now, self.start, self.woken = 0.0, start, 0
        self.aligner = Aligner(part(areas), rate, wake=self.wake, clocks=self, **options)
        self.scada = self.aligner.sink("scada")
        self.frames, self.times = [], []

    def time(self):
        return START + self.now

    def monotonic(self):
        return self.now

    def wake(self):
        self.woken += 1

    def pmu(self, station, rate=RATE, slip=0.0):
        """A function that sends the sample of a time. Its magnitude tells which that was."""
        inlet = self.aligner.sink(station).phasors([Phasor(f"{station}/V", False)], rate)
        volts = 135e3 / math.sqrt(3)

        def send(at):
            angle = math.remainder(2 * math.pi * slip * at + 0.2 * (station == "B"), 2 * math.pi)
            inlet.put(self.start + at, np.array([volts * (1 + at)]), np.array([angle]))

        return send

    def run_to(self, end):
        """As a service that sleeps until the next frame is due."""
        while (due := self.aligner.next_due()) <= end:
            self.now = max(self.now, due)
            before = len(self.frames)
            self.take()
            assert len(self.frames) > before or self.aligner.next_due() > self.now
        self.now = end

    def take(self):
        frames = self.aligner.take(self.now)
        self.frames += frames
        self.times += [self.now] * len(frames)

    def play(self, events, end):
        """Events are an arrival time, a function and its arguments."""
        for at, send, *arguments in sorted(events, key=lambda event: event[0]):
            self.run_to(at)
            send(*arguments)
        self.run_to(end)

    def numbers(self):
        return [frame.number - round(self.start * self.aligner.rate) for frame in self.frames]

    def column(self, row):
        return np.array([frame.values[row] for frame in self.frames])

    def delays(self):
        return np.array(self.times) - np.array(self.numbers()) / self.aligner.rate


def samples(send, rate, first, last, delay=0.02):
    return [(n / rate + delay, send, n / rate) for n in range(first, last)]


def test_phasors_arrive_in_the_units_of_their_rows():
    bench = Bench()
    sink = bench.aligner.sink("pmu")
    inlet = sink.phasors([Phasor("b/i", True), Phasor("X/V", False), Phasor("B/V", False)], RATE)
    assert "1 of 3 channels" in sink.status.remark and "X/V" in sink.status.remark
    inlet.put(START, np.array([250, 1, 1.02 * 135e3 / 3**0.5]), np.array([-np.pi / 6, 0, np.inf]))
    (frame,) = bench.aligner.take(0)
    assert (frame.number, frame.time, frame.widening) == (START * RATE, START, None)
    np.testing.assert_allclose(frame.values[[I_B, IA_B, V_B, VA_B]], [0.25, -30, 1.02, np.nan])
    assert bench.woken == sink.status.dropped == 1


def test_a_frame_goes_when_all_have_given_it_and_a_dead_feed_is_soon_not_waited_for():
    bench = Bench()
    a, b = bench.pmu("A"), bench.pmu("B")
    events = samples(a, RATE, 0, 120) + samples(b, RATE, 0, 30, 0.07)
    bench.play(events + samples(b, RATE, 90, 120, 0.07), 4.05)
    assert bench.numbers() == list(range(120))
    np.testing.assert_allclose(bench.column(V_A), 1 + np.arange(120) / RATE)
    np.testing.assert_allclose(bench.column(V_B)[92:], 1 + np.arange(92, 120) / RATE)
    delays = bench.delays()
    np.testing.assert_allclose(delays[:30], 0.07, atol=1e-5)
    np.testing.assert_allclose(delays[30:40], 0.12, atol=1e-5)
    np.testing.assert_allclose(delays[50:90], 0.02, atol=1e-5)
    np.testing.assert_allclose(delays[92:], 0.07, atol=1e-5)


def test_a_feed_that_is_always_too_late_is_counted_and_not_waited_for():
    bench = Bench()
    events = samples(bench.pmu("A"), RATE, 0, 60) + samples(bench.pmu("B"), RATE, 0, 50, 0.3)
    bench.play(events, 2)
    np.testing.assert_allclose(bench.delays()[15:], 0.02, atol=1e-5)
    assert bench.aligner.sink("B").status.late == 50


def test_the_frames_follow_a_feed_whose_delay_grows():
    bench = Bench()
    a = bench.pmu("A")
    bench.play(samples(a, RATE, 0, 30) + samples(a, RATE, 30, 120, 0.8), 4.8)
    assert bench.numbers() == list(range(120))
    np.testing.assert_allclose(bench.column(V_A)[85:], 1 + np.arange(85, 120) / RATE)


@pytest.mark.parametrize("rate", [120, 60, 50, 25, 10, 1])
def test_a_pmu_at_another_rate_keeps_its_angle_to_the_others_off_nominal_frequency(rate):
    bench = Bench(areas=2)
    events = samples(bench.pmu("A", slip=0.4), RATE, 0, 90)
    bench.play(events + samples(bench.pmu("B", rate, slip=0.4), rate, 0, 3 * rate), 3)
    assert bench.numbers() == list(range(90))
    apart = (bench.column(VA_B) - bench.column(VA_A)) % 360
    np.testing.assert_allclose(apart, np.degrees(0.2), atol=1e-3)
    assert bench.delays().max() < 0.04
    if rate >= RATE:
        np.testing.assert_allclose(bench.column(V_B), bench.column(V_A), atol=0.5 / rate + 1e-5)
    if rate % RATE == 0:
        np.testing.assert_allclose(bench.column(V_B), bench.column(V_A))


@pytest.mark.parametrize("areas", [1, 2])
def test_with_no_fresh_angle_they_keep_turning_briefly_and_then_serve_only_a_whole_grid(areas):
    bench = Bench(areas=areas)
    bench.play(samples(bench.pmu("A", 10, slip=0.1), 10, 0, 10), 2)
    angles = bench.column(VA_A)
    np.testing.assert_allclose(angles[3:30], 36 * np.arange(3, 30) / RATE, atol=1e-3)
    assert np.isnan(angles[31:]).all() if areas == 2 else np.isfinite(angles).all()
    assert np.isfinite(bench.column(V_A)).all()


def test_a_held_angle_is_dropped_when_nothing_ties_it_to_the_fresh_ones():
    bench = Bench()
    events = samples(bench.pmu("A", slip=0.1), RATE, 0, 10)
    bench.play(events + samples(bench.pmu("B", slip=0.1), RATE, 40, 50), 1.66)
    assert np.isnan(bench.column(VA_A)[40:]).all() and np.isfinite(bench.column(VA_B)[40:]).all()


@pytest.mark.parametrize("start", [START, 1_200_000_000, 0])
@pytest.mark.parametrize(
    ("rate", "period", "phase"), [(60, 1 / 60, 0), (30, 2, 0), (1, 4, 0), (1 / 60, 60, 10)]
)
def test_scada_alone_gives_every_frame_until_its_values_are_too_old(start, rate, period, phase):
    bench = Bench(rate, start=start)
    stamps = [phase + n * period for n in range(5)]
    events = [(at + 0.3, bench.scada.put, start + at, "flow", n) for n, at in enumerate(stamps)]
    bench.play(events, 1000)
    last = math.floor((stamps[-1] + bench.aligner.hold) * rate + 1e-6)
    assert bench.numbers() == list(range(last + 1))
    expected = np.minimum((np.arange(last + 1) / rate + 1e-6) // period, 4)
    np.testing.assert_array_equal(bench.column(FLOW), expected)
    np.testing.assert_allclose(bench.delays(), phase + 0.4, atol=1e-4)
    assert (bench.aligner.next_due(), bench.aligner.skipped) == (math.inf, 0)
    assert bench.woken


def test_the_deviation_doubles_after_1_7_and_31_seconds_and_its_array_is_reused():
    bench = Bench(10, hold=40)
    bench.play([(0, bench.scada.put, START, "Flow", 5.0)], 100)
    factors = [1 if frame.widening is None else frame.widening[FLOW] for frame in bench.frames]
    assert factors == [1] * 11 + [2] * 60 + [4] * 240 + [8] * 90
    assert len({id(frame.widening) for frame in bench.frames}) == 4


def test_scada_that_is_seconds_behind_the_pmus_is_held_by_its_own_stamp():
    bench = Bench()
    events = samples(bench.pmu("A"), RATE, 0, 90)
    events += [(2.01, bench.scada.put, START + at, "Flow", at) for at in (0.5, 0.2)]
    events += [(2.5, bench.scada.put, START + at, "Flow", at) for at in (0.1, -60)]
    bench.play([*events, (2.5, bench.scada.put, START + 1, "va.bus.1", 3.0)], 3)
    assert (bench.column(FLOW)[60:] == 0.5).all() and bench.frames[60].widening[FLOW] == 2
    assert bench.scada.status.late == 2 and np.isnan(bench.column(VA_B)).all()
    np.testing.assert_allclose(bench.delays(), 0.02, atol=1e-5)


@pytest.mark.parametrize("start", [START, 1_200_000_000])
@pytest.mark.parametrize("error", [3, 1e4, 1e9, -3, -1e8, math.nan, math.inf])
@pytest.mark.parametrize("place", [1, 2, 20])
@pytest.mark.parametrize("kind", ["pmu", "scada"])
def test_one_wild_stamp_costs_no_other_frame(start, error, place, kind):
    bench = Bench(start=start)
    send = (
        bench.pmu("A")
        if kind == "pmu"
        else lambda at: bench.scada.put(start + at, "v.bus.0", 1 + at)
    )
    events = samples(send, RATE, 0, 40)
    events[place] = (events[place][0], send, place / RATE + error)
    if kind == "pmu" and not math.isfinite(error):
        inlet = bench.aligner.sink("A").phasors([Phasor("A/V", False)], RATE)
        events[place] = (events[place][0], inlet.put, error, np.ones(1), np.ones(1))
    bench.play(events, 1.43)
    found = dict(zip(bench.numbers(), bench.column(V_A), strict=True))
    for number in {*range(40)} - {place}:
        assert found[number] == pytest.approx(1 + number / RATE)
    assert bench.numbers() == sorted(found)


@pytest.mark.parametrize("error", [1e4, -1e8])
def test_a_recording_may_begin_with_a_wild_stamp(error):
    bench = Bench(start=1_200_000_000)
    send = bench.pmu("A")
    bench.play([(0.02, send, error), *samples(send, RATE, 1, 30)], 1)
    assert bench.numbers()[-29:] == list(range(1, 30))
    assert bench.aligner.skipped <= 10 * RATE


@pytest.mark.parametrize("error", [3, 3600, -3600])
def test_a_feed_with_a_wrong_clock_does_not_push_the_others_out(error):
    bench = Bench()
    wrong = bench.pmu("B")
    events = samples(bench.pmu("A"), RATE, 0, 60)
    bench.play(events + [(n / RATE + 0.03, wrong, n / RATE + error) for n in range(60)], 2)
    np.testing.assert_allclose(bench.column(V_A)[-60:], 1 + np.arange(60) / RATE)
    assert bench.numbers()[-60:] == list(range(60))
    if abs(error) > 5:
        assert "s ahead" in (said := bench.aligner.sink("B").status.remark) or "s behind" in said


def test_a_recording_played_as_fast_as_frames_are_taken_loses_none():
    bench = Bench(start=1_200_000_000)
    a, b = bench.pmu("A"), bench.pmu("B")
    for number in range(500):
        a(number / RATE)
        b(number / RATE)
        bench.take()
    assert bench.numbers() == list(range(500))
    np.testing.assert_allclose(bench.column(V_B), 1 + np.arange(500) / RATE)


def test_under_overload_it_skips_to_the_newest_and_keeps_what_was_skipped_over():
    bench = Bench()
    send = bench.pmu("A")
    for number in range(2000):
        bench.now = number / RATE
        send(bench.now)
        if number == 1900:
            bench.scada.put(START + bench.now, "line.3.in_service", 0)
            bench.scada.put(START + bench.now, "Flow", 7.0)
        assert len(bench.aligner._slots) < 200
    bench.take()
    assert bench.numbers() == list(range(1992, 2000))
    assert bench.aligner.skipped == 1992
    assert bench.frames[0].values[FLOW] == 7 and list(bench.frames[0].controls.values()) == [0]


def taken_at(ticks):
    """A PMU sends on time, and the estimator is free only at these frames' times."""
    bench = Bench()
    send, batches = bench.pmu("A"), []
    for number in range(max(ticks) + 1):
        bench.now = number / RATE
        send(bench.now)
        if number in ticks:
            batches.append(len(bench.aligner.take(bench.now)))
    return batches, bench.aligner.skipped


def test_the_frames_of_a_stall_are_worked_off():
    assert taken_at([0, 24, 36, 42, 45, 70]) == ([1, 24, 12, 6, 3, 25], 0)


def test_an_estimator_that_does_not_catch_up_gets_only_the_newest_frames():
    assert taken_at([0, 20, 40, 56, 68, 72]) == ([1, 20, 8, 8, 8, 4], 12 + 8 + 4)


def test_stamps_that_never_come_due_do_not_pile_up():
    bench = Bench(start=1_200_000_000)
    send = bench.pmu("A")
    events = [(0.5, bench.scada.put, bench.start + 1e4 + n, "Flow", 1.0) for n in range(1000)]
    bench.play(events + samples(send, RATE, 0, 30), 1)
    assert bench.numbers() == list(range(30)) and len(bench.aligner._slots) < 200


def test_controls_do_not_pile_up_while_no_frame_goes(monkeypatch):
    monkeypatch.setattr("gridest.live.aligner._MOST_CONTROLS", 50)
    bench = Bench()
    for number in range(500):
        bench.scada.put(START - 500 + number, "line.3.in_service", number % 2)
        assert len(bench.aligner._coming) <= 50
    bench.play([(0, bench.scada.put, START, "Flow", 4.0)], 0.1)
    assert list(bench.frames[0].controls.values()) == [1]


def test_controls_apply_from_their_time_and_a_switching_ends_older_values():
    bench = Bench()
    put = bench.scada.put
    events = samples(bench.pmu("A"), RATE, 0, 60)
    events += [(0, put, START - 86_400, "LINE.3.in_service", 1), (0, put, START, "Flow", 4.0)]
    events += [(0.1, put, START + 1, "line.3.in_service", 0)]
    events += [(1.5, put, START + 0.5, "line.3.in_service", 1)]  # older than the last word
    bench.play(events, 2)
    line = Control("line", 3, "in_service")
    assert [frame.controls[line] for frame in bench.frames] == [1] * 30 + [0] * 30
    assert len({id(frame.controls) for frame in bench.frames}) == 2
    np.testing.assert_array_equal(bench.column(FLOW), [4] * 30 + [np.nan] * 30)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (("Nobody", 1.0), "no meter is called 'Nobody'"),
        (("note", 1.0), "no meter is called"),
        (("A/V", 1.0), "2 meters are named"),
        (("Flow", math.inf), "not a finite number"),
        (("Flow", 1.0, "invalid"), "its quality is invalid"),
        (("Flow", 1.0, "splendid"), "expected good"),
        (("line.99.in_service", 1.0), "has no line 99"),
        (("line.3.in_service", 2.0), "a status is 1 or 0"),
        (("line.3.tap_pos", 2.0), "has no tap_pos"),
    ],
)
def test_what_makes_no_sense_is_counted_and_remarked_on(row, said):
    bench = Bench()
    bench.scada.put(START, *row)
    bench.scada.put(START, "other", 2.0, "Good")
    bench.run_to(0.1)
    status, (frame,) = bench.scada.status, bench.frames
    assert (status.received, status.dropped) == (2, 1) and said in status.remark
    assert np.flatnonzero(np.isfinite(frame.values)).tolist() == [OTHER] and not frame.controls


@pytest.mark.parametrize("option", [{"rate": 0}, {"wait": -1}, {"hold": math.nan}])
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Aligner(part(), **{"rate": 30} | option)


@pytest.mark.parametrize("seed", range(5))
def test_under_jitter_and_loss_each_frame_goes_once_with_the_samples_that_were_in_time(seed):
    bench, random = Bench(), np.random.default_rng(seed)
    events, sent = [], {}
    for station, row in (("A", V_A), ("B", V_B)):
        send, sent[row] = bench.pmu(station), np.flatnonzero(random.random(200) > 0.1)
        arrivals = np.maximum.accumulate(sent[row] / RATE + random.uniform(0, 0.08, len(sent[row])))
        events += [(at, send, n / RATE) for at, n in zip(arrivals, sent[row], strict=True)]
    bench.play(events, 7)
    first = bench.numbers()[0]
    assert bench.numbers() == list(range(first, first + len(bench.frames)))
    for row, numbers in sent.items():
        np.testing.assert_allclose(bench.column(row)[numbers - first], 1 + numbers / RATE)
    assert bench.delays().max() < 0.18


def test_on_real_clocks_a_feeds_thread_wakes_the_service_and_stops():
    woken = threading.Event()
    aligner = Aligner(part(), 50, wait=0.01, wake=woken.set)

    def feed(sink):
        sink.put(time.time(), "Flow", 1.0)
        sink.wait(60)

    thread = threading.Thread(target=feed, args=[aligner.sink("scada")])
    thread.start()
    assert woken.wait(5)
    time.sleep(max(aligner.next_due() - time.monotonic(), 0))
    assert aligner.take(time.monotonic())[0].values[FLOW] == 1
    aligner.stop()
    thread.join(5)
    assert not thread.is_alive()
