"""Automatic areas: connected, balanced, with few border nodes."""

import numpy as np
import pymetis
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, shortest_path

from gridest.power.model.arrays import components, flags

MAX_TRIES = 48
EFFORT = 64_000  # over size^1.5, the tries: past a thousand buses, more of them save no rounds


def partition(edges: np.ndarray, size: int, count: int, seed: int) -> np.ndarray:
    """Split `size` vertices into exactly `count` parts, numbered by their first vertex.

    Islands get parts by their size. One too small for a part of its own joins the smallest.
    """
    island = components(edges, size)
    sizes = np.bincount(island)
    by_size = np.argsort(-sizes, kind="stable")
    shares = np.zeros(len(sizes), int)
    shares[by_size[:count]] = sizes[by_size[:count]] * 4 * count >= size
    shares[by_size[0]] = 1
    for _ in range(count - shares.sum()):
        shares[np.argmax(np.where(shares < sizes, sizes / np.maximum(shares, 1), 0))] += 1

    part = np.full(size, -1)
    for number in np.flatnonzero(shares):
        inside = island == number
        own = _within(edges, inside)
        part[inside] = part.max() + 1 + _best_split(own, sizes[number], shares[number], seed)
    load, joins = np.bincount(part[part >= 0]), np.zeros(len(sizes), int)
    for number in by_size[shares[by_size] == 0]:
        joins[number] = np.argmin(load)
        load[joins[number]] += sizes[number]
    part = np.where(part < 0, joins[island], part)
    return np.argsort(np.argsort(np.unique(part, return_index=True)[1]))[part]


def _within(edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The edges among some vertices, numbered among those."""
    is_inner = inside[edges[:, 0]] & inside[edges[:, 1]]
    return (np.cumsum(inside) - 1)[edges[is_inner]]


def _graph(edges: np.ndarray, size: int) -> csr_array:
    near, far = edges[edges[:, 0] != edges[:, 1]].T
    return csr_array(
        (np.ones(2 * len(near), bool), (np.append(near, far), np.append(far, near))), (size, size)
    )


def _best_split(edges: np.ndarray, size: int, count: int, seed: int) -> np.ndarray:
    """The best of several METIS runs on a connected graph."""
    if count == 1 or size < 3 * count:  # METIS fails on parts this small, and prints about it
        return _repaired(edges, np.zeros(size, int), count)
    graph = _graph(edges, size)
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    tries: list[np.ndarray] = []
    for attempt in range(np.clip(int(EFFORT / size**1.5), 1, MAX_TRIES)):
        options = pymetis.Options(
            seed=(seed * MAX_TRIES + attempt) % 2**31, contig=1, ufactor=(100, 200)[attempt % 2]
        )
        found = pymetis.part_graph(count, adjacency, recursive=False, options=options)
        tries.append(_repaired(edges, np.asarray(found.vertex_part, int), count))
        if attempt > 1 and (tries[-1] == tries[-3]).all():
            break  # for small parts METIS has no use for its seed
    return min(tries, key=lambda part: _cost(edges, part, count)) if tries[1:] else tries[0]


def _cost(edges: np.ndarray, part: np.ndarray, count: int) -> tuple[float, ...]:
    """Balance comes first. Then the area graph's radius sets the rounds, the border their size."""
    ties = edges[part[edges[:, 0]] != part[edges[:, 1]]]
    border = flags(ties.ravel(), len(part)).sum()
    radius = shortest_path(_graph(part[ties], count), unweighted=True).max(axis=1).min()
    sizes = np.bincount(part) * count / len(part)
    imbalance = max(sizes.max() - 1.3, 0.6 - sizes.min(), 0)
    return imbalance, border * (1 + radius) ** 0.75


def _repaired(edges: np.ndarray, part: np.ndarray, count: int) -> np.ndarray:
    """Exactly `count` connected parts, which METIS does not promise."""
    while True:
        inner = part[edges[:, 0]] == part[edges[:, 1]]
        part = components(edges[inner], len(part))
        sizes = np.bincount(part)
        if len(sizes) <= count:
            break
        smallest = np.argmin(sizes)
        ties = part[edges[~inner]]
        neighbours = ties[:, ::-1][ties == smallest]
        part[part == smallest] = neighbours[np.argmin(sizes[neighbours])]
    for number in range(len(sizes), count):  # both halves of a part stay connected
        size_at = np.bincount(part)[part]
        inside = part == part[size_at.argmax()]
        half = _half(_within(edges, inside), size_at.max())
        part[np.flatnonzero(inside)[half]] = number
    return part


def _half(edges: np.ndarray, size: int) -> np.ndarray:
    """The subtree of a breadth-first tree that is nearest to half of a connected graph."""
    order, parent = breadth_first_order(_graph(edges, size), 0)
    below = np.ones(size, int)
    for vertex in order[:0:-1]:
        below[parent[vertex]] += below[vertex]
    half = flags(order[1:][np.argmin(np.abs(2 * below[order[1:]] - size))], size)
    for vertex in order[1:]:
        half[vertex] |= half[parent[vertex]]
    return half
