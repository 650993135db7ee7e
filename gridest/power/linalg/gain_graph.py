"""Compiled loops for choosing an order of elimination, on the graph of the gain matrix."""

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled


@compiled("u4[,], b1[], b1[]")
def gain_graph(ends: Array, injects: Array, border: Array) -> tuple[Array, Array]:
    """The gain matrix's lower triangle by columns: neighbours, and theirs across an injection.

    The border is one clique, as it will be. That also makes minimum degree leave it until late.
    """
    size = len(injects)
    first = np.zeros(size + 2, np.int64)
    for b in range(len(ends)):
        first[ends[b, 0] + 2] += 1
        first[ends[b, 1] + 2] += 1
    shared = np.flatnonzero(border)
    most = size + len(ends) + len(shared) ** 2 // 2
    for i in range(size):
        most += first[i + 2] ** 2 // 2 * injects[i]
        first[i + 2] += first[i + 1]
    beside = np.empty(2 * len(ends), np.uint32)
    for b in range(len(ends)):
        for side in (0, 1):
            beside[first[ends[b, side] + 1]] = ends[b, 1 - side]
            first[ends[b, side] + 1] += 1
    start, row, seen = np.zeros(size + 1, np.int32), np.empty(most, np.int32), np.full(size, -1)
    for j in range(size):
        row[start[j]], n = j, start[j] + 1
        for p in range(first[j], first[j + 1]):
            k = beside[p]
            for q in range(first[k] - 1, first[k + 1] if injects[k] else first[k]):
                i = beside[q] if q >= first[k] else k
                if i > j and seen[i] != j:
                    row[n], seen[i] = i, j
                    n += 1
        for i in shared if border[j] else shared[:0]:
            if i > j and seen[i] != j:
                row[n] = i
                n += 1
        start[j + 1] = n
    return start, row[: start[size]]


@compiled("i4[], i4[], i8[], i8")
def postorder(start: Array, row: Array, position: Array, count: int) -> Array:
    """An order with the same fill, in which each subtree of the elimination is one run.

    That keeps work in the cache, and puts like columns side by side. Places from `count` on stay.
    """
    size = len(position)
    head, link = np.full(size, -1, np.int32), np.empty((len(row), 2), np.int32)
    for j in range(size):
        for p in range(start[j] + 1, start[j + 1]):
            later = max(position[j], position[row[p]])
            link[p, 0], link[p, 1] = head[later], min(position[j], position[row[p]])
            head[later] = p
    parent, ancestor = np.full(size, count), np.full(size, count)
    nodes = np.ones(size + 1, np.int64)  # in each subtree
    for j in range(count):  # Liu's algorithm
        p = head[j]
        while p >= 0:
            p, k = link[p, 0], np.int64(link[p, 1])
            while k < j:
                if ancestor[k] == count:
                    parent[k], nodes[j] = j, nodes[j] + nodes[k]
                ancestor[k], k = j, ancestor[k]
    place, free = np.arange(size), np.full(size + 1, count)
    for j in range(count - 1, -1, -1):
        free[j] = place[j] = free[parent[j]] - 1
        free[parent[j]] -= nodes[j]
    for j in range(size):
        ancestor[j] = place[position[j]]
    return ancestor
