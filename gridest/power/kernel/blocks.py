"""Compiled loops of a sparse L D Lᵀ factorization in 2×2 blocks.

A matrix is its lower triangle by columns: column j is `start[j]:start[j + 1]`, diagonal first, in
`row` and in `block`, whose rows are (a00, a01, a10, a11). A vector holds each pair of unknowns as
one complex number. Only the first `count` columns are eliminated, which leaves the Schur
complement in the others.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.power.kernel.jit import compiled
from gridest.power.kernel.simd import less_product, load, product, store, transposed


@compiled("f8[,], i4[], f8[,], b1")
def move_clique(block: Array, place: Array, clique: Array, inwards: bool) -> None:
    """Add a packed clique to the matrix, or copy it out."""
    for n in range(len(place)):
        p, upper, lower = (place[n], 1, 2) if place[n] >= 0 else (np.int32(~place[n]), 2, 1)
        for inside, outside in ((0, 0), (upper, 1), (lower, 2), (3, 3)):
            if inwards:
                block[p, inside] += clique[n, outside]
            else:
                clique[n, outside] = block[p, inside]


@compiled("u4[], u4[], u4[], u4[,], i8, f8, f8[,], f8[,], b1[,]")
def factorize(
    start: Array,
    row: Array,
    row_start: Array,
    left: Array,
    count: int,
    floor: float,
    block: Array,
    inverse: Array,
    dropped: Array,
) -> int:
    """Overwrite `block` with L and D, and `inverse` with D⁻¹. Return how many pivots dropped.

    An unknown whose pivot is not above `floor`, or is lost in rounding, is not determined.
    It is held, and marked.
    """
    where = np.empty(len(start), np.uint32)
    lost = 0
    for j in range(len(start) - 1):
        top, bottom = start[j], start[j + 1]
        for p in range(top, bottom):
            where[row[p]] = p
        floor0, floor1 = max(floor, 2e-15 * block[top, 0]), max(floor, 2e-15 * block[top, 3])
        for n in range(row_start[j], row_start[j + 1]):
            k, at = left[n, 0], left[n, 1]
            t = product(load(block, start[k]), transposed(load(block, at)))  # D_k L_jkᵀ
            for p in range(at, start[k + 1]):
                q = where[row[p]]
                store(block, q, less_product(load(block, q), load(block, p), t))
        if j >= count:
            continue
        first = 1 / block[top, 0] if block[top, 0] > floor0 else 0.0
        slope = block[top, 2] * first
        pivot = block[top, 3] - slope * block[top, 2]
        second = 1 / pivot if pivot > floor1 else 0.0
        dropped[j, 0], dropped[j, 1] = first == 0, second == 0
        lost += (first == 0) + (second == 0)
        inverted = (first + slope * slope * second, -slope * second, -slope * second, second)
        store(inverse, j, inverted)
        block[top, 1] = block[top, 2]
        for p in range(top + 1, bottom):
            store(block, p, product(load(block, p), inverted))
    return lost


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
    largest = 0.0
    for j in range(len(x) - 1, -1, -1):
        a, b = x[j].real, x[j].imag
        if j < count:
            for p in range(start[j] + 1, start[j + 1]):
                below = x[row[p]]
                a -= block[p, 0] * below.real + block[p, 2] * below.imag
                b -= block[p, 1] * below.real + block[p, 3] * below.imag
            x[j] = complex(a, b)
        largest = max(largest, abs(a), abs(b))
    return largest


@compiled("u4[], u4[], i8, f8[,], f8[,], f8[,]")
def select_inverse(
    start: Array, row: Array, count: int, block: Array, inverse: Array, z: Array
) -> None:
    """Takahashi's recursion: fill the eliminated columns of the inverse `z`, given the rest."""
    where = np.zeros(len(start), np.uint32)
    for j in range(count - 1, -1, -1):
        top, bottom = start[j], start[j + 1]
        for p in range(top + 1, bottom):
            where[row[p]] = p
        corner = load(inverse, j)
        for p in range(top + 1, bottom):
            k, below = row[p], load(block, p)
            total = less_product(load(z, p), load(z, start[k]), below)
            for n in range(start[k] + 1, start[k + 1]):
                q = where[row[n]]
                if top < q < bottom:
                    store(z, q, less_product(load(z, q), load(z, n), below))
                    total = less_product(total, transposed(load(z, n)), load(block, q))
            store(z, p, total)
            corner = less_product(corner, transposed(below), total)
        store(z, top, (corner[0], corner[1], corner[1], corner[3]))
