"""An order of elimination that keeps the factor sparse."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy import ndarray as Array
from scipy.sparse import csc_array
from scipy.sparse.linalg import spilu

from gridest.power.linalg.gain_graph import gain_graph, postorder
from gridest.power.model.grid import Grid
from gridest.power.model.meters import ALL_BRANCHES, Meters

_JUMPER = 1e4  # times the admittance of a usual branch


def elimination_orders(areas: Sequence[tuple[Grid, Meters, Array]]) -> list[Array]:
    """Each node's place in a minimum-degree order of its area's gain matrix.

    An area's array marks the nodes that come last.
    """
    graphs = [_graph(*area) for area in areas]
    orders = []
    for graph, rank, (grid, _, last) in zip(graphs, _minimum_degree(graphs), areas, strict=True):
        rank[_jumper_ends(grid)] -= len(rank)
        position = np.empty(len(last), int)
        position[np.where(last, np.inf, rank).argsort(kind="stable")] = np.arange(len(last))
        orders.append(postorder(*graph, position, len(last) - np.count_nonzero(last)))
    return orders


def _jumper_ends(grid: Grid) -> Array:
    """The ends of near-zero impedances. They go first, or their neighbours' variances cancel."""
    branches = grid.branches
    usable = branches.node[:, 0] >= 0
    size = abs(branches.series[usable])
    if not len(size) or size.max() < _JUMPER * size.min():
        return np.empty(0, int)
    return branches.node[usable][size > _JUMPER * np.median(size)].ravel()


def _graph(grid: Grid, meters: Meters, last: Array) -> tuple[Array, Array]:
    readings, ends = meters.readings, grid.branches.node
    injects = np.zeros(len(grid.nodes), bool)
    injects[readings.node[readings.branch == ALL_BRANCHES]] = True
    return gain_graph(ends[ends[:, 0] >= 0].astype(np.uint32), injects, last)


def _minimum_degree(graphs: Sequence[tuple[Array, Array]]) -> list[Array]:
    """A rank for each vertex. The graphs go side by side into one call, which is slow to make."""
    starts, rows, bounds, entries = [], [], [0], 0
    for start, row in graphs:
        starts.append(start[:-1] + entries)
        rows.append(row + bounds[-1])
        bounds.append(bounds[-1] + len(start) - 1)
        entries += len(row)
    start, values = np.concatenate([*starts, [entries]], dtype=np.int32), np.ones(entries)
    values[start[:-1]] = 1e9
    matrix = csc_array((values, np.concatenate(rows), start), shape=(bounds[-1], bounds[-1]))
    matrix.has_canonical_format = True  # no repeats; SuperLU needs no order within a column
    # SciPy offers SuperLU's ordering only with a factorization, so ask for one that keeps nothing.
    rank = spilu(
        matrix,
        drop_tol=1,
        fill_factor=1,
        drop_rule="basic",
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True, "Equil": False, "RowPerm": "NOROWPERM"},
    ).perm_c
    return [rank[first:last] for first, last in pairwise(bounds)]
