"""One small problem, and its solutions by plain linear algebra."""

from itertools import islice

import numpy as np

from gridest import algorithms
from gridest.core import Graph, Network, iterate
from gridest.learning import LeastSquares

K, DIM = 10, 4
_rng = np.random.default_rng(0)
A, Y = _rng.normal(size=(K, 30, DIM)), _rng.normal(size=(K, 30)) + 1
H, B = A.mT @ A / 30, (A.mT @ Y[..., None])[..., 0] / 30
TASK = LeastSquares(A, Y)
OPTIMUM = np.linalg.lstsq(A.reshape(-1, DIM), Y.ravel())[0]
RING = [(k, (k + 1) % K) for k in range(K)]
GRAPH = Graph(K, [*RING, (0, 5), (2, 7), (0, 3), (0, 8)])
DIGRAPH = Graph(K, [*RING, (0, 5), (2, 7), (0, 3), (6, 1), (9, 4)], directed=True)

GENERAL = [kind for kind in algorithms.ALGORITHMS.values() if kind.any_task]
EXACT = [kind for kind in GENERAL if kind.exact and kind.needs_connection]


def make(kind, **options):
    return kind(0.7) if kind is algorithms.ADMM else kind(0.1, **options)


def weighted_optimum(p):
    return np.linalg.solve(np.tensordot(p, H, 1), p @ B)


def after(steps, algorithm, network=None, task=TASK, **options):
    """The state after `steps` steps."""
    states = iterate(task, algorithm, network or Network(GRAPH), **options)
    return next(islice(states, steps - 1, None))


def gap(a, b):
    return np.abs(a - b).max()
