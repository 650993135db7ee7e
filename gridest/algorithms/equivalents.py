"""The matrices of belief propagation: each agent's gain, and the weights that it sends."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from gridest.core import State
from gridest.core.dense import divide_rows, matrix_of, root_of, with_ridge
from gridest.core.jit import compiled, inlined, unsigned
from gridest.core.overlap import Overlap

# Around a loop, what an agent has told comes back to it as if it were new. Weights that are a
# little too light make up for that. They set the rate of convergence alone, not its limit.
DISCOUNT = 0.8
_STALE = 0.1  # the change in a weight, relative to all that is known, at which it is sent anew
_FEW_LINKS, _FEW_ENTRIES = 2, 80  # up to these, halving a group of links costs more than it saves


def relearn(state: State, overlap: Overlap, ridge: float) -> Array:
    """Renew the stale agents' gains and the weights that they offer. Mark the links that changed.

    A gain is kept as the root of its inverse.
    """
    agents, links = overlap.agents, overlap.links
    roots = state["roots"] = state["roots"].copy()
    offers = state["offers"] = state["offers"].copy()
    shares = np.where(overlap.is_on_loop, DISCOUNT, 1.0)
    is_changed = np.zeros(len(links.sizes), bool)
    for row in np.flatnonzero(state["is_stale"]).tolist():
        own = overlap.links_of[row]
        bounds = links.bounds[own.start : own.stop + 1]
        places = overlap.places[bounds[0, 0] : bounds[-1, 0]]
        curvature = agents.matrix(state["curvatures"], row)
        known = with_ridge(_known(curvature, bounds, places, state["weights"]), ridge)
        agents.matrix(roots, row)[:] = root_of(known)
        for group in _grouped(_Group(known, own.start, bounds, places)):
            _renew_offers(*group, state["weights"], shares, offers, is_changed)
    return is_changed


class _Group(NamedTuple):
    """Consecutive links of one agent."""

    known: Array  # of some entries, which include those of the links
    first: int
    bounds: Array  # the links' rows of all links' bounds, and the row after them
    places: Array  # of the links' entries in `known`


def _grouped(group: _Group) -> Iterator[_Group]:
    """Halve a large group again and again, so that its links share most of their elimination."""
    known, first, bounds, places = group
    count = len(bounds) - 1
    if count <= _FEW_LINKS or len(known) <= _FEW_ENTRIES:
        yield group
        return
    starts = bounds[:, 0] - bounds[0, 0]
    middle = 1 + int(abs(starts[1:-1] - len(places) / 2).argmin())
    for low, high in ((0, middle), (middle, count)):
        shared, within = np.unique(places[starts[low] : starts[high]], return_inverse=True)
        inner = marginal(known, shared, np.zeros((len(shared), len(shared))))
        yield from _grouped(_Group(inner, first + low, bounds[low : high + 1], unsigned(within)))


@inlined
def _places_of(bounds: Array, places: Array, link: int) -> Array:
    return places[bounds[link, 0] - bounds[0, 0] : bounds[link + 1, 0] - bounds[0, 0]]


@compiled("f8[,], i8[,], u8[], f8[]")
def _known(curvature: Array, bounds: Array, places: Array, weights: Array) -> Array:
    """An agent's curvature, with the weights of its links added."""
    known = curvature.copy()
    for link in range(len(bounds) - 1):
        at, weight = _places_of(bounds, places, link), matrix_of(bounds, weights, link)
        for i in range(len(at)):
            for j in range(len(at)):
                known[at[i], at[j]] += weight[i, j]
    return known


@compiled("f8[,], u8[], f8[,]")
def marginal(known: Array, shared: Array, weight: Array) -> Array:
    """What an agent knows of the `shared` entries, without the `weight` that came for them.

    It is a Schur complement. Subtracting from the inverse of the gain would lose too many digits.
    """
    size, rest = len(shared), len(known) - len(shared)
    is_private = np.ones(len(known), np.bool_)
    for place in shared:
        is_private[place] = False
    order, count = np.empty(len(known), np.uint64), 0
    for place in range(len(known)):
        if is_private[place]:
            order[count], count = place, count + 1
    for i in range(size):
        order[rest + i] = shared[i]

    others = np.empty_like(known)  # a root needs only the lower triangle
    for i in range(len(known)):
        for j in range(i + 1):
            others[i, j] = known[order[i], order[j]]
    for i in range(size):
        for j in range(i + 1):
            others[rest + i, rest + j] -= weight[i, j]

    root, complement = root_of(others), np.empty_like(weight)
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(unsigned(rest), unsigned(rest + j + 1)):
                total += root[unsigned(rest + i), k] * root[unsigned(rest + j), k]
            complement[i, j] = complement[j, i] = total
    return complement


@inlined
def _relative_square(change: Array, whole: Array) -> float:
    """The trace of (whole⁻¹ change)². It overwrites `change`."""
    root = root_of(whole)
    divide_rows(root, change)
    change = change.T.copy()
    divide_rows(root, change)
    total = 0.0
    for number in change.ravel():
        total += number * number
    return total


@compiled("f8[,], i8, i8[,], u8[], f8[], f8[], f8[], b1[]")
def _renew_offers(
    known: Array,
    first: int,
    bounds: Array,
    places: Array,
    weights: Array,
    shares: Array,
    offers: Array,
    is_changed: Array,
) -> None:
    for link in range(len(bounds) - 1):
        weight, offer = matrix_of(bounds, weights, link), matrix_of(bounds, offers, link)
        if not len(weight):
            continue
        ours = marginal(known, _places_of(bounds, places, link), weight)
        fresh = shares[first + link] * ours
        if not _relative_square(fresh - offer, ours + weight) <= _STALE**2:
            for at, number in np.ndenumerate(fresh):
                offer[at] = number
            is_changed[first + link] = True


@lru_cache(maxsize=64)  # a peer may choose the size
def _triangle(size: int) -> tuple[Array, Array]:
    """Where a packed triangle lies in its matrix, and where each entry of that lies in it."""
    rows, columns = np.tril_indices(size)
    place = np.empty((size, size), int)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return rows * size + columns, place


def packed(matrix: Array) -> Array:
    """The lower triangle of a symmetric matrix."""
    return matrix.take(_triangle(len(matrix))[0])


def unpacked(triangle: Array, size: int) -> Array:
    return triangle[_triangle(size)[1]]
