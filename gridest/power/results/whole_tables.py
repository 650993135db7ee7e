"""From the areas' pieces of a table to the whole, in the order of the user's own tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gridest.power.results.tables import Table

if TYPE_CHECKING:
    import pandas as pd


def whole_table(pieces: Sequence[Table], has_silent_areas: bool) -> Table:
    """Each row once, though several pieces may have it."""

    def stacked(column: str) -> np.ndarray:
        return np.concatenate([piece[column] for piece in pieces])

    order = stacked("order")
    if has_silent_areas and "angle_reference" in pieces[0]:
        # A silent area's blank row gives way to a neighbour's, best one tied to the slack.
        merit = np.unique(stacked("angle_reference").astype(str), return_inverse=True)[1]
        rows = np.lexsort((-merit, order))
    else:
        rows = np.argsort(order, kind="stable")
    rows = rows[np.diff(order[rows], prepend=-1) > 0]
    return {column: stacked(column).take(rows) for column in pieces[0]}


def in_order(table: Table) -> Table:
    """The rows sorted by `order`. If they are so already, no column is copied."""
    if (np.diff(table["order"]) >= 0).all():
        return dict(table)
    rows = np.argsort(table["order"], kind="stable")
    return {key: column.take(rows) for key, column in table.items()}


def as_frame(table: Table, index: str, index_name: str | None) -> "pd.DataFrame":
    """A copy that the user may change, with the column `index` as its index."""
    import pandas as pd

    columns = {
        key: column.astype(object if column.dtype.kind == "U" else column.dtype)
        for key, column in table.items()
        if key not in ("order", index)
    }
    return pd.DataFrame(columns, pd.Index(table[index], name=index_name, copy=True), copy=False)
