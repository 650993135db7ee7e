"""A solved MATPOWER case, and how one that was read becomes it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gridest.power.export.editor import Change, Editor, Output
from gridest.power.export.point import OperatingPoint
from gridest.power.findings import Finding
from gridest.power.inputs.formats import matpower as mp
from gridest.power.model.arrays import find_ids, flags, pick, positions
from gridest.power.model.controls import STATUS
from gridest.power.model.grid import Grid

# Further columns, as MATPOWER's `caseformat` has them.
VMAX, VMIN, QMAX, QMIN, MBASE, PMAX, PMIN, ANGMIN, ANGMAX = 11, 12, 3, 4, 6, 8, 9, 11, 12
# Each table's columns of input, and values for those that a file may leave out.
_WIDTHS = {"bus": 13, "gen": 21, "branch": 13}
_DEFAULTS: dict[str, dict[int, float]] = {
    "bus": {VMAX: 1.1, VMIN: 0.9},
    "gen": {},
    "branch": {ANGMIN: -360, ANGMAX: 360},
}
_BRANCH_COLUMNS = {STATUS: mp.BR_STATUS, "tap_pos": mp.TAP, "tap2_pos": mp.SHIFT}  # by control
_UNLIMITED = 99_999.0  # MW or Mvar


class MatpowerCase(Output):
    """`bus_rows` is the row that stands for each bus of the operating point's grid, or -1."""

    def __init__(self, case: dict[str, Any], bus_rows: np.ndarray) -> None:
        self.case, self.bus_rows = case, bus_rows

    def power_flow(self) -> np.ndarray:
        grid, dispatch = mp.from_matpower(self.case, "the case")
        voltage = pick(dispatch.power_flow(grid, "ac"), grid.buses.node, np.nan)
        return pick(voltage, self.bus_rows, np.nan)

    def write(self, scratch: Path, name: str) -> None:
        if scratch.suffix.lower() == ".m":
            scratch.write_text(self._text(name), "utf-8", "backslashreplace")
            return
        from scipy.io import savemat

        case = {"version": "2", **self.case}
        if "bus_name" in case:
            case["bus_name"] = case["bus_name"].astype(object)[:, None]  # a cell array
        with scratch.open("wb") as file:
            savemat(file, {"mpc": case})

    def _text(self, name: str) -> str:
        function = re.sub(
            r"\W|^(?![a-zA-Z])", lambda at: "_" if at[0] else "case", name, flags=re.A
        )
        lines = [f"function mpc = {function}", "% A solved case, from a state estimate by gridest."]
        lines += ["mpc.version = '2';", f"mpc.baseMVA = {self.case['baseMVA']!r};"]
        for table in ("bus", "gen", "branch", "dcline"):
            if table in self.case:
                rows = ["\t".join(map(_number, row)) for row in self.case[table].tolist()]
                lines += [f"mpc.{table} = [", *(f"\t{row};" for row in rows), "];"]
        if "bus_name" in self.case:
            names = [" ".join(each.split()) for each in self.case["bus_name"].tolist()]
            quoted = ["\t'" + each.replace("'", "''") + "';" for each in names]
            lines += ["mpc.bus_name = {", *quoted, "};"]
        return "\n".join(lines) + "\n"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0").replace("inf", "Inf").replace("nan", "NaN")


def new_rows(table: str, count: int) -> np.ndarray:
    rows = np.zeros((count, _WIDTHS[table]))
    rows[:, list(_DEFAULTS[table])] = list(_DEFAULTS[table].values())
    return rows


def new_generators(bus_numbers: np.ndarray, base_mva: float) -> np.ndarray:
    """In service, and with no limit that matters."""
    gen = new_rows("gen", len(bus_numbers))
    gen[:, mp.GEN_BUS], gen[:, MBASE], gen[:, mp.GEN_STATUS] = bus_numbers, base_mva, 1
    gen[:, [QMAX, PMAX]], gen[:, [QMIN, PMIN]] = _UNLIMITED, -_UNLIMITED
    return gen


def set_operating_point(
    case: dict[str, Any], point: OperatingPoint, node: np.ndarray, element: np.ndarray
) -> None:
    """`node` is that of each row of `bus`, and `element` that of each row of `gen`."""
    bus, gen = case["bus"], case["gen"]
    voltage = pick(point.voltage, node, np.nan)
    is_live, is_set = ~np.isnan(voltage), ~np.isnan(point.power[element])
    gen[is_set, mp.PG] = point.power[element[is_set]].real
    gen[is_set, mp.QG] = point.power[element[is_set]].imag
    gen[point.is_off[element], mp.GEN_STATUS] = 0

    is_reference = np.isin(node, point.references)
    generates = flags(positions(bus[:, mp.BUS_I], gen[is_set, mp.GEN_BUS]), len(bus))
    needs_slack = is_reference & ~generates
    added = new_generators(bus[needs_slack, mp.BUS_I], case["baseMVA"])
    rest = point.rest.copy()
    taken, rest[node[needs_slack]] = rest[node[needs_slack]], 0
    added[:, mp.PG], added[:, mp.QG] = -taken.real, -taken.imag
    gen = case["gen"] = np.vstack([gen, added])
    held = abs(voltage[positions(bus[:, mp.BUS_I], gen[:, mp.GEN_BUS])])
    gen[:, mp.VG] = np.where(np.isnan(held), gen[:, mp.VG], held)

    drawn = (rest + point.drawn_by(~flags(element, len(point.power))))[node[is_live]]
    bus[is_live, mp.PD], bus[is_live, mp.QD] = drawn.real, drawn.imag
    bus[is_live, mp.VM] = abs(voltage[is_live])
    bus[is_live, mp.VA] = np.degrees(np.angle(voltage[is_live]))
    kinds = [~is_live, is_reference, ~generates]
    bus[:, mp.BUS_TYPE] = np.select(kinds, [mp.ISOLATED, mp.REF, mp.PQ], bus[:, mp.BUS_TYPE])


class MatpowerEditor(Editor):
    """Its buses, branches and generators keep their rows."""

    def __init__(self, source: Mapping[str, Any], grid: Grid) -> None:
        super().__init__(grid)
        self._case = {field: np.array(value) for field, value in source.items()}
        self._case["baseMVA"] = source["baseMVA"]
        for table, width in _WIDTHS.items():
            given = np.atleast_2d(source[table]) if np.size(source.get(table, ())) else None
            self._case[table] = new_rows(table, 0 if given is None else len(given))
            if given is not None:
                self._case[table][:, : given.shape[1]] = given[:, :width]
        if np.size(dcline := self._case.pop("dcline", ())):
            self._case["dcline"] = np.atleast_2d(dcline)

    def set(self, kind: str, element: int | str, attribute: str, value: float) -> None:
        if kind == "branch":
            self._case["branch"][int(element) - 1, _BRANCH_COLUMNS[attribute]] = value
            return
        rows, ids = self.grid.elements.addressed(kind)
        row = rows[find_ids(ids, np.array([element]))[0]]
        if self.grid.elements.alias_kind[row] == "generator":
            self._case["gen"][row, mp.GEN_STATUS] = value
        elif kind == "shunt":
            at = positions(self.grid.buses.index, self.grid.elements.bus[row])
            self._case["bus"][at, [mp.GS, mp.BS]] *= value

    def open_winding(self, row: int) -> None:
        """MATPOWER has no three-winding transformers."""

    def close_end(self, row: int) -> None:
        """MATPOWER has no open ends."""

    def change_branch(self, row: int, change: Change) -> None:
        branch = self._case["branch"][row]
        branch[[mp.BR_R, mp.BR_X, mp.BR_B]] *= change.resistance, change.reactance, change.charging
        if change.ratio != 1 or change.shift:
            branch[mp.TAP] = (branch[mp.TAP] or 1) * change.ratio
            branch[mp.SHIFT] += np.degrees(change.shift)

    def change_shunt(self, finding: Finding) -> None:
        row = self.grid.buses.is_called(finding.bus)
        self._case["bus"][row, mp.BS] -= finding.estimated - finding.given

    def read(self) -> Grid:
        return mp.from_matpower(self._case, self.grid.name)[0]

    def operate(self, point: OperatingPoint) -> Output:
        generators = np.arange(len(self._case["gen"]))  # they are the first elements
        set_operating_point(self._case, point, point.grid.buses.node, generators)
        if "dcline" in self._case:  # their power is in the buses' loads, as `runpf` ignores them
            self._case["dcline"][:, mp.DC_STATUS] = 0
        return MatpowerCase(self._case, np.arange(len(point.grid.buses)))
