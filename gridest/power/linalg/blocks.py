"""Compiled loops of a sparse L D Lᵀ factorization in 2×2 blocks.

A matrix is its lower triangle by columns: column j is `start[j]:start[j + 1]`, diagonal first, in
`row` and in `block`, whose rows are (a00, a01, a10, a11). A vector holds each pair of unknowns as
one complex number. Only the first `count` columns are eliminated, which leaves the Schur
complement in the others.

Until a column is eliminated, its first block holds the sum of the node's whole *row* in place of
the diagonal, as in the method of Grassmann, Taksar and Heyman. Power meters see only differences
between nodes, so a diagonal is huge and nearly cancels, and its rounding error would tie the node
to ground more firmly than any voltage meter does. A row's sum stays small, and so does its error.

A *panel* is a run of columns with the same rows below it. Most of a large factor is in wide ones,
where each sum over the columns is found in registers and stored once.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, signed, unsigned
from gridest.power.linalg.simd import (
    lane,
    lanes,
    less_lanes,
    less_product,
    load,
    minus,
    pick,
    plus,
    product,
    store,
    transposed,
    zero,
)

WIDEST = 32  # columns of a panel; two panels then fit a core's own cache
ROUNDING = 2e-15  # a difference below this share of its terms is taken for zero
_HELD_VARIANCE = 1e-50  # such an angle must not turn, even where its voltage passes through zero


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
    back, ends = np.empty(len(start), np.uint32), start[1:]  # a row's place, from a column's end
    straight, crossed = np.empty((WIDEST, 4)), np.empty((WIDEST, 4))
    row_sum = np.empty((len(start), 4))  # of each column, as it was eliminated

    def update(j: int, first: int, last: int, rows: int) -> None:
        """From column j take L D L_jᵀ, for columns `first` to `last` and their last `rows`."""
        own_sum = load(block, start[j])
        for k in range(first, last):
            beside = load(block, ends[unsigned(k)] - rows)
            own_sum = less_product(own_sum, beside, load(row_sum, unsigned(k)))
            t = product(beside, load(block, start[unsigned(k)]))
            # A Tᵀ is A ∘ straight, plus A ∘ crossed with its columns swapped: no shuffle in a sum.
            store(straight, k - first, pick(t, 0, 3, 0, 3))
            store(crossed, k - first, pick(t, 2, 1, 2, 1))
        store(block, start[j], own_sum)
        rows -= 1
        at, bottom = ends[unsigned(first)] - rows, ends[j]
        while rows >= 4:  # eight sums in registers, so that none waits for another
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero()
            for k in range(first, last):
                p = ends[unsigned(k)] - rows
                s, c = load(straight, k - first), load(crossed, k - first)
                l0, l1 = load(block, p), load(block, p + 1)
                l2, l3 = load(block, p + 2), load(block, p + 3)
                a0, b0 = less_lanes(a0, l0, s), less_lanes(b0, l0, c)
                a1, b1 = less_lanes(a1, l1, s), less_lanes(b1, l1, c)
                a2, b2 = less_lanes(a2, l2, s), less_lanes(b2, l2, c)
                a3, b3 = less_lanes(a3, l3, s), less_lanes(b3, l3, c)
            _add_sums(block, bottom - back[row[unsigned(at)]], a0, b0)
            _add_sums(block, bottom - back[row[unsigned(at + 1)]], a1, b1)
            _add_sums(block, bottom - back[row[unsigned(at + 2)]], a2, b2)
            _add_sums(block, bottom - back[row[unsigned(at + 3)]], a3, b3)
            at, rows = at + 4, rows - 4
        while rows:
            a0 = b0 = zero()
            for k in range(first, last):
                l0 = load(block, ends[unsigned(k)] - rows)
                a0 = less_lanes(a0, l0, load(straight, k - first))
                b0 = less_lanes(b0, l0, load(crossed, k - first))
            _add_sums(block, bottom - back[row[unsigned(at)]], a0, b0)
            at, rows = at + 1, rows - 1

    for n in range(len(panel) - 1):
        first, last = panel[n], panel[n + 1]
        if not fresh[first]:
            continue
        while not fresh[last - 1]:
            last -= np.uint32(1)
        for p in range(start[first], ends[first]):
            back[row[p]] = ends[first] - p
        for m in range(left_start[n], left_start[n + 1]):
            begin, end = signed(panel[left[m, 0]]), signed(panel[left[m, 0] + np.uint32(1)])
            bottom = start[unsigned(end)]
            for p in range(left[m, 1], bottom):
                if row[p] >= last:
                    break
                update(row[p], begin, end, signed(bottom - p))
        if first >= count:
            continue
        for j in range(first, last):
            top, bottom = start[j], ends[j]
            if j > first:
                update(j, signed(first), signed(j), signed(bottom - top))
            below = zero()
            for p in range(top + 1, bottom):
                below = plus(below, load(block, p))
            store(row_sum, j, load(block, top))
            store(block, top, minus(load(block, top), transposed(below)))
            one = 1 / block[top, 0] if block[top, 0] > floor else 0.0
            slope = block[top, 2] * one
            pivot = block[top, 3] - slope * block[top, 2]
            two = 1 / pivot if pivot > max(floor, ROUNDING * block[top, 3]) else 0.0
            dropped[j, 0], dropped[j, 1] = one == 0, two == 0
            inverted = lanes(one + slope * slope * two, -slope * two, -slope * two, two)
            store(inverse, j, inverted)
            store(block, top, pick(load(block, top), 0, 2, 2, 3))
            # D⁻¹ is applied as its two factors: their product would lose D's condition number.
            sheared, scaled = lanes(1.0, -slope, 0.0, 1.0), lanes(one, 0.0, -slope * two, two)
            for p in range(top + 1, bottom):
                store(block, p, product(product(load(block, p), sheared), scaled))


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
                c, d = c * shrink, d * shrink
                turn = np.arctan2(d, 1 + c) if inverse[j, 3] > _HELD_VARIANCE else 0.0
                line = complex(np.log(max((1 + c) ** 2 + d * d, 0.04)) / 2, turn)
                free = inverse[j, 0] / max(inverse[j, 0], inverse[j, 3])
                y[j] = free * line + (1 - free) * complex(c, d)
            for p in range(start[j] + 1, start[j + 1]):
                z[row[p]] -= complex(
                    block[p, 0] * a + block[p, 1] * b, block[p, 2] * a + block[p, 3] * b
                )
    return energy, largest


@compiled("u4[], u4[], i8, f8[,], c16[]")
def backward(start: Array, row: Array, count: int, block: Array, x: Array) -> float:
    """Overwrite the eliminated part of x with L⁻ᵀx, given the rest. Return its largest entry."""
    largest, one = 0.0, unsigned(1)
    for n in range(len(x) - 1, -1, -1):
        j = unsigned(n)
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
            end = ends[unsigned(k)]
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
            hand_back(unsigned(j), signed(first), j, signed(ends[j] - start[j]))
        for m in range(left_start[n], left_start[n + 1]):
            begin, end = signed(panel[left[m, 0]]), signed(panel[left[m, 0] + np.uint32(1)])
            bottom = start[unsigned(end)]
            for p in range(left[m, 1], bottom):
                if row[p] >= last:
                    break
                hand_back(row[p], begin, end, signed(bottom - p))
