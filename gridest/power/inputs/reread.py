"""Meters that were resolved against a grid, on the same grid with other nodes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gridest.power.inputs.injections import empty_sections, zero_readings
from gridest.power.inputs.resolve import resolve
from gridest.power.model.arrays import flags, pick, positions
from gridest.power.model.grid import Grid
from gridest.power.model.meters import Meters, Readings, Rows


def reread(meters: Meters, old: Grid, new: Grid, kept_as: np.ndarray, added: np.ndarray) -> Meters:
    """`kept_as` has each old node's new number, or -1. Only the rows at `added` nodes change."""
    rows, readings = meters.rows, meters.readings
    is_moved = np.isin(rows.bus, new.buses.index[np.isin(new.buses.node, added)])
    is_moved |= pick(kept_as[readings.node] < 0, rows.reading, False)
    is_stale = flags(rows.reading[is_moved], len(readings) + 1)[:-1]
    kept = np.flatnonzero(~is_stale & (kept_as[readings.node] >= 0))
    pieces = [replace(readings.take(kept), node=kept_as[readings.node[kept]])]
    rows = replace(rows, reading=positions(kept, rows.reading))

    if is_moved.any():
        moved = rows.take(is_moved)
        fresh = resolve(_table(moved), new)
        pieces.append(fresh.readings.take(~fresh.readings.exact))
        reading = np.where(fresh.rows.reading >= 0, len(kept) + fresh.rows.reading, -1)
        moved = replace(moved, reading=reading, scale=fresh.rows.scale, reason=fresh.rows.reason)
        rows = Rows.joined([rows.take(~is_moved), moved])
        rows = rows.take(np.argsort(rows.number))

    is_zero = np.isin(old.buses.node, readings.node[readings.exact]) | empty_sections(old, meters)
    may_inject = flags(new.buses.node[~is_zero], len(new.nodes) + 1)
    pieces.append(zero_readings(new, added[~may_inject[added]]))
    return Meters(rows, Readings.joined(pieces))


def _table(rows: Rows) -> pd.DataFrame:
    columns = ("name", "measurement_type", "element_type", "side", "value", "std_dev")
    table = {name: getattr(rows, name) for name in columns}
    return pd.DataFrame(table | {"element": rows.element_label})
