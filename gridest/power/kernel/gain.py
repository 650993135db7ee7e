"""Compiled loops between the sites' Jacobian and a matrix on the factor's pattern.

`place` lists where each site's pairs of entries lie in `block`: a lower triangle, by columns.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.power.kernel.equations import CURRENT, POWER, VOLTAGE
from gridest.power.kernel.jit import compiled
from gridest.power.kernel.simd import (
    inlined,
    lanes,
    less_product,
    load,
    product,
    store,
    transposed,
    zero,
)

HELD = 1e60  # on the diagonal, this holds an unknown still in every area that shares it


@inlined
def _add_curvature(
    kind: int,
    own: int,
    node: Array,
    place: Array,
    jacobian: Array,
    force: complex,
    fresh: Array,
    block: Array,
) -> None:
    """Subtract one site's w r ∇²h, in the voltage plane.

    There S is bilinear: each term t grows by δ_own conj(δ), and the Jacobian holds t.
    """
    size = len(node)
    at_own = own * size - own * (own - 1) // 2
    bend = (np.conj(force) * jacobian[own, 0]).real
    for j in range(size if kind == POWER else 0):
        if j != own:
            c = np.conj(force) * jacobian[j, 0]
            bend -= c.real
            if fresh[node[min(j, own)]]:
                at_j = j * size - j * (j - 1) // 2
                p = place[at_own + j - own] if j > own else place[at_j + own - j]
                upper = -c.imag if j > own else c.imag
                for entry, value in enumerate((c.real, upper, -upper, c.real)):
                    block[p, entry] -= value
    if fresh[node[own]] and kind != CURRENT:
        block[place[at_own], 0] -= bend * (kind != VOLTAGE)
        block[place[at_own], 3] -= bend


@compiled(
    "u1[], u4[], u4[], u4[], i4[], c16[,], f8[,], f8[,], f8[,], f8, f8, "
    "c16[], b1[,], u4[], b1[], f8[,]"
)
def assemble(
    kind: Array,
    start: Array,
    node: Array,
    own: Array,
    place: Array,
    jacobian: Array,
    target: Array,
    weight: Array,
    residual: Array,
    cap: float,
    damping: float,
    state: Array,
    held: Array,
    column_start: Array,
    fresh: Array,
    block: Array,
) -> None:
    """Set the `fresh` columns of `block` to Hᵀ W H, or with `damping` to Newton's matrix."""
    for i in range(len(held)):
        if fresh[i]:
            floor = damping * np.exp(2 * state[i].real) if damping else 0.0
            diagonal = lanes(floor + HELD * held[i, 0], 0.0, 0.0, floor + HELD * held[i, 1])
            store(block, column_start[i], diagonal)
            for p in range(column_start[i] + 1, column_start[i + 1]):
                store(block, p, zero())
    after = np.uint64(0)
    for s in range(len(kind)):
        first, last = start[s], start[s + 1]
        n, after = (
            after,
            after + np.uint64((last - first) * (last - first + np.uint32(1)) >> np.uint32(1)),
        )
        if not fresh[node[first]]:  # nor then are the later nodes, which are its ancestors
            continue
        w0, w1 = weight[s, 0], weight[s, 1]
        if cap < np.inf:
            w0 /= np.sqrt(max(w0 * residual[s, 0] ** 2 / cap, 1))
            w1 /= np.sqrt(max(w1 * residual[s, 1] ** 2 / cap, 1))
        if damping:
            force = complex(w0 * residual[s, 0], w1 * residual[s, 1])
            _add_curvature(
                kind[s],
                np.int64(own[s] - first),
                node[first:last],
                place[n:after],
                jacobian[first:last],
                force,
                fresh,
                block,
            )
            if kind[s] == CURRENT and w1 == 0:
                # A current's magnitude curves across its direction, which is its angle's gradient.
                w1 = -force.real * (target[s, 0] - residual[s, 0])
        for column in range(first, last):
            if not fresh[node[column]]:
                break
            t = product(lanes(-w0, 0.0, 0.0, -w1), transposed(load(jacobian, column)))
            for e in range(column, last):
                q = np.uint32(place[n])
                store(block, q, less_product(load(block, q), load(jacobian, e), t))
                n += np.uint64(1)


@compiled("u4[], i4[], c16[,], f8[,]")
def propagate(start: Array, place: Array, jacobian: Array, covariance: Array) -> Array:
    """The variance h C hᵀ of each channel's estimate."""
    variance = np.zeros((len(start) - 1, 2))
    n = 0
    for s in range(len(variance)):
        for column in range(start[s], start[s + 1]):
            c, d = jacobian[column, 0], jacobian[column, 1]
            for e in range(column, start[s + 1]):
                a, b, p = jacobian[e, 0], jacobian[e, 1], place[n]
                left = covariance[p, 0] * c + covariance[p, 1] * d
                right = covariance[p, 2] * c + covariance[p, 3] * d
                both_halves = 1 if e == column else 2
                variance[s, 0] += both_halves * (a.real * left.real + b.real * right.real)
                variance[s, 1] += both_halves * (a.imag * left.imag + b.imag * right.imag)
                n += 1
    return variance
