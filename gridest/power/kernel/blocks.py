"""Compiled loops of a sparse L D Lᵀ factorization in 2×2 blocks.

A matrix is its lower triangle by columns: column j is `start[j]:start[j + 1]`, diagonal first, in
`row` and in `block`, whose rows are (a00, a01, a10, a11). A vector holds each pair of unknowns as
one complex number. Only the first `count` columns are eliminated, which leaves the Schur
complement in the others.

A *panel* is a run of columns with the same rows below it. Most of a large factor is in wide ones,
where each sum over the columns is found in registers and stored once.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from gridest.power.kernel.jit import compiled
from gridest.power.kernel.simd import (
    inlined,
    lane,
    lanes,
    less_lanes,
    less_product,
    load,
    pick,
    plus,
    product,
    store,
    transposed,
    zero,
)

WIDEST = 32  # columns of a panel; two panels then fit a core's own cache


@compiled("f8[,], i4[], f8[,], b1")
def move_clique(block: Array, place: Array, clique: Array, inwards: bool) -> None:
    """Add a packed clique to the matrix, or copy it out."""
    for n in range(len(place)):
        p, turned = max(place[n], ~place[n]), place[n] < 0
        moved = load(clique, n) if inwards else load(block, p)
        moved = transposed(moved) if turned else moved
        if inwards:
            store(block, p, plus(load(block, p), moved))
        else:
            store(clique, n, moved)


@inlined
def _subtract_columns(
    source: Array,
    ends: Array,
    first: int,
    last: int,
    factors: Array,
    rows: int,
    row: Array,
    back: Array,
    target: Array,
    end: int,
) -> None:
    """From a column of `target`, take the sum of the source's columns times their `factors`.

    Source column k, from `first` to before `last`, ends at `ends[k]`. Their last `rows` count, and
    are the same rows: row i is `back[i]` before the target column's `end`.
    """
    at, width = ends[last - 1] - rows, last - first
    while rows >= 4:  # eight sums in registers, so that none waits for the last
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero()
        for k in range(width):
            p = ends[np.uint64(first + k)] - rows
            straight, crossed = load(factors, 2 * k), load(factors, 2 * k + 1)
            s0, s1 = load(source, p), load(source, p + 1)
            s2, s3 = load(source, p + 2), load(source, p + 3)
            a0, b0 = less_lanes(a0, s0, straight), less_lanes(b0, s0, crossed)
            a1, b1 = less_lanes(a1, s1, straight), less_lanes(b1, s1, crossed)
            a2, b2 = less_lanes(a2, s2, straight), less_lanes(b2, s2, crossed)
            a3, b3 = less_lanes(a3, s3, straight), less_lanes(b3, s3, crossed)
        _add_sums(target, end - back[row[np.uint64(at)]], a0, b0)
        _add_sums(target, end - back[row[np.uint64(at + 1)]], a1, b1)
        _add_sums(target, end - back[row[np.uint64(at + 2)]], a2, b2)
        _add_sums(target, end - back[row[np.uint64(at + 3)]], a3, b3)
        at, rows = at + 4, rows - 4
    while rows:
        a0 = b0 = zero()
        for k in range(width):
            s0 = load(source, ends[np.uint64(first + k)] - rows)
            a0 = less_lanes(a0, s0, load(factors, 2 * k))
            b0 = less_lanes(b0, s0, load(factors, 2 * k + 1))
        _add_sums(target, end - back[row[np.uint64(at)]], a0, b0)
        at, rows = at + 1, rows - 1


@inlined
def _set_factor(factors: Array, k: int, t: Any) -> None:
    """A B is A ∘ straight, plus A ∘ crossed with its columns swapped: no shuffle inside a sum."""
    store(factors, 2 * k, pick(t, 0, 3, 0, 3))
    store(factors, 2 * k + 1, pick(t, 1, 2, 1, 2))


@inlined
def _add_sums(target: Array, p: int, straight: Any, crossed: Any) -> None:
    store(target, p, plus(plus(load(target, p), straight), pick(crossed, 1, 0, 3, 2)))


@compiled("u4[], u4[], u4[], u4[], u4[,], i8, f8, b1[], f8[,], f8[,], b1[,]")
def factorize(
    start: Array,
    row: Array,
    panel: Array,
    left_start: Array,
    left: Array,
    count: int,
    floor: float,
    fresh: Array,
    block: Array,
    inverse: Array,
    dropped: Array,
) -> None:
    """Overwrite `block` with L and D, and `inverse` with D⁻¹.

    An unknown whose pivot is not above `floor`, or is lost in rounding, is not determined.
    It is held, and marked. Columns that are not `fresh` stay as they are.
    """
    back, ends = np.empty(len(start), np.uint32), start[1:]
    factors, floors = np.empty((2 * WIDEST, 4)), np.empty((WIDEST, 2))

    def update(j: int, first: int, last: int, rows: int) -> None:
        for k in range(first, last):
            k = np.uint64(k)
            t = product(load(block, start[k]), transposed(load(block, ends[k] - rows)))
            _set_factor(factors, np.int64(k) - first, t)  # D_k L_jkᵀ
        _subtract_columns(block, ends, first, last, factors, rows, row, back, block, ends[j])

    for n in range(len(panel) - 1):
        first, last = panel[n], panel[n + 1]
        if not fresh[first]:
            continue
        while not fresh[last - 1]:
            last -= np.uint32(1)
        for p in range(start[first], ends[first]):
            back[row[p]] = ends[first] - p
        for j in range(first, last):
            floors[j - first, 0] = max(floor, 2e-15 * block[start[j], 0])
            floors[j - first, 1] = max(floor, 2e-15 * block[start[j], 3])
        for m in range(left_start[n], left_start[n + 1]):
            begin, end = np.int64(panel[left[m, 0]]), np.int64(panel[left[m, 0] + np.uint32(1)])
            bottom = start[np.uint64(end)]
            for p in range(left[m, 1], bottom):
                if row[p] >= last:
                    break
                update(row[p], begin, end, np.int64(bottom - p))
        if first >= count:
            continue
        for j in range(first, last):
            top, bottom = start[j], ends[j]
            if j > first:
                update(j, np.int64(first), np.int64(j), np.int64(bottom - top))
            one = 1 / block[top, 0] if block[top, 0] > floors[j - first, 0] else 0.0
            slope = block[top, 2] * one
            pivot = block[top, 3] - slope * block[top, 2]
            two = 1 / pivot if pivot > floors[j - first, 1] else 0.0
            dropped[j, 0], dropped[j, 1] = one == 0, two == 0
            inverted = lanes(one + slope * slope * two, -slope * two, -slope * two, two)
            store(inverse, j, inverted)
            block[top, 1] = block[top, 2]
            for p in range(top + 1, bottom):
                store(block, p, product(load(block, p), inverted))


@compiled("u4[], u4[], i8, f8[,], f8[,], c16[,], c16[,], f8")
def forward(
    start: Array,
    row: Array,
    count: int,
    block: Array,
    inverse: Array,
    side: Array,
    scaled: Array,
    radius: float,
) -> tuple[float, float]:
    """Overwrite each right-hand `side` b with z = L⁻¹b, and set `scaled` to D⁻¹z.

    An entry of D⁻¹z is a node's move relative to the nodes after it, and is large only if the
    node is weakly tied. Beyond `radius` it is capped, and made along a straight line in the
    voltage plane, where the equations are quadratic. Return Σ zᵀD⁻¹z and the largest move.
    """
    energy = largest = 0.0
    for n in range(len(side)):
        z, y = side[n], scaled[n]
        for j in range(count):
            a, b = z[j].real, z[j].imag
            if a == 0 and b == 0:
                y[j] = 0
                continue
            c, d = inverse[j, 0] * a + inverse[j, 1] * b, inverse[j, 2] * a + inverse[j, 3] * b
            move = max(abs(c), abs(d))
            energy, largest = energy + a * c + b * d, max(largest, move)
            y[j] = complex(c, d)
            if move > radius:
                shrink = min(1, 2 / move)
                c, d = 1 + c * shrink, d * shrink
                y[j] = complex(np.log(max(c * c + d * d, 0.04)) / 2, np.arctan2(d, c))
            for p in range(start[j] + 1, start[j + 1]):
                z[row[p]] -= complex(
                    block[p, 0] * a + block[p, 1] * b, block[p, 2] * a + block[p, 3] * b
                )
    return energy, largest


@compiled("u4[], u4[], i8, f8[,], c16[]")
def backward(start: Array, row: Array, count: int, block: Array, x: Array) -> float:
    """Overwrite the eliminated part of x with L⁻ᵀx, given the rest. Return its largest entry."""
    largest, one = 0.0, np.uint64(1)
    for n in range(len(x) - 1, -1, -1):
        j = np.uint64(n)
        if n < count:
            total, p = zero(), start[j + one] - one
            while p > start[j]:  # one descent through memory, which is then fetched ahead
                below = x[row[p]]
                below = lanes(below.real, below.real, below.imag, below.imag)
                total, p = less_lanes(total, load(block, p), below), p - one
            x[j] += complex(lane(total, 0) + lane(total, 2), lane(total, 1) + lane(total, 3))
        largest = max(largest, abs(x[j].real), abs(x[j].imag))
    return largest


@compiled("u4[], u4[], u4[], u4[], u4[,], i8, f8[,], f8[,], f8[,]")
def select_inverse(
    start: Array,
    row: Array,
    panel: Array,
    left_start: Array,
    left: Array,
    count: int,
    block: Array,
    inverse: Array,
    z: Array,
) -> None:
    """Takahashi's recursion: fill the eliminated columns of the inverse `z`, given the rest.

    It is `factorize` in reverse: a finished column goes to the columns that were taken from it.
    """
    back, ends = np.empty(len(start), np.uint32), start[1:]

    def hand_back(j: int, first: int, last: int, rows: int) -> None:
        for k in range(first, last):
            end = ends[np.uint64(k)]
            at = np.uint32(end - rows)
            beside, straight, crossed = load(block, at), zero(), zero()
            for p in range(at + np.uint32(1), end):
                known, below = load(z, ends[j] - back[row[p]]), load(block, p)
                store(z, p, less_product(load(z, p), known, beside))
                straight = less_lanes(straight, known, below)
                crossed = less_lanes(crossed, known, pick(below, 1, 0, 3, 2))
            total = less_product(load(z, at), load(z, start[j]), beside)
            upper = lanes(lane(straight, 0), lane(crossed, 0), lane(crossed, 1), lane(straight, 1))
            lower = lanes(lane(straight, 2), lane(crossed, 2), lane(crossed, 3), lane(straight, 3))
            store(z, at, plus(total, plus(upper, lower)))

    for n in range(len(panel) - 2, -1, -1):
        first, last = panel[n], panel[n + 1]
        for p in range(start[first], ends[first]):
            back[row[p]] = ends[first] - p
        for j in range(min(last, count) - 1, first - 1, -1):
            corner = load(inverse, j)
            for p in range(start[j] + 1, ends[j]):
                corner = less_product(corner, transposed(load(block, p)), load(z, p))
            store(z, start[j], pick(corner, 0, 1, 1, 3))
            hand_back(np.uint32(j), np.int64(first), j, np.int64(ends[j] - start[j]))
        for m in range(left_start[n], left_start[n + 1]):
            begin, end = np.int64(panel[left[m, 0]]), np.int64(panel[left[m, 0] + np.uint32(1)])
            bottom = start[np.uint64(end)]
            for p in range(left[m, 1], bottom):
                if row[p] >= last:
                    break
                hand_back(row[p], begin, end, np.int64(bottom - p))
