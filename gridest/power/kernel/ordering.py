"""An order of elimination that keeps the factor sparse."""

import numpy as np
from numpy import ndarray as Array
from scipy.sparse import csc_array
from scipy.sparse.linalg import spilu

from gridest.power.grid import Grid
from gridest.power.kernel.structure import gain_graph, postorder
from gridest.power.meters import ALL_BRANCHES, Meters


def elimination_order(grid: Grid, meters: Meters, last: Array) -> Array:
    """Each node's place in a minimum-degree order of the gain matrix, with `last` at the end."""
    size, readings, ends = len(grid.nodes), meters.readings, grid.branches.node
    injects = np.zeros(size, bool)
    injects[readings.node[readings.branch == ALL_BRANCHES]] = True
    start, row = gain_graph(ends[ends[:, 0] >= 0].astype(np.uint32), injects, last)
    values = np.ones(len(row))
    values[start[:-1]] = 1e9
    matrix = csc_array((values, row, start), shape=(size, size))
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
    position, every = np.empty(size, int), np.arange(size)
    position[np.argsort(np.where(last, size + every, rank))] = every
    return postorder(start, row, position, size - np.count_nonzero(last))
