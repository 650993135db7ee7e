"""One area's estimator in a live service. It knows no socket, thread or clock of its own."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from gridest.core.errors import listed
from gridest.live.feed import Frame
from gridest.live.joint.alone import Alone
from gridest.live.joint.border import Border
from gridest.live.joint.flight import FINAL, Flight, PinnedTask
from gridest.live.joint.handshake import Handshakes
from gridest.live.joint.landing import Landed, Lander
from gridest.live.joint.messages import Letter, News, read_message
from gridest.live.joint.neighbour import HEARTBEAT, Neighbour
from gridest.live.joint.problem import Poser
from gridest.live.joint.result import FrameResult
from gridest.live.joint.standing import Standing
from gridest.live.joint.suspects import Suspects
from gridest.live.snapshot import NeighbourStatus, Result
from gridest.power.equations.scan import read_scan
from gridest.power.findings import Finding
from gridest.power.inputs.formats.area_file import Stored
from gridest.power.model.boundary import SlackRank
from gridest.power.model.controls import Controls
from gridest.power.results.outcome import Outcome

_LEAST_PATIENCE, _MOST_PATIENCE = 0.24, 5.0  # seconds
_WAITS = 6  # within the patience: after each, a step goes ahead without the slower neighbours
_CALM = 2  # links
_SETTLED = 1.0  # standard deviations: a last move beyond it leaves the joint estimate unused
_MOST_STEPS = 400


class _Site:
    """All that is worked out for one `Border`."""

    def __init__(self, border: Border) -> None:
        self.border, self.alone, self.suspects = border, Alone(border), Suspects()
        self._idle: list[PinnedTask] = []
        if border.links:
            self.poser, self.lander = Poser(border), Lander(border, self.suspects)
            self._star = border.star()

    def lend_task(self) -> PinnedTask:
        return self._idle.pop() if self._idle else PinnedTask(self._star)

    def take_back(self, task: PinnedTask) -> None:
        self._idle.append(task)


@dataclass
class _Open:
    """A frame that is not yet published."""

    frame: Frame
    site: _Site
    alone: Outcome
    left_out: list[list[Finding]]
    deadline: float
    flight: Flight | None = None
    awaited: set[str] = field(default_factory=set)  # the neighbours that are up, and not yet final
    fresh: set[str] = field(default_factory=set)  # those heard since the last step
    stepped_at: float = -math.inf
    is_done: bool = False


class LiveEstimator:
    """Give it frames and the neighbours' messages, and call `advance` by `next_due` at the latest.

    neighbours: for each one's name, the only boundary points that it may claim, or None for any.
    patience: the seconds for which a frame waits for the neighbours. By default one frame's time.
    """

    def __init__(
        self,
        stored: Stored,
        rate: float,
        neighbours: Mapping[str, Collection[str] | None],
        patience: float | None = None,
    ) -> None:
        self._patience = patience or min(max(1 / rate, _LEAST_PATIENCE), _MOST_PATIENCE)
        self._neighbours = {name: Neighbour(name, ties) for name, ties in neighbours.items()}
        self._handshakes = Handshakes(stored, rate, self._neighbours)
        rank = min(stored.slack_ranks.values(), default=SlackRank())
        self._standing = Standing(self._neighbours, rank, self._patience + 2 / rate)
        self._last_site = _Site(self._handshakes.border)
        self._open: dict[int, _Open] = {}
        self._newest = self._published = -1
        self._controls: Controls = {}

    @property
    def _site(self) -> _Site:
        if self._last_site.border is not self._handshakes.border:
            self._last_site = _Site(self._handshakes.border)
        return self._last_site

    def add(self, frame: Frame, now: float) -> None:
        """Frames come in the order of their numbers."""
        self._handshakes.switch(frame.controls)
        site, self._newest, self._controls = self._site, frame.number, frame.controls
        border = site.border
        told = {name: each.controls for name, each in self._neighbours.items() if each.controls}
        controls = border.with_theirs(frame.controls, told) if told else frame.controls
        scan = read_scan(border.area, frame.values, controls, frame.widening)
        scan, left_out = site.suspects.without(scan, now)
        alone = site.alone.estimate(scan, now)
        run = self._open[frame.number] = _Open(frame, site, alone, left_out, now + self._patience)
        run.awaited = {name for name in border.links if self._neighbours[name].is_up(now)}
        if run.awaited and alone.diagnosis.is_usable:
            problem = site.poser.pose(scan, alone)
            if role := self._standing.role(border, alone, problem.shape.has_angles, now):
                scale = alone.diagnosis.noise_scale
                run.flight = Flight(site.lend_task(), frame.number, problem, role, scale)
                self._step(run, now)
                self._standing.learn(border, run.flight, now)
        run.is_done = run.flight is None
        for neighbour in self._neighbours.values():
            if letter := neighbour.early.pop(frame.number, None):
                self._deliver(run, neighbour, letter, now)

    def receive(self, name: str, payload: bytes, now: float) -> None:
        """Raise BadMessage for what is malformed, and then use none of it."""
        neighbour, link = self._neighbours[name], self._handshakes.border.links.get(name)
        checksum, entries = (link.checksum, 2 * len(link.nodes)) if link else (-1, 0)
        message = read_message(payload, checksum, entries)
        self._handshakes.has_news |= neighbour.read(message, now)
        for letter in message.letters:
            if run := self._open.get(letter.frame):
                self._deliver(run, neighbour, letter, now)
            elif letter.frame > self._newest:
                neighbour.keep_early(letter)

    def advance(self, now: float) -> tuple[dict[str, bytes], list[Result]]:
        """The message for each neighbour that is to get one, and the frames that are finished."""
        if self._handshakes.follow(now):
            for neighbour in self._neighbours.values():  # those letters are about other ties
                neighbour.early, neighbour.outbox = {}, {}
        for run in self._open.values():
            while not run.is_done and now >= self._due(run):
                self._step(run, now)
        results: list[Result] = []
        while self._open and next(iter(self._open.values())).is_done:
            results.append(self._publish(self._open.pop(next(iter(self._open))), now))

        site, outgoing = self._site, {}
        site.suspects.decide(now)
        self._standing.follow(site.border, now)
        for name, neighbour in self._neighbours.items():
            if payload := neighbour.message(self._news(site, name), now):
                outgoing[name] = payload
        return outgoing, results

    def _news(self, site: _Site, name: str) -> News:
        border, route = site.border, self._standing.route
        if name not in border.links:
            return News(0, None, [], self._published, [])
        controls = border.tie_controls(self._controls, name) if self._controls else []
        checksum = border.links[name].checksum
        return News(checksum, route, controls, self._published, site.suspects.sizes)

    def _is_current(self, run: _Open, name: str) -> bool:
        """Whether the ties with this neighbour are still those that the frame began with."""
        then, now = run.site.border.links.get(name), self._handshakes.border.links.get(name)
        return bool(then and now and then.checksum == now.checksum)

    def next_due(self) -> float:
        steps = [self._due(run) for run in self._open.values() if not run.is_done]
        heartbeats = [each.told_at + HEARTBEAT for each in self._neighbours.values()]
        return min([*steps, *heartbeats], default=math.inf)

    def neighbours(self, now: float) -> list[NeighbourStatus]:
        return [
            NeighbourStatus(name, *self._state_of(each, now), None, {})
            for name, each in self._neighbours.items()
        ]

    def _state_of(self, neighbour: Neighbour, now: float) -> tuple[str, str]:
        if not neighbour.is_up(now):
            return "silent", "nothing is heard from it"
        if neighbour.name not in self._handshakes.border.links:
            return ("refused", neighbour.refusal) if neighbour.refusal else ("silent", "joining")
        if neighbour.contradicts:
            return "contradicts", "its messages contradict our own meters"
        if not self._standing.takes_part(neighbour, now):
            return "silent", "it answers, but no estimate of a frame passes between us in time"
        return "joined", neighbour.refusal

    def _deliver(self, run: _Open, neighbour: Neighbour, letter: Letter, now: float) -> None:
        name = neighbour.name
        if run.flight is None or not self._is_current(run, name):
            return
        if not neighbour.contradicts:
            neighbour.took_part_at = now
        if run.is_done:
            return
        with np.errstate(all="ignore"):  # a wild letter ends as an objection
            run.flight.hear(name, letter)
        run.fresh.add(name)
        if letter.calm >= FINAL:
            run.awaited.discard(name)
        else:
            run.awaited.add(name)

    def _due(self, run: _Open) -> float:
        """When the frame's next step is to be taken, unless letters come before."""
        if run.awaited <= run.fresh:
            return -math.inf
        if run.fresh:
            return min(run.stepped_at + self._patience / _WAITS, run.deadline)
        return run.deadline

    def _step(self, run: _Open, now: float) -> None:
        flight = run.flight
        assert flight is not None
        with np.errstate(all="ignore"):
            letters = flight.step(run.awaited)
        run.fresh, run.stepped_at = set(), now
        is_calm = flight.calm >= _CALM
        run.is_done = is_calm or now >= run.deadline or flight.steps >= _MOST_STEPS
        if not math.isfinite(flight.move):
            run.is_done = True
            return
        for name, letter in letters.items():
            if self._neighbours[name].is_up(now) and self._is_current(run, name):
                self._neighbours[name].post(letter._replace(calm=FINAL) if run.is_done else letter)

    def _publish(self, run: _Open, now: float) -> Result:
        self._published, flight = run.frame.number, run.flight
        landed, findings = Landed(run.alone), run.left_out
        notes: list[str] = []
        away = set(self._neighbours)
        if flight:
            landed, notes = self._land(run, flight, now)
            away -= {*flight.objections, *(flight.used if landed.reference else ())}
            heard = [self._neighbours[name] for name in (*flight.used, *flight.objections)]
            for neighbour in heard:
                neighbour.contradicts = neighbour.name in flight.objections
            if landed.suspicion:
                run.site.suspects.add(run.frame.number, landed.suspicion, heard)
                findings = [*findings, landed.suspicion.findings]
            run.site.take_back(flight.task)
        if away:
            notes.append(f"the estimate is without area {listed(sorted(away))}")
        values, widening = run.frame.values, run.frame.widening
        if widening is not None and (widening[~np.isnan(values)] > 1).all():
            notes.append("no value is fresh: all are held from earlier")
        border = run.site.border
        return FrameResult(run.frame, border, landed.outcome, notes, findings, landed.reference)

    def _land(self, run: _Open, flight: Flight, now: float) -> tuple[Landed, list[str]]:
        site, landed, notes = run.site, Landed(run.alone), []
        if flight.used and flight.clock is not None and flight.move <= _SETTLED:
            own = self._standing.own_side(site.border, flight)
            others = self._standing.sides(flight.used)
            landed = site.lander.land(flight, run.alone, own, others, now) or landed
        elif flight.used:
            notes.append("the neighbours did not agree in time")
        for name, objection in flight.objections.items():
            landed = site.lander.share_blame(landed, flight, objection)
            notes.append(f"area {name} contradicts our own meters, and is left out")
        return landed, notes
