"""Compiled loops for small symmetric matrices, for which a call to LAPACK costs more than the work.

A *root* of a matrix is the lower triangular L with L Lᵀ equal to it. Many vectors, and a matrix for
each, may lie end to end: row b of their `bounds` has the start of vector b and that of matrix b.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, unsigned

_PANEL = 4  # columns; see `_subtract_known`
_ROUNDING = 1e-13  # of a diagonal entry
_REPAIRS = (0.0, 1e-11, 1e-9, 1e-7, 1e-5, 1e-3)  # shares by which a diagonal is made heavier


@compiled("i8[,], f8[], i8")
def matrix_of(bounds: Array, matrices: Array, block: int) -> Array:
    """A view of one matrix."""
    size = bounds[block + 1, 0] - bounds[block, 0]
    return matrices[bounds[block, 1] : bounds[block + 1, 1]].reshape(size, size)


@compiled("f8[,], f8")
def with_ridge(matrix: Array, ridge: float) -> Array:
    """Make a matrix that is not negative safely positive, in place."""
    for i in range(len(matrix)):
        matrix[i, i] += ridge + _ROUNDING * abs(matrix[i, i])
    return matrix


@inlined
def _subtract_known(root: Array, rows: Array, first_row: int, first: int) -> None:
    """Begin the panel of columns from `first`: take off what all earlier columns account for.

    Each row is read once for four columns. With one, a large matrix would wait for memory.
    """
    last = unsigned(len(root) - 1)
    j0, j1 = unsigned(first), min(unsigned(first + 1), last)
    j2, j3 = min(unsigned(first + 2), last), min(unsigned(first + 3), last)
    for i in range(unsigned(first_row), unsigned(len(rows))):
        a = b = c = d = 0.0
        for k in range(j0):
            a += rows[i, k] * root[j0, k]
            b += rows[i, k] * root[j1, k]
            c += rows[i, k] * root[j2, k]
            d += rows[i, k] * root[j3, k]
        left = rows[i, j0] - a, rows[i, j1] - b, rows[i, j2] - c, rows[i, j3] - d
        rows[i, j0], rows[i, j1], rows[i, j2], rows[i, j3] = left


@inlined
def _rest(root: Array, rows: Array, i: int, j: int) -> float:
    """An entry, less what the earlier columns of its panel account for."""
    left = rows[unsigned(i), unsigned(j)]
    for k in range(unsigned(j - j % _PANEL), unsigned(j)):
        left -= rows[unsigned(i), k] * root[unsigned(j), k]
    return left


@compiled("f8[,]")
def root_of(matrix: Array) -> Array:
    """Cholesky's method. Rounding can leave a matrix slightly negative, which is repaired.

    Beyond repair the root is NaN. That reaches all ranks, whom an error on one would strand.
    """
    size = len(matrix)
    for extra in _REPAIRS:
        root = matrix.copy()
        for j in range(size):
            if j % _PANEL == 0:
                _subtract_known(root, root, j, j)
            pivot = _rest(root, root, j, j) + extra * abs(matrix[j, j])
            if not 0 < pivot < np.inf:
                break
            root[j, j] = np.sqrt(pivot)
            scale = 1 / root[j, j]
            for i in range(j + 1, size):
                root[i, j], root[j, i] = _rest(root, root, i, j) * scale, 0.0
        else:
            return root
    root.fill(np.nan)
    return root


@compiled("f8[,], f8[,]")
def divide_rows(root: Array, rows: Array) -> None:
    """Overwrite each row b with L⁻¹b."""
    for j in range(len(root)):
        if j % _PANEL == 0:
            _subtract_known(root, rows, 0, j)
        scale = 1 / root[j, j]
        for i in range(len(rows)):
            rows[i, j] = _rest(root, rows, i, j) * scale


@compiled("f8[,], f8[]")
def solve(root: Array, vector: Array) -> None:
    """Overwrite the vector b with (L Lᵀ)⁻¹b."""
    divide_rows(root, vector.reshape(1, len(vector)))
    for j in range(len(root) - 1, -1, -1):
        found = vector[j] = vector[j] / root[j, j]
        for k in range(unsigned(j)):
            vector[k] -= found * root[unsigned(j), k]


@compiled("i8[,], f8[], f8[]")
def solve_each(bounds: Array, roots: Array, vectors: Array) -> None:
    for block in range(len(bounds) - 1):
        solve(matrix_of(bounds, roots, block), vectors[bounds[block, 0] : bounds[block + 1, 0]])


@compiled("i8[,], f8[], f8[]")
def times_each(bounds: Array, matrices: Array, vectors: Array) -> Array:
    products, at = np.empty_like(vectors), unsigned(0)
    for block in range(len(bounds) - 1):
        first, size = unsigned(bounds[block, 0]), unsigned(bounds[block + 1, 0] - bounds[block, 0])
        for i in range(size):
            total = 0.0
            for k in range(size):
                total += matrices[at + k] * vectors[first + k]
            products[first + i] = total
            at += size
    return products


@compiled("i8[,], f8[]")
def largest_of_each(bounds: Array, vectors: Array) -> Array:
    """The largest size in each vector, or NaN if it has one."""
    largest = np.zeros(len(bounds) - 1)
    for block in range(len(largest)):
        for number in vectors[bounds[block, 0] : bounds[block + 1, 0]]:
            if abs(number) > largest[block] or np.isnan(number):
                largest[block] = abs(number)
    return largest
