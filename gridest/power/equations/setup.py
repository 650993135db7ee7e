"""An area's grid as the scans have set its taps, shunts and statuses."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridest.power.equations.sites import Sites
from gridest.power.model.arrays import find_ids, flags, pick, positions, sums
from gridest.power.model.controls import COLUMNS, Control, Controls, Devices
from gridest.power.model.grid import Grid
from gridest.power.model.meter_types import CURRENT, POWER, VOLTAGE
from gridest.power.model.meters import ALL_BRANCHES
from gridest.power.model.parts import Part
from gridest.power.model.taps import Taps

_NONE = np.empty(0, int)


class Setup(NamedTuple):
    """What the controls make of an area."""

    grid: Grid  # the same object until a tap, a step or an element's status changes
    in_service: np.ndarray  # of the branches, whose column in `grid` stays as in the case
    site_shunt: np.ndarray  # as `Sites.shunt`
    idle_rows: np.ndarray  # the meters on the power of elements that are switched off
    void_channels: np.ndarray  # the readings that have lost their meaning


class Setups:
    """Remembers the last setup, since little moves from one scan to the next."""

    def __init__(self, part: Part, sites: Sites) -> None:
        self.devices = Devices(part.grid)
        self._part, self._case, self._sites = part, part.grid, sites
        self._first = Setup(part.grid, part.grid.branches.in_service, sites.shunt, _NONE, _NONE)
        self._last = self._first
        self._stated: dict[Control, float] = {}

    def of(self, controls: Controls) -> Setup:
        """What a control does not state is as in the case. Other areas' controls are skipped."""
        if not controls:
            return self._first
        if controls == self._stated:
            return self._last
        last, columns = self._last, self._changed_columns(controls)
        if "branches" in columns:
            last = last._replace(in_service=columns["branches"])
        if "tap_changers" in columns:
            last = last._replace(grid=self._with_taps(last.grid, columns["tap_changers"]))
        if "elements" in columns or "banks" in columns:
            in_service = columns.get("elements", last.grid.elements.in_service)
            last = self._with_elements(last, in_service, columns.get("banks", last.grid.banks.step))
        self._last, self._stated = last, dict(controls)
        return last

    def _changed_columns(self, controls: Controls) -> dict[str, np.ndarray]:
        """By table, the columns that differ from the last setup's."""
        stated = self._stated
        news: dict[Control, float | None] = {key: None for key in stated if key not in controls}
        news |= {key: value for key, value in controls.items() if stated.get(key) != value}
        old = {table: getattr(getattr(self._last.grid, table), n) for table, n in COLUMNS.items()}
        old["branches"] = self._last.in_service
        new: dict[str, np.ndarray] = {}
        for control, value in news.items():
            device = self.devices.find(control)
            if device is None or device.table not in COLUMNS:
                continue
            table, rows = device.table, device.rows
            if table not in new:
                new[table] = old[table].copy()
            in_case = getattr(getattr(self._case, table), COLUMNS[table])
            new[table][rows] = in_case[rows] if value is None else value
        return {table: column for table, column in new.items() if (column != old[table]).any()}

    def _with_taps(self, grid: Grid, position: np.ndarray) -> Grid:
        branches = self._taps.moved(grid.branches, grid.tap_changers.position, position)
        changers = replace(grid.tap_changers, position=position)
        return replace(grid, branches=branches, tap_changers=changers)

    def _with_elements(self, setup: Setup, in_service: np.ndarray, step: np.ndarray) -> Setup:
        case, shunt = self._case, self._shunts(in_service, step)
        added = shunt - case.elements.shunt
        at_nodes = sums(self._node_of_element, added, len(case.nodes) + 1)[:-1]
        grid = replace(
            setup.grid,
            nodes=replace(case.nodes, shunt=case.nodes.shunt + at_nodes),
            elements=replace(case.elements, in_service=in_service, shunt=shunt),
            banks=replace(case.banks, step=step),
        )
        site_shunt = self._sites.shunt.copy()
        site_shunt[self._sites.channel_of_reading // 2] = self._reading_shunts(added, at_nodes)
        idle_rows, void = self._unmetered(in_service, shunt)
        void_channels = self._sites.channel_of_reading[void]
        return Setup(grid, setup.in_service, site_shunt, idle_rows, void_channels)

    def _shunts(self, in_service: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Each element's admittance."""
        case, banks, listed = self._case, self._case.banks, self._case.bank_steps
        shunt = case.elements.shunt.copy()
        is_switched_in = pick(in_service & ~case.elements.in_service, self._element_of_bank, False)
        for bank in np.flatnonzero((step != banks.step) | is_switched_in).tolist():
            rows = self.devices.rows_of("bank_steps", banks.kind[bank], banks.index[bank])
            from_table = listed.shunt[rows][listed.step[rows] == step[bank]].sum()
            shunt[self._element_of_bank[bank]] = step[bank] * banks.per_step[bank] + from_table
        return np.where(in_service, shunt, 0)

    def _reading_shunts(self, added: np.ndarray, at_nodes: np.ndarray) -> np.ndarray:
        """A shunt's meter sees it alone, and an injection all but those that its meters count."""
        readings = self._part.meters.readings
        reading, element = self._metered_shunts
        counted = sums(reading, added[element], len(readings))
        is_injection = readings.branch == ALL_BRANCHES
        return readings.shunt + np.where(is_injection, at_nodes[readings.node] - counted, counted)

    def _unmetered(
        self, in_service: np.ndarray, shunt: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that count as zero, and a mask of the readings that no longer hold."""
        case, rows, readings = self._case, self._part.meters.rows, self._part.meters.readings
        element, injects = self.element_of_row, case.elements.injects
        kind = pick(readings.quantity // 2, rows.reading, VOLTAGE)
        is_off = pick(~in_service, element, False) & (kind != VOLTAGE)
        is_idle = is_off & (kind == POWER) & pick(injects, element, False)
        is_empty = pick(~injects & (shunt == 0), element, False) & (kind == CURRENT)
        void = flags(rows.reading[is_off & ~is_idle | is_empty], len(readings))

        # Only a meter on its bus has counted on an element that is out of service in the case.
        for row in np.flatnonzero(in_service & ~case.elements.in_service & injects).tolist():
            on_its_bus = (rows.element_type == "bus") & (rows.bus == case.elements.bus[row])
            is_covered = flags(rows.reading[on_its_bus], len(readings) + 1)[:-1]
            is_here = readings.node == self._node_of_element[row]
            void |= is_here & (readings.branch == ALL_BRANCHES) & ~is_covered
        return np.flatnonzero(is_idle), void

    @cached_property
    def _taps(self) -> Taps:
        return Taps(self._case)

    @cached_property
    def _node_of_element(self) -> np.ndarray:
        buses = self._case.buses
        return buses.node[positions(buses.index, self._case.elements.bus)]

    @cached_property
    def _element_of_bank(self) -> np.ndarray:
        banks = self._case.banks
        keys = zip(banks.kind.tolist(), banks.index.tolist(), strict=True)
        return np.array([self.devices.rows_of("elements", *key)[0] for key in keys], int)

    @cached_property
    def element_of_row(self) -> np.ndarray:
        """The element that each meter is on, or -1."""
        rows = self._part.meters.rows
        kinds, is_link = rows.element_type, rows.element_type == "dcline"
        if is_link.any():
            kinds = np.where(is_link, np.char.add("dcline_", np.char.lower(rows.side)), kinds)
        found = np.full(len(rows), -1)
        for kind in set(kinds.tolist()):
            candidates, ids = self._case.elements.addressed(kind)
            own = kinds == kind
            found[own] = pick(candidates, find_ids(ids, rows.element_label[own]))
        return found

    @cached_property
    def _metered_shunts(self) -> np.ndarray:
        """Readings of power or current, over the elements whose own admittance they include."""
        meters = self._part.meters
        reading, element = meters.rows.reading, self.element_of_row
        counts = (element >= 0) & (pick(meters.readings.quantity // 2, reading, VOLTAGE) != VOLTAGE)
        return np.unique(np.stack([reading[counts], element[counts]]), axis=1)
