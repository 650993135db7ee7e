"""Compiled loops between the sites' Jacobian and a matrix on the factor's pattern.

`place` lists where each site's pairs of entries lie in `block`: a lower triangle, by columns, with
each row's sum in place of its diagonal (see `blocks`).
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, signed, unsigned
from gridest.power.linalg.blocks import ROUNDING
from gridest.power.linalg.simd import (
    lanes,
    less_product,
    load,
    plus,
    product,
    store,
    transposed,
    zero,
)
from gridest.power.model.meter_types import CURRENT, VOLTAGE

HELD = 1e60  # on the diagonal, this holds an unknown still in every area that shares it


@inlined
def _huber(weight: float, residual: float, cap: float) -> float:
    return weight / np.sqrt(max(weight * residual**2 / cap, 1)) if cap < np.inf else weight


@inlined
def _add_site(
    first: int,
    last: int,
    n: int,
    less_weight: Any,
    node: Array,
    place: Array,
    jacobian: Array,
    fresh: Array,
    block: Array,
) -> int:
    """Add Hᵀ W H for the entries `first` to `last`, whose pairs begin at `n`. Return their end."""
    total = zero()
    for e in range(first, last):
        total = plus(total, load(jacobian, e))
    common_mode = product(less_weight, transposed(total))
    for column in range(first, last):
        if not fresh[node[column]]:
            n += last - column
            continue
        slope, q = load(jacobian, column), np.uint32(place[n])
        store(block, q, less_product(load(block, q), slope, common_mode))
        n += unsigned(1)
        t = product(less_weight, transposed(slope))
        for e in range(column + np.uint32(1), last):
            q = np.uint32(place[n])
            store(block, q, less_product(load(block, q), load(jacobian, e), t))
            n += unsigned(1)
    return n


@compiled("u4[], u4[], i4[], c16[,], f8[,], f8[,], f8, b1[,], u4[], b1[], f8[,]")
def assemble(
    start: Array,
    node: Array,
    place: Array,
    jacobian: Array,
    weight: Array,
    residual: Array,
    cap: float,
    held: Array,
    column_start: Array,
    fresh: Array,
    block: Array,
) -> None:
    """Set the `fresh` columns of `block` to Hᵀ W H, straight in the factor's storage."""
    for i in range(len(held)):
        if fresh[i]:
            store(block, column_start[i], lanes(HELD * held[i, 0], 0.0, 0.0, HELD * held[i, 1]))
            for p in range(column_start[i] + 1, column_start[i + 1]):
                store(block, p, zero())
    n = unsigned(0)
    for s in range(len(weight)):
        w0 = _huber(weight[s, 0], residual[s, 0], cap)
        w1 = _huber(weight[s, 1], residual[s, 1], cap)
        less_weight = lanes(-w0, 0.0, 0.0, -w1)
        n = _add_site(start[s], start[s + 1], n, less_weight, node, place, jacobian, fresh, block)


@inlined
def _column(j: int, size: int) -> int:
    """Where column j of a packed lower triangle begins."""
    return j * size - j * (j - 1) // 2


@compiled("u4[], u4[], i4[], c16[,], f8[,], f8[,], f8, u1[], u4[], f8[,], b1[], f8[,]")
def add_curvature(
    start: Array,
    node: Array,
    place: Array,
    jacobian: Array,
    weight: Array,
    residual: Array,
    cap: float,
    kind: Array,
    own: Array,
    target: Array,
    fresh: Array,
    block: Array,
) -> None:
    """Subtract Σ w r ∇²h from the gain matrix, which makes it Newton's in the voltage plane.

    There S is bilinear: each term t grows by δ_own conj(δ), and the Jacobian holds t.
    """
    pairs = 0
    for s in range(len(kind)):
        first, size = signed(start[s]), signed(start[s + 1]) - signed(start[s])
        n, pairs, i = pairs, pairs + size * (size + 1) // 2, signed(own[s]) - first
        if not fresh[node[first]]:  # nor then are the later nodes, which are its ancestors
            continue
        r0, r1 = residual[s, 0], residual[s, 1]
        force = complex(_huber(weight[s, 0], r0, cap) * r0, -_huber(weight[s, 1], r1, cap) * r1)
        if kind[s] >= CURRENT:
            # A lone magnitude curves across itself: along its angle's gradient.
            if kind[s] == CURRENT and weight[s, 1] == 0:
                bend = lanes(0.0, 0.0, 0.0, force.real * (target[s, 0] - r0))
                last, at = start[s + 1], unsigned(n)
                _add_site(start[s], last, at, bend, node, place, jacobian, fresh, block)
            continue
        own_bend, own_sum = (force * jacobian[own[s], 0]).real, zero()
        for j in range(size):
            if j == i:
                continue
            c, low = force * jacobian[first + j, 0], min(i, j)
            mutual = lanes(-c.real, c.imag, -c.imag, -c.real)  # in row j, column i
            own_bend -= c.real
            own_sum = plus(own_sum, transposed(mutual))
            if fresh[node[first + low]]:
                p = place[n + _column(low, size) + abs(i - j)]
                store(block, p, plus(load(block, p), mutual if j > i else transposed(mutual)))
            if fresh[node[first + j]]:
                p = place[n + _column(j, size)]
                store(block, p, plus(load(block, p), mutual))
        if fresh[node[own[s]]]:
            p = place[n + _column(i, size)]
            diagonal = lanes(-own_bend * (kind[s] != VOLTAGE), 0.0, 0.0, -own_bend)
            store(block, p, plus(load(block, p), plus(own_sum, diagonal)))


@compiled("u4[], i4[], c16[,], f8[,]")
def propagate(start: Array, place: Array, jacobian: Array, covariance: Array) -> Array:
    """The variance h C hᵀ of each channel's estimate, less what rounding may have added.

    Across a near-zero impedance the terms cancel. Too large a variance there would make a good
    meter's residual look abnormal.
    """
    variance = np.zeros((len(start) - 1, 2))
    n = 0
    for s in range(len(variance)):
        for column in range(start[s], start[s + 1]):
            c, d = jacobian[column, 0], jacobian[column, 1]
            for e in range(column, start[s + 1]):
                a, b, p = jacobian[e, 0], jacobian[e, 1], place[n]
                left = covariance[p, 0] * c + covariance[p, 1] * d
                right = covariance[p, 2] * c + covariance[p, 3] * d
                both_halves = 1 - ROUNDING / 4 if e == column else 2
                variance[s, 0] += both_halves * (a.real * left.real + b.real * right.real)
                variance[s, 1] += both_halves * (a.imag * left.imag + b.imag * right.imag)
                n += 1
    return np.maximum(variance, 0.0)
