"""The compiled loops for small matrices, against NumPy's linear algebra."""

import numpy as np
import pytest

from gridest.core.dense import divide_rows, root_of
from gridest.core.overlap import Blocks


def positive(random, size, rank=None):
    rows = random.normal(size=(rank or size + 3, size))
    return rows.T @ rows


@pytest.mark.parametrize("seed", range(5))
def test_blocks_multiply_and_solve_as_numpy_does(seed):
    random = np.random.default_rng(seed)
    blocks = Blocks([0, *random.integers(0, 40, 6), 1, 0])
    matrices = [positive(random, size) for size in blocks.sizes]
    roots = [root_of(matrix) for matrix in matrices]
    vectors = random.normal(size=blocks.total)
    products = blocks.times(np.concatenate([m.ravel() for m in matrices]), vectors)
    solutions = blocks.solve(np.concatenate([root.ravel() for root in roots]), vectors)
    for block, (span, matrix) in enumerate(zip(blocks.spans, matrices, strict=True)):
        assert np.allclose(roots[block], np.linalg.cholesky(matrix))
        assert np.allclose(products[span], matrix @ vectors[span])
        assert np.allclose(solutions[span], np.linalg.solve(matrix, vectors[span]))
        assert blocks.largest(vectors)[block] == abs(vectors[span]).max(initial=0)


@pytest.mark.parametrize("size", range(1, 10))
def test_rows_are_divided_by_a_root_of_any_size(size):
    random = np.random.default_rng(size)
    root, rows = root_of(positive(random, size)), random.normal(size=(5, size))
    divided = rows.copy()
    divide_rows(root, divided)
    assert np.allclose(divided @ root.T, rows)


def test_a_matrix_that_rounding_left_negative_is_repaired():
    matrix = positive(np.random.default_rng(0), 12, rank=5) - 1e-13 * np.eye(12)
    root = root_of(matrix)
    assert np.allclose(root @ root.T, matrix, rtol=0, atol=1e-8)


@pytest.mark.parametrize("entry", [-1.0, np.nan])
def test_a_matrix_beyond_repair_has_a_root_of_nan(entry):
    assert np.isnan(root_of(np.diag([1.0, entry, 1.0]))).all()


def test_nan_shows_in_the_largest_size():
    largest = Blocks([3, 1]).largest(np.array([1.0, np.nan, 2.0, -3.0]))
    assert np.isnan(largest[0]) and largest[1] == 3
