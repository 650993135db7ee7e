"""The lines, transformers and impedances of a pandapower net, as `Branches`."""

from functools import partial

import numpy as np
import pandapower as pp
import pandas as pd
from pandapower.pypower import idx_brch as br

from gridest.power.inputs.formats.pandapower_columns import numbers
from gridest.power.inputs.formats.pandapower_ids import TextIds, joined, labels
from gridest.power.inputs.text import texts
from gridest.power.model.arrays import pick
from gridest.power.model.grid import Branches
from gridest.power.model.two_ports import two_ports

# The sides of each two-port that an element consists of; "" is a star point.
SIDES = {
    "line": [("from", "to")],
    "trafo": [("hv", "lv")],
    "trafo3w": [("hv", ""), ("", "mv"), ("", "lv")],
    "impedance": [("from", "to")],
    "switch": [("from", "to")],
}


def to_branches(
    net: pp.pandapowerNet, matrix: np.ndarray, index: np.ndarray, ids: TextIds, name: str
) -> tuple[Branches, np.ndarray]:
    """From pandapower's branch `matrix`. Also the row of it that each branch has.

    An xward's source branch is left out: its flow is part of its bus's injection.
    """
    spans = net._pd2ppc_lookups["branch"]
    count, kept = len(matrix), np.zeros(len(matrix), bool)
    kind, side = np.full(count, "", "U9"), np.full((count, 2), "", "U4")
    number, bus = np.zeros(count, int), np.full((count, 2), -1)
    names, rating = np.full(count, None), np.full((count, 2), np.nan)
    label_runs = []
    for element in sorted(SIDES.keys() & spans.keys(), key=spans.get):
        table = net[element]
        if element == "switch":
            table = table[net._impedance_bb_switches]
            table = table.assign(from_bus=table.bus, to_bus=table.element)
        for part, sides in enumerate(SIDES[element]):
            start = spans[element][0] + part * len(table)
            rows = slice(start, start + len(table))
            kept[rows], kind[rows], side[rows] = True, element, sides
            number[rows], names[rows] = table.index, table.name
            label_runs.append(labels(ids, element, number[rows]))
            for end, word in enumerate(sides):
                if word:
                    at = table[f"{word}_bus"].to_numpy(int)
                    bus[rows, end] = index[at]
                    mva = _rated_mva(element, table, word, net.bus.vn_kv.to_numpy()[at])
                    rating[rows, end] = np.where(mva > 0, mva / net.sn_mva, np.nan)
    matrix = matrix[kept]
    bus_label = pick(ids["bus"], bus[kept], "") if "bus" in ids else bus[kept]

    def both_ends(real: int, imag: int, real_extra: int, imag_extra: int) -> np.ndarray:
        near = matrix[:, real] + 1j * matrix[:, imag]
        return np.column_stack([near, near + matrix[:, real_extra] + 1j * matrix[:, imag_extra]])

    branches = Branches(
        kind=kind[kept],
        index=number[kept],
        name=texts(names[kept], f"{name}: branch names"),
        bus=bus[kept],
        side=side[kept],
        node=matrix[:, [br.F_BUS, br.T_BUS]].astype(int),
        in_service=matrix[:, br.BR_STATUS] > 0,
        rating=rating[kept],
        alias_kind=np.full(len(matrix), ""),
        alias_index=number[kept],
        tap=np.full((len(matrix), 4), np.nan),
        label=joined(label_runs),
        bus_label=bus_label,
        **two_ports(
            both_ends(br.BR_R, br.BR_X, br.BR_R_ASYM, br.BR_X_ASYM),
            both_ends(br.BR_G, br.BR_B, br.BR_G_ASYM, br.BR_B_ASYM),
            matrix[:, br.TAP],
            matrix[:, br.SHIFT],
        ),
    )
    return branches, np.flatnonzero(kept)


def _rated_mva(kind: str, table: pd.DataFrame, side: str, kv: np.ndarray) -> np.ndarray:
    """The power that the rated current carries at the bus's nominal voltage."""
    column = partial(numbers, table)
    if kind == "line":
        return np.sqrt(3) * kv * column("max_i_ka") * column("df") * column("parallel")
    if kind == "trafo":
        return column("sn_mva") * column("df") * column("parallel") * kv / column(f"vn_{side}_kv")
    if kind == "trafo3w":
        return column(f"sn_{side}_mva") * kv / column(f"vn_{side}_kv")
    return np.sqrt(3) * kv * column("in_ka")
