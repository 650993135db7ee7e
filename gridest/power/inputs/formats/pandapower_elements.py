"""The powers that a pandapower net sets for its loads and generators."""

import numpy as np
import pandas as pd


def scheduled_power(table: pd.DataFrame, kind: str) -> np.ndarray:
    """Rows of `Elements.scheduled`, in MW and Mvar."""

    def column(name: str) -> np.ndarray:
        if name not in table:
            return np.full(len(table), np.nan)
        return table[name].to_numpy(float, na_value=np.nan)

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
