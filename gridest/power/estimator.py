"""The estimator as users call it."""

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gridest.core.errors import GridestError, InputError, unknown
from gridest.core.transport import Transport, world
from gridest.core.transport.agreement import described
from gridest.power.areas.handout import hand_out, open_own
from gridest.power.areas.internal import find_internal
from gridest.power.export.targets import input_files
from gridest.power.model.controls import sets_switches
from gridest.power.problems import Trouble, problem
from gridest.power.results.context import Context
from gridest.power.results.estimate import Estimate
from gridest.power.results.gathered import TABLES, Gathered
from gridest.power.runtime.runner import Request, Runner
from gridest.power.settings import Settings
from gridest.power.streams.stated import Entry, read_entries, share_controls

if TYPE_CHECKING:
    import pandas as pd

    from gridest.power.areas.study import Study
    from gridest.power.streams.feed import Feed
    from gridest.power.streams.health.monitor import Monitor
    from gridest.power.streams.simulated import SimulatedScans

_STREAM_RARITY = 1e-2  # else a day of clean scans would have several false findings
_SPLIT = ("bus", "counts")  # all that leaves an operator's rank by default


class Estimator:
    """Set up once, then solve for any number of scans. Under `mpirun` every rank makes each call.

    net: a pandapower net, a case name, a .json, .m or .mat file, or a folder written by `split`.
    measurements: a table or its path. By default the net's own, or else a simulated one.
    areas: a number, "case", or a bus,area table or mapping. By default one for each rank, or 8.
    links: who may talk to whom, as a graph, pairs or a table of area names. By default the ties.
    plan, noise: the meter plan ("full", "scada" or "pmu") and error scale of a simulation.
    zero_injections: "auxiliary", "empty" (also buses with nothing attached) or a list of buses.
    retain: "all", or the switches of a node-breaker model that scans and meters may name.
    internal: the areas' names, or a list or table of the buses, that the verdict answers for.
    collect: which tables travel between ranks; by default all, or for a split folder only "bus".
    leader_only: bring those tables to the leading rank alone.
    settings: see `Settings`.
    """

    def __init__(
        self,
        net: Any,
        measurements: Any = None,
        *,
        areas: Any = None,
        links: Any = None,
        plan: str | None = None,
        noise: float | None = None,
        zero_injections: Any = "auxiliary",
        retain: Any = None,
        internal: Any = None,
        collect: Sequence[str] | None = None,
        leader_only: bool = False,
        transport: Transport | None = None,
        **settings: Any,
    ) -> None:
        known = list(Settings.__dataclass_fields__)
        if strays := [name for name in settings if name not in known]:
            raise unknown("option", strays[0], [*known, "areas", "links", "plan", "internal"])
        chosen, self.transport = Settings(**settings), transport or world()
        if self.transport.size > 1:
            stated = described(**vars(chosen), collect=collect, leader_only=leader_only)
            stated["internal"] = "not given" if internal is None else "given"
            self.transport.agree("Estimator", stated)
        self.is_split = isinstance(net, str | os.PathLike) and Path(net).is_dir()
        options = {"areas": areas, "links": links, "plan": plan, "noise": noise}
        options |= {"zero_injections": zero_injections, "retain": retain}
        if self.is_split:
            held = open_own(Path(net), measurements, chosen, self.transport, **options)
        else:
            held = hand_out(net, measurements, chosen, self.transport, **options)
        ranks = self.transport.size
        self.context = Context(
            held.case, chosen, held.layout, ranks, held.simulated, held.notes, held.study
        )
        self._parts, self._rows_of = held.parts, held.rows
        self._without_values = held.without_values
        self._collect = collect if collect is not None else _SPLIT if self.is_split else TABLES
        files = input_files(net, measurements, areas, links, internal)
        self.context = replace(
            self.context, is_split=self.is_split, input_files=files, collected=self._collect
        )
        self._everywhere = not leader_only
        self._switched_study: dict[frozenset[int], Study] = {}  # the latest
        self.monitor: Monitor | None = None  # of the latest stream
        inside = find_internal(internal, held.parts, held.layout, self.transport)
        self._runner = Runner(
            held.parts, held.layout, held.placement, chosen, self.transport, not leader_only, inside
        )

    @property
    def holds_internal(self) -> bool:
        """Whether this rank holds any of the buses that the verdict answers for."""
        internal = self._runner.internal
        return internal is None or not internal.areas.isdisjoint(internal.masks)

    @property
    def meter_health(self) -> "pd.DataFrame":
        """What the latest stream has shown about each meter so far, indexed by its position."""
        if self.monitor is None:
            raise GridestError("meter health builds up over a stream, and none has begun")
        return self.monitor.frame()

    def solve(
        self,
        values: ArrayLike | None = None,
        warm_start: bool = False,
        *,
        switches: Mapping[tuple[str, Any], bool] | None = None,
        controls: Mapping[Any, float] | None = None,
        silent: Collection[Any] = (),
        variances: bool = True,
    ) -> Estimate:
        """Estimate one scan.

        values: one for each row of the table, in its units; NaN for a meter that dropped out.
        warm_start: begin from the last estimate, and keep factorizations while they serve.
        switches: such as {("line", 12): False}, for statuses that differ from the case.
        controls: such as {"trafo.7.tap_pos": 3}, named as the columns of scans are.
        silent: names of areas to treat as silent.
        variances: False leaves standard deviations blank, which saves distributed methods work.
        """
        absent = self._numbers(silent)
        if values is None:
            by_area = {part.area: part.meters.rows.value for part in self._parts}
            absent += self._without_values
        else:
            values = self._checked(values)
            by_area = self._by_area(values)
        request, entries = Request(by_area, {}, absent, warm_start, variances, self._collect), []
        if switches or controls:
            entries = read_entries(switches or {}, controls or {})
            request = request._replace(
                controls=share_controls(entries, self._runner.areas, self.transport),
                has_switches=sets_switches(entry[1] for entry in entries),
            )
        gathered = self._runner.run(request)
        comparable = self.context.study is not None and "trace" in self._collect
        gathered.as_simulated = comparable and values is None and not entries
        centralized = (
            partial(self._centralized, values, entries, gathered.silent) if comparable else None
        )
        return Estimate(self._as_switched(self.context, gathered), gathered, centralized)

    def stream(
        self,
        scans: Any,
        *,
        outages: Mapping[Any, Collection[int]] | None = None,
        variances: bool = False,
        collect: Sequence[str] = (),
        hold: float | None = None,
    ) -> Iterator[Estimate]:
        """Estimate each scan of a table as it is read, starting from the one before.

        scans: the table, or a number of scans to simulate with fresh noise. Those have `gaps`.
        outages: for an area's name, the scans (from 0) in which to treat it as silent.
        collect: further tables to travel between ranks with each scan, besides the buses'.
        hold: seconds for which a blank means the meter's last value, with a wider deviation.
        """
        from gridest.power.streams.health.monitor import Monitor, is_review_due
        from gridest.power.streams.holding import check_hold
        from gridest.power.streams.lineup import Lineup, Turn
        from gridest.power.streams.simulated import Pool

        if hold is not None:
            check_hold(hold)
        outages = outages or {}
        outage_of = dict(zip(self._numbers(outages), outages.values(), strict=True))
        all_areas = set(range(len(self.context.layout.names)))
        collect = [table for table in self._collect if table in (*_SPLIT, *collect)]
        settings, simulated = self.context.settings, self._simulated(scans)
        if simulated and "trace" in self._collect:
            collect.append("trace")
        comparable = self.context.study is not None and "trace" in collect
        shared = replace(self.context, simulates_scans=simulated is not None, collected=collect)
        shared = replace(shared, input_files=shared.input_files + input_files(scans))
        pool = Pool((settings.memory or math.inf) if settings.tracks else 1)
        feeds = [simulated.feed(self._parts)] if simulated else self._feeds(scans, hold)
        lineup = Lineup(feeds, self._parts, self.transport, settings.timeout)
        turn: Turn | None = None
        runner = self._runner
        monitor = self.monitor = Monitor(runner.areas, runner.is_exact)

        def line_up() -> Request | None:
            nonlocal turn
            turn = lineup.next_turn()
            if turn is None:
                return None
            silent = all_areas - turn.areas
            silent.update(area for area, during in outage_of.items() if turn.number in during)
            request = Request(turn.values, turn.controls, silent, True, variances, collect)
            return request._replace(
                opens_stream=turn.number == 0,
                rarity=_STREAM_RARITY,
                has_switches=turn.has_switches,
                widening=turn.widening,
            )

        def conclude() -> None:
            monitor.review(runner.teams)
            monitor.share(self.transport, "meters" in self._collect, self._everywhere)

        try:
            while gathered := runner.run_next(line_up, collect):
                assert turn is not None
                lineup.finish(turn)
                if turn.is_renewed:  # a held value's error would count again and again
                    monitor.add(gathered, runner.teams, turn.time)
                if is_review_due(turn.number):
                    runner.between_scans(lambda: monitor.review(runner.teams))
                gathered.input_problems += [
                    problem(Trouble.FAULTY_SCAN, t) for t in turn.complaints
                ]
                context = self._as_switched(shared, gathered)
                if turn.notes:
                    context = replace(context, notes=(*context.notes, *turn.notes))
                centralized = None
                if simulated and comparable:
                    values = pool.add(simulated.values(turn.number), gathered.silent)
                    centralized = partial(
                        self._centralized, values, [], gathered.silent, _STREAM_RARITY
                    )
                    gathered.as_simulated = True
                yield Estimate(context, gathered, centralized, turn.time, turn.number)
        except InputError:  # all ranks meet it together, and the scans before it still count
            runner.between_scans(conclude)
            raise
        else:
            runner.between_scans(conclude)
        finally:
            for feed in feeds:
                feed.close()

    def _as_switched(self, context: Context, gathered: Gathered) -> Context:
        """With the whole grid's nodes as the scan's couplers make them."""
        if context.study is None or not gathered.switched:
            return context
        if gathered.switched not in self._switched_study:
            self._switched_study = {gathered.switched: context.study.switched(gathered.switched)}
        return replace(context, study=self._switched_study[gathered.switched])

    def _simulated(self, scans: Any) -> "SimulatedScans | None":
        from gridest.power.streams.simulated import check_simulable, is_count, share_simulation

        if not is_count(scans):
            return None
        context = self.context
        check_simulable(scans, self.is_split, context.simulated)
        model, seed = context.settings.model, context.settings.seed
        return share_simulation(scans, context.study, model, seed, context.layout, self.transport)

    def _feeds(self, scans: Any, hold: float | None) -> list["Feed"]:
        """Each rank reads the scans itself, so that none depends on another for its values."""
        from gridest.power.streams.sources import share_case, split_case_feeds, whole_case_feeds

        if self.is_split:
            return split_case_feeds(scans, self._parts, self.transport, hold)
        rows, grid = share_case(self.context.study, self.context.layout, self.transport)
        return whole_case_feeds(scans, self._parts, rows, grid, self.transport, hold)

    def _by_area(self, values: np.ndarray) -> dict[int, np.ndarray]:
        if len(self.context.layout.names) == 1:
            return {0: values}
        return {part.area: values[part.meters.rows.number] for part in self._parts}

    def _checked(self, values: ArrayLike) -> np.ndarray:
        rows = self.context.layout.rows
        try:
            numbers = np.array(values, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"values must be numbers: {error}") from None
        if numbers.shape != (rows,):
            raise InputError(f"expected {rows} values, one for each row, not shape {numbers.shape}")
        if np.count_nonzero(np.isinf(numbers)):
            raise InputError(f"the value for row {np.isinf(numbers).argmax()} is infinite")
        return numbers

    def _numbers(self, areas: Collection[Any]) -> list[int]:
        names = self.context.layout.names
        for area in areas:
            if str(area) not in names:
                raise unknown("area", area, names)
        return [names.index(str(area)) for area in areas]

    @cached_property
    def _central_runner(self) -> Runner:
        from gridest.power.areas.cut import whole

        study, settings = self.context.study, self.context.settings
        assert study is not None
        part = whole(study.grid, study.meters)
        is_removed = settings.tracks and settings.bad_data == "huber"  # running means have no cap
        treatment = "remove" if is_removed else settings.bad_data
        central = Settings(settings.model, "central", 1e-11, bad_data=treatment)
        return Runner([part], part.layout, [0], central, Transport())

    def _centralized(
        self,
        values: np.ndarray | None,
        entries: list[Entry],
        silent: list[int],
        rarity: float = 1.0,
    ) -> Estimate:
        """The reference for gaps, from the meters of the areas that took part."""
        assert self.context.study is not None
        values = self.context.study.meters.rows.value if values is None else values
        values = values.copy()
        for area in silent:
            values[self._rows_of[area]] = np.nan
        controls = share_controls(entries, self._central_runner.areas, Transport())
        alone = Request({0: values}, controls, (), warm=False, variances=False, collect=())
        gathered = self._central_runner.run(alone._replace(has_switches=True, rarity=rarity))
        return Estimate(self._as_switched(self.context, gathered), gathered)


def estimate(net: Any, measurements: Any = None, **options: Any) -> Estimate:
    """Estimate the state of `net` once. The options are `Estimator`'s."""
    return Estimator(net, measurements, **options).solve()
