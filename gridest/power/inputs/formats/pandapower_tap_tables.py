"""The transformers that have a characteristic table, as pandapower has them at each position.

Each position becomes a transformer with no tap changer, which pandapower's own code converts.
"""

from typing import Any

import numpy as np
import pandas as pd
from pandapower.build_branch import _calc_branch_values_from_trafo_df, _trafo_df_from_trafo3w

from gridest.power.inputs.formats.pandapower_columns import is_true, numbers
from gridest.power.inputs.formats.pandapower_taps import LEGS, listed_rows
from gridest.power.model.grid import TapChangers, TapSteps

_VOLTAGES = {
    "trafo": ["vk_percent", "vkr_percent"],
    "trafo3w": [f"{name}_{leg}_percent" for name in ("vk", "vkr") for leg in LEGS["trafo3w"]],
}


class _Windings(dict[str, Any]):
    """As much of a net as pandapower needs to split three-winding transformers into legs."""

    __getattr__ = dict.__getitem__


def tap_steps(net: Any, ppc: dict[str, Any], changers: TapChangers) -> TapSteps:
    """For a net that pandapower has just converted into `ppc`."""
    found, listed = [TapSteps.none()], changers.take(changers.law == "table")
    for kind in LEGS:
        if len(index := listed.index[listed.kind == kind]):
            found.append(_steps(net, ppc, kind, np.flatnonzero(net[kind].index.isin(index))))
    return TapSteps.joined(found)


def _steps(net: Any, ppc: dict[str, Any], kind: str, rows: np.ndarray) -> TapSteps:
    table, legs = net.trafo_characteristic_table, LEGS[kind]
    rows, at = listed_rows(net[kind], rows, table)
    copies = net[kind].take(rows)
    columns = {name: column.to_numpy() for name, column in copies.items()}
    columns |= {name: numbers(table, name)[at] for name in _VOLTAGES[kind]}
    columns["tap_dependency_table"] = np.zeros(len(rows), bool)
    columns["tap_changer_type"] = np.full(len(rows), "", object)
    columns.pop("tap2_dependency_table", None)
    if kind == "trafo3w":
        stars = {"aux": {kind: net._pd2ppc_lookups["aux"][kind][rows]}}
        windings = _Windings(_options=net._options, _pd2ppc_lookups=stars)
        columns = _trafo_df_from_trafo3w(_Windings(windings, trafo3w=pd.DataFrame(columns)))

    side = copies.tap_side.to_numpy(object)
    log = np.log(numbers(table, "voltage_ratio")) + 1j * np.radians(numbers(table, "angle_deg"))
    at_star_point = is_true(copies, "tap_at_star_point")
    log = np.where(at_star_point, -log[at], log[at])
    log = np.concatenate([np.where(side == leg, log, 0) if leg else log for leg in legs])
    at_from_end = np.tile((side == "hv") != at_star_point, len(legs))
    columns["vn_hv_kv"] = columns["vn_hv_kv"] * np.exp(log.real * at_from_end)
    columns["vn_lv_kv"] = columns["vn_lv_kv"] * np.exp(log.real * ~at_from_end)
    turn = np.degrees(np.where(at_from_end, log.imag, -log.imag))
    columns["shift_degree"] = columns["shift_degree"] + turn

    r, x, g, b, g_extra, b_extra, ratio, shift = _calc_branch_values_from_trafo_df(
        net, ppc, columns
    )
    near = g + 1j * b
    return TapSteps(
        kind=np.full(len(log), kind),
        index=np.tile(copies.index.to_numpy(int), len(legs)),
        leg=np.repeat(legs, len(rows)),
        attribute=np.full(len(log), "tap_pos"),
        position=np.tile(numbers(table, "step")[at], len(legs)),
        impedance=np.asarray(r + 1j * x, complex),
        charging=np.column_stack([near, near + g_extra + 1j * b_extra]).astype(complex),
        ratio=np.asarray(ratio, float),
        shift_degree=np.asarray(shift, float),
    )
