"""A copy of a pandapower net, corrected and set to the estimate."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandapower as pp

from gridest.power.export.editor import Change, Editor, Output
from gridest.power.export.pandapower_branches import change_branch
from gridest.power.export.pandapower_case import PandapowerCase
from gridest.power.export.pandapower_elements import set_elements
from gridest.power.export.point import OperatingPoint
from gridest.power.findings import Finding
from gridest.power.inputs.formats.pandapower_elements import table_of
from gridest.power.inputs.formats.pandapower_ids import SWITCHED, number_text_indices
from gridest.power.inputs.formats.pandapower_net import CONNECTED, Converted
from gridest.power.model.controls import STATUS
from gridest.power.model.grid import Grid

# These would move a power flow away from the powers that are set.
_UNWANTED_OPTIONS = ("enforce_q_lims", "enforce_p_lims", "distributed_slack")


class PandapowerEditor(Editor):
    """pandapower computes only with numbers, so a text index moves to the column `id`."""

    def __init__(self, source: pp.pandapowerNet, grid: Grid) -> None:
        super().__init__(grid)
        net = self._net = pp.create_empty_network(add_stdtypes=False)
        net.update(copy.deepcopy({key: source[key] for key in source if not key.startswith("_")}))
        self._ids = number_text_indices(net, CONNECTED, grid.name)
        for kind, ids in self._ids.items():
            net[kind]["id"] = ids
        if self._ids:
            net.measurement = net.measurement.iloc[:0]
        for key in net:  # curves that a file named, but that were not loaded
            if key.endswith("characteristic") and "object" in net[key]:
                net[key] = net[key][[hasattr(curve, "to_json") for curve in net[key]["object"]]]

    def set(self, kind: str, element: int | str, attribute: str, value: float) -> None:
        table, index = self._net[table_of(kind)], self._index(table_of(kind), element)
        if attribute == STATUS:
            table.at[index, "closed" if kind == "switch" else STATUS] = bool(value)
            return
        if value != int(value):
            table[attribute] = table[attribute].astype(float)
        table.at[index, attribute] = value

    def open_winding(self, row: int) -> None:
        branches = self.grid.branches
        pp.create_switch(self._net, branches.bus[row].max(), branches.index[row], "t3", False)

    def close_end(self, row: int) -> None:
        switch, branches = self._net.switch, self.grid.branches
        is_on_it = switch.et.map(SWITCHED) == branches.kind[row]
        is_on_it &= (switch.element == branches.index[row]) & switch.bus.isin(branches.bus[row])
        switch.loc[is_on_it, "closed"] = True

    def change_branch(self, row: int, change: Change) -> None:
        branches = self.grid.branches
        kind, end = str(branches.kind[row]), int(branches.tap[row, 3] == 1)
        sides = branches.side[row].tolist()
        change_branch(self._net[kind], kind, int(branches.index[row]), sides, end, change)

    def change_shunt(self, finding: Finding) -> None:
        net, kind, added = self._net, finding.element_type, finding.estimated - finding.given
        bus = self._index("bus", finding.bus)
        if kind in ("ward", "xward"):
            net[kind].at[self._index(kind, finding.element), "qz_mvar"] += added
            return
        if kind == "shunt":
            index = self._index(kind, finding.element)
            shunt = net.shunt.loc[index]
            if shunt.step and shunt.get("step_dependency_table") not in (True,):
                each = shunt.step * (net.bus.vn_kv.at[shunt.bus] / shunt.vn_kv) ** 2
                net.shunt.at[index, "q_mvar"] += added / each
                return
        pp.create_shunt(net, bus, added, name="estimated correction")

    def read(self) -> Grid:
        grid = Converted(self._net, self.grid.name).grid
        if not self._ids:
            return grid
        elements, labels = grid.elements, grid.elements.index.astype(object)
        for kind in set(elements.kind.tolist()):
            if (ids := self._ids.get(table_of(kind))) is not None:
                own = (elements.kind == kind) & (elements.index < len(ids))
                labels[own] = ids[elements.index[own]]
        return replace(
            grid,
            buses=replace(grid.buses, label=self.grid.buses.label),
            elements=replace(elements, label=labels.astype(str)),
        )

    def operate(self, point: OperatingPoint) -> Output:
        net = self._net
        set_elements(net, point)
        net.bus.loc[point.is_left_out, STATUS] = False
        options = net.user_pf_options
        net.user_pf_options = {key: options[key] for key in options.keys() - _UNWANTED_OPTIONS}
        if net.load.filter(like="const_").to_numpy().any():
            net.user_pf_options["voltage_depend_loads"] = False
        return PandapowerCase(net, np.arange(len(net.bus)), point.bus_voltage)

    def _index(self, table: str, element: Any) -> int:
        if table in self._ids:
            return int(np.argmax(self._ids[table] == str(element)))
        return int(element)
