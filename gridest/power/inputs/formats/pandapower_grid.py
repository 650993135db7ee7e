"""A net whose buses are numbered from 0 as a `Grid`, by way of pandapower's own matrices."""

import re
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandapower as pp
import pandas as pd
from fastnumbers import try_array
from pandapower.auxiliary import _add_pf_options, _add_ppc_options
from pandapower.pd2ppc import _pd2ppc
from pandapower.pypower.idx_bus import BASE_KV, BS, BUS_TYPE, GS, NONE, REF

from gridest.power.inputs.formats.assemble import assemble
from gridest.power.inputs.formats.pandapower_branches import to_branches
from gridest.power.inputs.formats.pandapower_elements import CONVERTERS, to_elements
from gridest.power.inputs.formats.pandapower_ids import (
    SWITCHED,
    TextIds,
    labels,
)
from gridest.power.inputs.formats.pandapower_tap_tables import tap_steps
from gridest.power.inputs.formats.pandapower_taps import banks, tap_changers
from gridest.power.inputs.text import texts
from gridest.power.model.arrays import positions
from gridest.power.model.grid import Buses, Couplers, Grid
from gridest.power.model.taps import Taps

DC_GRID = (*CONVERTERS, "bus_dc", "line_dc", "source_dc", "load_dc")
# The options of `net.user_pf_options` that count, with pandapower's defaults.
MODEL_OPTIONS = {
    "trafo_model": "t",
    "trafo3w_losses": "hv",
    "switch_rx_ratio": 2,
    "consider_line_temperature": False,
}
POINT = re.compile(r"""coordinates['"]: *[\[(] *(-?[0-9][-+0-9.eE]*), *([-+0-9.eE]+)""")


def convert(
    net: pp.pandapowerNet, index: np.ndarray, ids: TextIds, name: str
) -> tuple[Grid, np.ndarray]:
    """The grid, and the row of pandapower's branch matrix for each of its branches."""
    # pandapower drops an open switch that has an impedance, but a scan may close it.
    opened = _open_with_impedance(net.switch)
    ppc = _matrices(net, opened)
    bus = ppc["bus"]
    node = net._pd2ppc_lookups["bus"][: len(index)]
    zone = net.bus.get("area", net.bus.get("zone", np.full(len(index), "")))
    buses = Buses(
        index=index,
        name=texts(net.bus.name, f"{name}: bus names"),
        node=node,
        zone=texts(zone, f"{name}: bus zones"),
        position=_coordinates(net.bus),
        label=labels(ids, "bus", index),
    )
    branches, rows = to_branches(net, ppc["branch"].real, index, ids, name)
    if len(opened):
        is_open = (branches.kind == "switch") & np.isin(branches.index, opened)
        branches = replace(branches, in_service=branches.in_service & ~is_open)
        rows = rows - np.cumsum(is_open)  # the matrix of a power flow lacks them
    # An open end is at its bus's voltage level, which pandapower can get wrong.
    base_kv = bus[:, BASE_KV].copy()
    at_bus = branches.bus >= 0
    base_kv[branches.node[at_bus]] = net.bus.vn_kv.to_numpy()[
        positions(index, branches.bus[at_bus])
    ]
    external = net.ext_grid.take(np.flatnonzero(net._is_elements["ext_grid"]))
    external_nodes = node[external.bus.to_numpy(int)]
    angle = np.zeros(len(bus))
    angle[external_nodes[::-1]] = np.radians(external.va_degree.to_numpy(float))[::-1]
    alive = bus[:, BUS_TYPE] != NONE
    # pandapower gives up what no branch in service reaches, but one may really be closed.
    alive[branches.node[~at_bus]] = alive[node[net.bus.in_service.to_numpy(bool)]] = True
    grid = assemble(
        name,
        net.sn_mva,
        buses,
        branches,
        to_elements(net, index, ids),
        shunt=(bus[:, GS] + 1j * bus[:, BS]) / net.sn_mva,
        base_kv=base_kv,
        alive=alive,
        slacks=np.concatenate(
            [external_nodes, np.flatnonzero(bus[:, BUS_TYPE] == REF), node[_forming_buses(net)]]
        ),
        angle=angle,
        couplers=_couplers(net, index, ids, name),
    )
    changers = tap_changers(net)
    grid = replace(grid, tap_changers=changers, tap_steps=tap_steps(net, ppc, changers))
    shunts, shunt_steps = banks(net)
    grid = replace(grid, branches=Taps(grid).described(), banks=shunts, bank_steps=shunt_steps)
    return grid, rows


def _matrices(net: pp.pandapowerNet, opened: np.ndarray) -> dict[str, Any]:
    """pandapower's own conversion, with the `opened` switches closed."""
    net["_options"] = {}
    _add_ppc_options(
        net,
        **{key: net.user_pf_options[key] for key in MODEL_OPTIONS},
        calculate_voltage_angles=True,
        check_connectivity=False,
        mode="se",  # as "pf", but conflicting set points are no obstacle
        init_vm_pu="flat",
        init_va_degree="flat",
        enforce_p_lims=False,
        enforce_q_lims=False,
        recycle=None,
    )
    _add_pf_options(net, 1e-8, "current", numba=False, ac=True, algorithm="nr", max_iteration=1)
    # Generators are slow to convert. They shape the grid only as a slack, or on coupled busbars.
    generators = net.gen
    # A converter is an injection, so the DC grid behind it is left out.
    dc_grid = {kind: net[kind] for kind in DC_GRID if kind in net and len(net[kind])}
    dict.update(net, {kind: table.iloc[:0] for kind, table in dc_grid.items()})
    net["gen"] = generators.take(np.flatnonzero(generators.slack | (len(net.switch) > 0)))
    if len(opened):
        net["switch"] = net.switch.assign(closed=net.switch.closed | net.switch.index.isin(opened))
    with np.errstate(all="ignore"):
        ppc, _ = _pd2ppc(net)
    net["gen"] = generators
    dict.update(net, dc_grid)
    return ppc


def _forming_buses(net: pp.pandapowerNet) -> np.ndarray:
    """The buses of the converters that are the slack of an AC island."""
    tables = [net[kind] for kind in ("vsc", "vsc_stacked") if kind in net and len(net[kind])]
    buses = [table.bus[table.in_service & (table.control_mode_ac == "slack")] for table in tables]
    return np.concatenate([np.empty(0, int), *buses]).astype(int)


def _open_with_impedance(switch: pd.DataFrame) -> np.ndarray:
    if not len(switch):
        return np.empty(0, int)
    has_impedance = (switch.et.to_numpy(str) == "b") & (switch.z_ohm.to_numpy(float) > 0)
    return switch.index.to_numpy(int)[has_impedance & ~switch.closed.to_numpy(bool)]


def _couplers(net: pp.pandapowerNet, index: np.ndarray, ids: TextIds, name: str) -> Couplers:
    """The switches at the ends of branches, and those with no impedance between two buses."""
    switch = net.switch
    if not len(switch):
        return Couplers.none()
    code, number = switch.et.to_numpy(str), switch.index.to_numpy(int)
    bus, element = switch.bus.to_numpy(int), switch.element.to_numpy(int)
    joins_buses = code == "b"
    couplers = Couplers(
        index=number,
        name=texts(switch.name.to_numpy(), f"{name}: switch names"),
        bus=index[np.column_stack([bus, np.where(joins_buses, element, bus)])],
        label=labels(ids, "switch", number),
        closed=switch.closed.to_numpy(bool),
        branch_kind=np.where(joins_buses, "", [SWITCHED.get(each, "") for each in code.tolist()]),
        branch_index=np.where(joins_buses, -1, element),
    )
    is_ideal = ~(switch.z_ohm.to_numpy(float) > 0) & (bus != element)
    is_ideal &= net._fused_bb_switches | ~couplers.closed
    return couplers.take(np.where(joins_buses, is_ideal, couplers.branch_kind != ""))


def _coordinates(bus: pd.DataFrame) -> np.ndarray:
    if "geo" not in bus:
        return np.full((len(bus), 2), np.nan)
    found = map(POINT.search, map(str, bus.geo.tolist()))
    numbers = chain.from_iterable(point.groups() if point else ("nan", "nan") for point in found)
    return try_array(list(numbers)).reshape(-1, 2)
