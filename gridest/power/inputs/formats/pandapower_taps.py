"""The tap changers and the switched shunts of a pandapower net."""

from typing import Any

import numpy as np
import pandas as pd

from gridest.power.inputs.formats.pandapower_columns import is_true, numbers, words
from gridest.power.model.grid import Banks, BankSteps, TapChangers

LEGS = {"trafo": ("",), "trafo3w": ("hv", "mv", "lv")}
# How far from neutral a changer with no stated limits may go, as its step times the positions.
_REACH = {"ratio": 0.5, "inverse": 0.5, "angle": np.pi, "chord": 2.0}


def tap_changers(net: Any) -> TapChangers:
    """Those whose position counts in pandapower's power flow."""
    found = [TapChangers.none()]
    for kind, prefix in (("trafo", "tap"), ("trafo", "tap2"), ("trafo3w", "tap")):
        if len(net[kind]) and f"{prefix}_pos" in net[kind]:
            found.append(_changers(net[kind], kind, prefix))
    return TapChangers.joined(found)


def _changers(table: pd.DataFrame, kind: str, prefix: str) -> TapChangers:
    side, at_star_point = words(table, f"{prefix}_side"), is_true(table, "tap_at_star_point")
    law, step = _laws(table, prefix, at_star_point)
    is_listed = is_true(table, "tap_dependency_table") & (prefix == "tap")
    neutral = np.where(is_listed, 0, numbers(table, f"{prefix}_neutral"))
    law, step = np.where(is_listed, "table", law), np.where(is_listed, 0, step)
    position = numbers(table, f"{prefix}_pos")
    position = np.where(np.isnan(position) & ~is_listed, neutral, position)
    on_high_side = side == "hv"
    works = on_high_side | (side == "lv") | (side == "mv") & (kind == "trafo3w")
    works &= is_listed | (law != "") & (abs(step) > 0)
    works &= np.isfinite(position + neutral)
    if "tap_dependency_table" not in table:  # before pandapower 3, splines gave the impedance
        works &= ~is_true(table, "tap_dependent_impedance")

    reach = np.select([law == name for name in _REACH], list(_REACH.values()), np.inf)
    with np.errstate(all="ignore"):
        reach = np.floor(reach / abs(step))
    lowest, highest = numbers(table, f"{prefix}_min"), numbers(table, f"{prefix}_max")
    lowest = np.minimum(np.where(np.isnan(lowest), neutral - reach, lowest), position)
    highest = np.maximum(np.where(np.isnan(highest), neutral + reach, highest), position)

    # A table gives the impedances of all legs.
    legs = np.array(LEGS[kind])
    is_on_leg = (legs == "") | (side[:, None] == legs) | is_listed[:, None]
    rows, leg = np.nonzero(works[:, None] & is_on_leg)
    return TapChangers(
        kind=np.full(len(rows), kind),
        index=table.index.to_numpy(int)[rows],
        leg=legs[leg],
        attribute=np.full(len(rows), f"{prefix}_pos"),
        position=position[rows],
        limits=np.column_stack([lowest, highest])[rows],
        law=law[rows],
        end=(on_high_side == at_star_point).astype(int)[rows],
        neutral=neutral[rows],
        step=step[rows],
    )


def _laws(
    table: pd.DataFrame, prefix: str, at_star_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each changer's law, "" if it has none, and its step."""
    share = numbers(table, f"{prefix}_step_percent") / 100
    angle = np.radians(numbers(table, f"{prefix}_step_degree"))
    if f"{prefix}_changer_type" in table:
        changer = words(table, f"{prefix}_changer_type")
    elif f"{prefix}_phase_shifter" in table:  # as before pandapower 3
        changer = np.where(is_true(table, f"{prefix}_phase_shifter"), "Ideal", "Ratio")
    else:
        changer = np.full(len(table), "")
    # At a star point, pandapower ignores a tap changer whose angle is blank.
    angle = np.where(np.isnan(angle) & ~at_star_point, 0, angle)
    is_ratio = (changer == "Ratio") | (changer == "Symmetrical")
    is_ideal = (changer == "Ideal") & ~at_star_point
    cases = [is_ratio & at_star_point, is_ratio, is_ideal & (angle != 0), is_ideal]
    law = np.select(cases, ["inverse", "ratio", "angle", "chord"], "")
    return law, np.where(is_ratio, share * np.exp(1j * angle), np.where(angle != 0, angle, share))


def banks(net: Any) -> tuple[Banks, BankSteps]:
    """The shunts, and the impedances of the wards that a scan could switch in."""
    found, steps = [Banks.none()], BankSteps.none()
    if len(shunt := net.shunt):
        bus_kv = net.bus.vn_kv.to_numpy()[shunt.bus.to_numpy(int)]
        scale = (bus_kv / numbers(shunt, "vn_kv")) ** 2 / net.sn_mva
        index, step = shunt.index.to_numpy(int), numbers(shunt, "step")
        highest = np.maximum(np.nan_to_num(numbers(shunt, "max_step"), nan=np.inf), step)
        is_listed = is_true(shunt, "step_dependency_table")
        per_step = np.where(is_listed, 0, _admittance(shunt, "p_mw", "q_mvar") * scale)
        found.append(Banks(np.full(len(shunt), "shunt"), index, step, highest, per_step))
        if is_listed.any():
            table = net.shunt_characteristic_table
            rows, at = listed_rows(shunt, np.flatnonzero(is_listed), table)
            admittance = _admittance(table, "p_mw", "q_mvar")[at] * scale[rows]
            step = numbers(table, "step")[at]
            without_zero = np.setdiff1d(rows, rows[step == 0])
            rows, zeros = np.append(rows, without_zero), np.zeros(len(without_zero))
            step, admittance = np.append(step, zeros), np.append(admittance, zeros)
            steps = BankSteps(np.full(len(rows), "shunt"), index[rows], step, admittance)
    for kind in ("ward", "xward"):
        if len(net[kind]) and len(idle := net[kind][~is_true(net[kind], "in_service")]):
            one, whole = np.ones(len(idle)), _admittance(idle, "pz_mw", "qz_mvar") / net.sn_mva
            found.append(Banks(np.full(len(idle), kind), idle.index.to_numpy(int), one, one, whole))
    return Banks.joined(found), steps


def listed_rows(
    elements: pd.DataFrame, rows: np.ndarray, table: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Each of these `rows`, paired with every row of its characteristic in `table`."""
    curves = numbers(table, "id_characteristic")
    order = np.argsort(curves, kind="stable")
    own = numbers(elements, "id_characteristic_table")[rows]
    first, last = (curves[order].searchsorted(own, side) for side in ("left", "right"))
    counts = last - first
    at = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return np.repeat(rows, counts), order[at]


def _admittance(table: pd.DataFrame, active: str, reactive: str) -> np.ndarray:
    return numbers(table, active) - 1j * numbers(table, reactive)
