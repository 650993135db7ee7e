"""What a scan can set: statuses, tap positions and shunt steps, and where they are in a grid."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gridest.power.model.grid import Branches, Elements, Grid

STATUS, STEP = "in_service", "step"
# The column that a control sets, by the table of its `Device`. A coupler changes the nodes instead.
COLUMNS = {
    "branches": "in_service",
    "elements": "in_service",
    "tap_changers": "position",
    "banks": "step",
}
_LABEL = re.compile(r"(\w+)\.(.+)\.(in[_ -]service|closed|step|tap[2-6]?[_ -]pos)", re.IGNORECASE)


class Control(NamedTuple):
    """One attribute of one element. A switch's `closed` goes by `STATUS`, as all others' does."""

    kind: str
    element: int | str  # as in its table's `ids`
    attribute: str

    @property
    def called(self) -> str:
        return f"{self.kind} {self.element}"


Controls = Mapping[Control, float]  # a status is 1 or 0


def missing_switch_hint(grid: Grid, kind: str) -> str:
    """What to add to the message that a grid has no such element."""
    is_node_breaker = kind == "switch" and "busbar_section" in grid.elements.kind
    return " (only retained switches count: see --retain)" if is_node_breaker else ""


def sets_switches(controls: Iterable[Control]) -> bool:
    return any(control.kind == "switch" for control in controls)


def parse_control(label: str) -> Control | None:
    """The parts of a label such as `trafo.7.tap_pos`. The identifier may itself have dots."""
    if not (parts := _LABEL.fullmatch(label)):
        return None
    attribute = re.sub("[ -]", "_", parts[3].lower())
    return Control(
        parts[1].lower(), parts[2].strip(), STATUS if attribute == "closed" else attribute
    )


class Device(NamedTuple):
    """A control that a grid has."""

    control: Control  # by the element's own kind and identifier, not by an alias
    table: str  # the field of `Grid` that `rows` are in
    rows: list[int]
    lowest: float = 0
    highest: float = 1
    listed: frozenset[float] | None = None  # the only positions, if it has a table of them
    can_close: bool = True  # false for a branch with one end at a bus that is out of service

    def fault(self, value: float) -> str:
        """Why the device cannot take this value, or "" if it can."""
        called, attribute = self.control.called, self.control.attribute
        if attribute == STATUS:
            return "" if value in (0, 1) else f"a status is 1 or 0, not {value:g}"
        if not (np.isfinite(value) and self.lowest <= value <= self.highest):
            span = f"{self.lowest:g} to {self.highest:g}"
            return f"the {attribute} of {called} goes from {span}, and cannot be {value:g}"
        if self.listed is not None and value not in self.listed:
            return f"the table of {called} has no {attribute} {value:g}"
        return ""


class Devices:
    """Finds the controls of one grid. Its look-ups are built when they are first needed."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self._by_id: dict[tuple[str, str], dict[str, list[int]]] = {}
        self._by_index: dict[str, dict[tuple[str, int], list[int]]] = {}
        self._found: dict[Control, Device | None] = {}

    def find(self, control: Control) -> Device | None:
        """The device, or None if the grid lacks the element, or that lacks the attribute."""
        if control not in self._found:
            self._found[control] = self._search(*control)
        return self._found[control]

    def has_element(self, kind: str, element: int | str) -> bool:
        tables = ("buses", "branches", "elements", "couplers")
        return any(self._called(table, kind, element) for table in tables)

    def rows_of(self, table: str, kind: str, index: int) -> list[int]:
        """The rows of one of the grid's tables that have this `kind` and `index`."""
        if table not in self._by_index:
            columns = getattr(self.grid, table)
            keys = zip(columns.kind.tolist(), columns.index.tolist(), strict=True)
            self._by_index[table] = {}
            for row, key in enumerate(keys):
                self._by_index[table].setdefault(key, []).append(row)
        return self._by_index[table].get((kind, index), [])

    def _search(self, kind: str, element: int | str, attribute: str) -> Device | None:
        if rows := self._called("branches", kind, element):
            return self._of_branch(rows, attribute)
        if rows := self._called("elements", kind, element):
            return self._of_element(rows, attribute)
        if attribute == STATUS and (rows := self._called("couplers", kind, element)):
            control = Control(kind, self.grid.couplers.ids[rows[0]].item(), STATUS)
            return Device(control, "couplers", rows)
        return None

    def _of_branch(self, rows: list[int], attribute: str) -> Device | None:
        branches, buses, changers = self.grid.branches, self.grid.buses, self.grid.tap_changers
        control, index = _identity(branches, rows[0], attribute)
        if attribute == STATUS:
            joined = [row for row in rows if branches.node[row, 0] >= 0]
            if joined:
                return Device(control, "branches", joined)
            is_fed = np.isin(buses.index[buses.node >= 0], branches.bus[rows]).any()
            return Device(control, "branches", [], can_close=not is_fed)
        own = self.rows_of("tap_changers", control.kind, index)
        own = [row for row in own if changers.attribute[row] == attribute]
        if not own:
            return None
        steps = self.grid.tap_steps.take(
            np.array(self.rows_of("tap_steps", control.kind, index), int)
        )
        listed = frozenset(steps.position[steps.attribute == attribute].tolist()) or None
        lowest, highest = changers.limits[own[0]].tolist()
        return Device(control, "tap_changers", own, lowest, highest, listed)

    def _of_element(self, rows: list[int], attribute: str) -> Device | None:
        control, index = _identity(self.grid.elements, rows[0], attribute)
        if control.kind.startswith("dcline_"):  # either end stands for both
            control = control._replace(kind="dcline")
        if attribute == STATUS:
            return Device(control, "elements", rows)
        banks = self.rows_of("banks", control.kind, index)
        if attribute != STEP or not banks:
            return None
        steps = self.grid.bank_steps.step[self.rows_of("bank_steps", control.kind, index)]
        listed = frozenset(steps.tolist()) or None
        return Device(control, "banks", banks, 0, self.grid.banks.highest[banks[0]].item(), listed)

    def _called(self, table: str, kind: str, element: int | str) -> list[int]:
        """The rows of a table that go by this kind and identifier."""
        if (table, kind) not in self._by_id:
            self._by_id[table, kind] = {}
            for row, identifier in zip(*self._addresses(table, kind), strict=True):
                self._by_id[table, kind].setdefault(str(identifier), []).append(int(row))
        text = str(element).strip()  # PSS/E pads its identifiers
        if not getattr(self.grid, table).has_text_ids:
            text = re.sub(r"\A0*(\d+)(\.0)?\Z", r"\1", text)
        return self._by_id[table, kind].get(text, [])

    def _addresses(self, table: str, kind: str) -> tuple[np.ndarray, np.ndarray]:
        columns = getattr(self.grid, table)
        if isinstance(columns, Elements) and kind == "dcline":
            rows = np.flatnonzero(np.isin(columns.kind, ("dcline_from", "dcline_to")))
            return rows, columns.ids[rows]
        if isinstance(columns, Branches | Elements):
            return columns.addressed(kind)
        is_of_kind = kind == {"buses": "bus", "couplers": "switch"}[table]
        rows = np.arange(len(columns) if is_of_kind else 0)
        return rows, columns.ids[rows]


def _identity(table: Branches | Elements, row: int, attribute: str) -> tuple[Control, int]:
    return Control(str(table.kind[row]), table.ids[row].item(), attribute), int(table.index[row])
