"""The loads, generators, shunts and converters of a pandapower net, as `Elements`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandapower as pp
import pandas as pd

from gridest.power.inputs.formats.pandapower_columns import numbers
from gridest.power.inputs.formats.pandapower_ids import TextIds, joined, labels
from gridest.power.inputs.limits import MAX_TEXT
from gridest.power.inputs.text import cell_text
from gridest.power.model.grid import Elements

CONVERTERS = ("vsc", "vsc_stacked", "vsc_bipolar")
# Each one-bus element, with +1 if its meter counts consumption.
SIGNS = {
    **dict.fromkeys(["load", "motor", "storage", "asymmetric_load", "shunt", "ward", "xward"], 1),
    **dict.fromkeys(["svc", "ssc", "dcline_from", "dcline_to", *CONVERTERS], 1),
    **dict.fromkeys(["sgen", "gen", "ext_grid", "asymmetric_sgen"], -1),
}


def table_of(kind: str) -> str:
    """Both ends of a DC line are in one table."""
    return "dcline" if kind.startswith("dcline") else kind


def to_elements(net: pp.pandapowerNet, index: np.ndarray, ids: TextIds) -> Elements:
    """The net's buses are numbered from 0, and `index` has the numbers that the user gave them."""
    runs = [_run(net, kind, index, ids) for kind in SIGNS if len(net.get(table_of(kind), ()))]
    label = joined([run.label for run in runs])
    return replace(Elements.joined(runs), label=label)


def _run(net: pp.pandapowerNet, kind: str, index: np.ndarray, ids: TextIds) -> Elements:
    table = net[table_of(kind)]
    count, number = len(table), table.index.to_numpy(int)
    bus = table[kind.removeprefix("dcline_") + "_bus" if kind.startswith("dcline") else "bus"]
    in_service = table.in_service.to_numpy(bool)
    return Elements(
        kind=np.full(count, kind),
        index=number,
        bus=index[bus.to_numpy(int)],
        in_service=in_service,
        sign=np.full(count, SIGNS[kind]),
        injects=np.full(count, kind != "shunt"),
        shunt=np.where(in_service, _shunt_power(net, kind).conj() / net.sn_mva, 0j),
        alias_kind=np.full(count, ""),
        alias_index=number,
        label=labels(ids, table_of(kind), number),
        scheduled=_scheduled_power(table, kind) / net.sn_mva,
        name=np.array([cell_text(cell)[:MAX_TEXT] for cell in table.get("name", [""] * count)]),
    )


def _shunt_power(net: pp.pandapowerNet, kind: str) -> np.ndarray:
    """What the constant impedance of each element draws at 1 pu, in MVA."""
    if kind in ("ward", "xward"):
        return net[kind].pz_mw.to_numpy(float) + 1j * net[kind].qz_mvar.to_numpy(float)
    if kind != "shunt":
        return np.zeros(1, complex)
    shunt = net.shunt
    power = (shunt.p_mw.to_numpy(float) + 1j * shunt.q_mvar.to_numpy(float)) * shunt.step.to_numpy()
    if "step_dependency_table" in shunt and shunt.step_dependency_table.any():
        steps = shunt[["id_characteristic_table", "step"]].merge(
            net.shunt_characteristic_table,
            how="left",
            left_on=["id_characteristic_table", "step"],
            right_on=["id_characteristic", "step"],
        )
        tabled = steps.p_mw.to_numpy(float) + 1j * steps.q_mvar.to_numpy(float)
        power = np.where(shunt.step_dependency_table.to_numpy(bool), tabled, power)
    bus_kv = net.bus.vn_kv.to_numpy()[shunt.bus.to_numpy(int)]
    return power * (bus_kv / shunt.vn_kv.to_numpy(float)) ** 2


def _scheduled_power(table: pd.DataFrame, kind: str) -> np.ndarray:
    """Rows of `Elements.scheduled`, in MW and Mvar."""
    column = partial(numbers, table)
    free, none = np.full(len(table), np.nan), np.zeros(len(table))
    match kind:
        case "load" | "sgen" | "storage":
            power = column("p_mw"), column("q_mvar")
        case "gen":
            power = np.where(column("slack") == 1, np.nan, column("p_mw")), free
        case "ward":
            power = column("ps_mw"), column("qs_mvar")
        case "xward":
            power = column("ps_mw"), free
        case "motor":
            with np.errstate(all="ignore"):
                drawn = column("pn_mech_mw") * column("loading_percent")
                drawn = drawn / column("efficiency_percent")
                power = drawn, drawn * np.tan(np.arccos(column("cos_phi")))
        case "asymmetric_load" | "asymmetric_sgen":
            power = (
                column("p_a_mw") + column("p_b_mw") + column("p_c_mw"),
                column("q_a_mvar") + column("q_b_mvar") + column("q_c_mvar"),
            )
        case "dcline_from" | "dcline_to":
            sent = abs(column("p_mw"))
            received = sent * (1 - column("loss_percent") / 100) - column("loss_mw")
            sends = (column("p_mw") > 0) == (kind == "dcline_from")
            power = np.where(sends, sent, -received), free
        case "svc" | "ssc":
            power = none, free
        case "shunt":
            power = none, none
        case _:
            power = free, free
    scaled = np.column_stack(power) * (column("scaling")[:, None] if "scaling" in table else 1)
    return np.where(np.isfinite(scaled), scaled, np.nan)
