"""Set the loads, generators and slacks of a pandapower net to an operating point."""

import numpy as np
import pandapower as pp
import pandas as pd

from gridest.power.export.point import ADDED, OperatingPoint
from gridest.power.inputs.formats.pandapower_elements import table_of
from gridest.power.model.arrays import flags


def set_elements(net: pp.pandapowerNet, point: OperatingPoint) -> None:
    """An element that cannot be set to its power goes out of service, and a load replaces it."""
    elements, node = point.grid.elements, point.element_node
    is_set = ~np.isnan(point.power)
    is_replaced = is_set & ~_can_be_set(net, point)
    is_set &= ~is_replaced
    for kind in set(elements.kind.tolist()):
        table, own = net[table_of(kind)], elements.kind == kind
        table.loc[elements.index[own & (point.is_off | is_replaced)], "in_service"] = False
        if len(rows := np.flatnonzero(own & is_set)):
            index = elements.index[rows]
            columns = _columns(kind, table.loc[index], point.power[rows], point.voltage[node[rows]])
            for column, values in columns.items():
                table[column] = table[column].astype(float)
                table.loc[index, column] = values
    _set_dc_lines(net, point, is_set)

    # A generator that is a slack holds an angle of 0, and an external grid any.
    is_generator = is_set & (elements.kind == "gen")
    is_turned = abs(np.angle(point.voltage[node])) > 1e-12
    net.gen.loc[elements.index[is_generator & is_turned], "slack"] = False
    is_slack = is_generator & np.isin(elements.index, net.gen.index[net.gen.slack.astype(bool)])
    is_slack |= is_set & (elements.kind == "ext_grid")
    has_slack = flags(point.island[node[is_slack]], len(point.references))
    rest, bus = point.rest + point.drawn_by(is_replaced), point.grid.buses.index[point.first_bus]
    for at in point.references[~has_slack].tolist():
        voltage, rest[at] = point.voltage[at], 0
        pp.create_ext_grid(net, bus[at], abs(voltage), np.degrees(np.angle(voltage)), name=ADDED)
    if len(at := np.flatnonzero(rest)):
        pp.create_loads(net, bus[at], rest[at].real, rest[at].imag, name=ADDED)


def _can_be_set(net: pp.pandapowerNet, point: OperatingPoint) -> np.ndarray:
    elements, power = point.grid.elements, point.power
    kind = elements.kind
    plain = ("load", "sgen", "storage", "gen", "ext_grid", "ward", "xward")
    can = np.isin(kind, (*plain, "asymmetric_load", "asymmetric_sgen"))
    can |= (kind == "motor") & (power.real > 0) & (power.imag >= 0)
    # A compensator that holds its bus's voltage finds its own Q, but it has no P.
    for compensator in ("svc", "ssc"):
        holding = net[compensator].index[net[compensator].controllable.astype(bool)]
        is_holding = (kind == compensator) & np.isin(elements.index, holding)
        can |= is_holding & (power.real == 0) & (compensator == "svc")
    sends, receives = kind == "dcline_from", kind == "dcline_to"
    can[sends] = can[receives] = ~np.isnan(power[sends] + power[receives])
    return can


def _columns(
    kind: str, rows: pd.DataFrame, power: np.ndarray, voltage: np.ndarray
) -> dict[str, np.ndarray | float]:
    p, q, magnitude = power.real, power.imag, abs(voltage)
    match kind:
        case "load" | "sgen" | "storage":
            return {"p_mw": p, "q_mvar": q, "scaling": 1}
        case "gen":
            return {"p_mw": p, "vm_pu": magnitude, "scaling": 1}
        case "ext_grid":
            return {"vm_pu": magnitude, "va_degree": np.degrees(np.angle(voltage))}
        case "ward":
            return {"ps_mw": p, "qs_mvar": q}
        case "xward":  # with its source at the bus's own voltage, none flows from there
            return {"ps_mw": p, "qs_mvar": q, "vm_pu": magnitude}
        case "motor":
            loading = p * rows.efficiency_percent.to_numpy() / rows.pn_mech_mw.to_numpy()
            return {"loading_percent": loading, "cos_phi": p / abs(power), "scaling": 1}
        case "asymmetric_load" | "asymmetric_sgen":
            active = {f"p_{phase}_mw": p / 3 for phase in "abc"}
            return active | {f"q_{phase}_mvar": q / 3 for phase in "abc"} | {"scaling": 1}
        case "svc":
            return {"set_vm_pu": magnitude}
        case _:
            return {f"vm_{kind.removeprefix('dcline_')}_pu": magnitude}


def _set_dc_lines(net: pp.pandapowerNet, point: OperatingPoint, is_set: np.ndarray) -> None:
    """The loss becomes a fixed one, of what the two ends were estimated to draw together."""
    elements = point.grid.elements
    first, second = (is_set & (elements.kind == f"dcline_{end}") for end in ("from", "to"))
    if first.any():
        at_from, at_to = point.power[first].real, point.power[second].real
        # pandapower takes `p_mw` at the end that sends, and it is negative if that is the to end.
        sent = np.where(at_from > 0, at_from, -abs(at_to))
        columns = ["p_mw", "loss_mw", "loss_percent"]
        net.dcline[columns] = net.dcline[columns].astype(float)
        values = np.column_stack([sent, at_from + at_to, np.zeros(len(sent))])
        net.dcline.loc[elements.index[first], columns] = values
