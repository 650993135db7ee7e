"""This rank's areas, scan after scan, through the loss and return of other areas."""

from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from gridest.core.errors import GridestError
from gridest.core.graph import Graph
from gridest.core.network import Network
from gridest.core.progress import progress
from gridest.core.transport import Transport
from gridest.core.transport.membership import RankLost
from gridest.core.weights import FASTEST_AGENTS
from gridest.power.areas.internal import Internal
from gridest.power.equations.area import Area
from gridest.power.equations.scan import Scan, read_scan
from gridest.power.model.controls import Controls
from gridest.power.model.parts import Layout, Part
from gridest.power.problems import Problem, Trouble, problem
from gridest.power.results.gathered import Gathered, Pieces, check_pieces, check_table
from gridest.power.results.outcome import SilentOutcome
from gridest.power.results.scope import Inside, look_inside
from gridest.power.results.tables import Table, Tables
from gridest.power.results.verdict import Verdict
from gridest.power.runtime.pipeline import Pipeline, Wishes
from gridest.power.runtime.topology import Topology
from gridest.power.settings import Settings
from gridest.power.team.network import AreaNetwork
from gridest.power.team.team import Team, connected_groups, learn_border_owners, links_among

_NOBODY = Network(Graph(1))  # a centralized method sends nothing, so one network serves all
_STREAM_END = 1 << 40  # added to the count of scans, so that a rank that was away can tell
_QUICK = 2000  # nodes that one area solves in a blink, where a progress bar would only cost time


class Request(NamedTuple):
    """One scan, for this rank's areas."""

    values: Mapping[int, np.ndarray]  # by area, one for each of its rows; a silent one needs none
    controls: Mapping[int, Controls]  # by area, in its own identifiers; it skips those of others
    silent: Collection[int]  # areas that have no values, or whose outage is simulated
    warm: bool
    variances: bool
    collect: Sequence[str]  # which of `Pieces` travel between ranks
    opens_stream: bool = False
    rarity: float = 1.0  # see `Wishes`
    has_switches: bool = False  # the controls of any rank may set a coupler
    widening: Mapping[int, np.ndarray | None] = {}  # by area; see `read_scan`


class _Report(NamedTuple):
    """What each rank tells all others after a scan."""

    verdicts: list[Verdict]
    bytes_sent: dict[int, int]
    problems: list[Problem]
    insides: list[Inside]


class Runner:
    """Every rank makes the same calls. `placement` is each area's rank."""

    def __init__(
        self,
        parts: Sequence[Part],
        layout: Layout,
        placement: Sequence[int],
        settings: Settings,
        transport: Transport,
        results_everywhere: bool = True,
        internal: Internal | None = None,
    ) -> None:
        self.layout, self.settings, self.transport = layout, settings, transport
        self._method = settings.new_method()
        self.internal = internal
        owners = learn_border_owners(parts, layout, transport)
        self._topology = Topology(parts, layout, owners, transport)
        self._arrange()
        self._placement, self._everywhere = placement, results_everywhere
        self._live: list[int] | None = None
        self._pipelines: list[Pipeline] = []
        self._roster: dict[int, Table] | None = None
        self._scan = self._resume_at = 0

    def run(self, request: Request) -> Gathered:
        """Estimate one scan with the areas that answer."""
        if self.transport.size == 1:
            return self._estimate(request)
        self._meet(request.collect, request.has_switches)
        self._scan += 1
        with self.transport.watching(self.settings.timeout):
            while self._scan >= self._resume_at:
                try:
                    return self._share(self._estimate(request), request.collect)
                except RankLost:
                    self._regroup()
        return Gathered(missed=True)

    def run_next(
        self, line_up: Callable[[], Request | None], collect: Sequence[str]
    ) -> Gathered | None:
        """Estimate a stream's next scan, or return None at its end.

        The ranks agree on the scan in `line_up`, and do so again whenever one is lost or returns.
        """
        if self.transport.size == 1:
            request = line_up()
            return None if request is None else self.run(request)
        self._meet(collect, may_switch=True)
        self._scan += 1
        with self.transport.watching(self.settings.timeout):
            while self._resume_at < self._scan + _STREAM_END:
                self._scan = max(self._scan, self._resume_at)
                try:
                    request = line_up()
                    if request is None:
                        self._scan += _STREAM_END
                        return None
                    return self._share(self._estimate(request), collect)
                except RankLost:
                    self._regroup()
        raise GridestError(
            f"rank {self.transport.rank} was out of touch until the others had ended the stream"
        )

    @property
    def areas(self) -> list[Area]:
        return list(self._areas.values())

    @property
    def teams(self) -> list[Team]:
        """Those of this rank's areas in the last scan, unless ranks have regrouped since."""
        return [] if self._live is None else [pipeline.team for pipeline in self._pipelines]

    @property
    def is_exact(self) -> bool:
        """Whether each scan ends at its own optimum."""
        return self._method.is_diagnosed and not self._method.tracks

    def between_scans(self, work: Callable[[], None]) -> None:
        """Do something on all ranks together, and give it up if one is lost or returns."""
        with self.transport.watching(self.settings.timeout):
            try:
                work()
            except RankLost:
                self._regroup()

    def _arrange(self) -> None:
        """Set the areas up for the nodes that they now have."""
        parts, model = self._topology.parts, self.settings.grid_model
        self._areas = {part.area: Area(part, model) for part in parts}
        self._tables = {part.area: Tables(part, model) for part in parts}
        if self.internal:
            for number, tables in self._tables.items():
                tables.is_internal = self.internal.masks[number]

    def _meet(self, collect: Sequence[str], may_switch: bool) -> None:
        """Learn each other's buses. Also a barrier: no time-out runs while a rank starts up."""
        if may_switch:  # or a rank that compiles this when a coupler moves would seem lost
            import_module("gridest.power.areas.ordering")
        if self._roster is None:
            wanted = self.settings.timeout and "bus" in collect
            own = {a: tables.blank_bus() for a, tables in self._tables.items() if wanted}
            rosters = self.transport.allgather(own, dict[int, Table], self._check_roster)
            self._roster = {a: t for some in rosters for a, t in some.items()}

    def _regroup(self) -> None:
        self._resume_at = self.transport.regroup(self._scan)
        self._live = None

    def _heed(self, scans: Mapping[int, Scan], opens_stream: bool) -> None:
        """The ranks report which areas suspect the scan. Only their teams examine it."""
        own = []
        for pipeline in self._pipelines:
            of_team = [scans[area.part.area] for area in pipeline.team.areas]
            own += pipeline.suspicious_areas(of_team, opens_stream)
        suspicious = set().union(*self.transport.allgather(own, list[int]))
        for pipeline in self._pipelines:
            pipeline.is_suspected = not suspicious.isdisjoint(pipeline.team.members)

    def _estimate(self, request: Request) -> Gathered:
        if self._topology.follow(request.controls if request.has_switches else None):
            self._arrange()
            self._live = None
        members, areas = self.transport.members, range(len(self._placement))
        live = [a for a in areas if self._placement[a] in members and a not in request.silent]
        if live != self._live or (request.opens_stream and self._method.tracks):
            self._form_teams(live)
        scans = {}
        for number, area in self._areas.items():
            values = request.values.get(number)
            if values is None:
                values = np.full(len(area.part.meters.rows), np.nan)
            controls, widening = request.controls.get(number, {}), request.widening.get(number)
            scans[number] = read_scan(area, values, controls, widening)
        if self._method.tracks and request.warm:
            self._heed(scans, request.opens_stream)

        gathered = Gathered(silent=[area for area in areas if area not in live])
        gathered.internal = self.internal
        for change in self._topology.changes.values():
            gathered.switched |= set(change.couplers)
            gathered.input_problems += [problem(Trouble.FAULTY_SCAN, t) for t in change.refused]
        gathered.controls = [list(own.items()) for own in request.controls.values()]
        wishes = Wishes(request.warm, request.variances, "trace" in request.collect, request.rarity)
        for pipeline in self._pipelines:
            team = pipeline.team
            own = [scans.pop(area.part.area) for area in team.areas]
            if team.sweep.is_alone and team.grid_size < _QUICK:
                verdict, outcomes = pipeline.estimate(own, wishes)
            else:
                with progress(None, "steps") as bar:
                    verdict, outcomes = pipeline.estimate(own, wishes, bar)
            gathered.verdicts.append(verdict)
            gathered.outcomes += outcomes
            for outcome in outcomes:
                gathered.bytes_sent[outcome.part.area] = outcome.history[-1].bytes_sent
                if self.internal and outcome.part.area in self.internal.areas:
                    gathered.insides.append(look_inside(outcome, verdict))
        for number, scan in scans.items():
            gathered.outcomes.append(SilentOutcome(self._tables[number], scan))
        return gathered

    def _form_teams(self, live: list[int]) -> None:
        self._live, self._pipelines = live, []
        delay = self.settings.latency + self.settings.delay
        for members in connected_groups(self.layout.links, live):
            own = [number for number in members if number in self._areas]
            if own:
                areas = [self._areas[number] for number in own]
                team = Team(members, areas, self._network(members), self._topology.owners, delay)
                tables = [self._tables[number] for number in own]
                self._pipelines.append(Pipeline(team, tables, self.settings))

    def _network(self, members: list[int]) -> Network:
        if self._method.is_centralized:
            return _NOBODY
        can_optimise = self._method.mixes and len(members) <= FASTEST_AGENTS
        usual_rule = self._method.weight_rule if can_optimise else "metropolis"
        return AreaNetwork(
            Graph(len(members), links_among(self.layout, members)),
            weights=self.settings.weights or usual_rule,
            channel=self.settings.channel(),
            transport=self.transport,
            placement=np.asarray(self._placement)[members],
            seed=self.settings.seed,
        )

    def _share(self, gathered: Gathered, collect: Sequence[str]) -> Gathered:
        """Collect results for output. These messages are no part of the method."""
        transport = self.transport
        if len(transport.members) == 1:  # it has nothing to send, but must hear a rank return
            transport.carry({}, [])
        sends = self._everywhere or not transport.leads
        own: Any = {table: gathered.pieces(table) for table in collect if sends}
        move = transport.allgather if self._everywhere else transport.gather
        for rank, pieces in zip(transport.members, move(own, Pieces, check_pieces), strict=False):
            if rank != transport.rank:
                for table, theirs in pieces.items():
                    gathered.received.setdefault(table, []).extend(theirs)
        assert self._roster is not None
        lost = [area for area in self._roster if self._placement[area] not in transport.members]
        gathered.received.setdefault("bus", []).extend(self._roster[area] for area in lost)

        own_report = _Report(
            gathered.verdicts, gathered.bytes_sent, gathered.area_problems(), gathered.insides
        )
        verdicts, problems, insides = {}, [], []
        for report in transport.allgather(own_report, _Report, self._check_report):
            verdicts.update({tuple(verdict.areas): verdict for verdict in report.verdicts})
            gathered.bytes_sent.update(report.bytes_sent)
            problems += report.problems
            insides += report.insides
        gathered.verdicts = [verdicts[areas] for areas in sorted(verdicts)]
        gathered.told_problems = problems
        gathered.insides = insides
        return gathered

    def _check_report(self, report: _Report, sender: int) -> None:
        self._check_areas(report.bytes_sent)
        for verdict in report.verdicts:
            self._check_areas(verdict.areas)

    def _check_roster(self, roster: dict[int, Table], sender: int) -> None:
        self._check_areas(roster)
        for table in roster.values():
            check_table(table)

    def _check_areas(self, areas: Collection[int]) -> None:
        if not all(0 <= area < len(self._placement) for area in areas):
            raise ValueError("it names an area that does not exist")
