"""Compiled loops of the set-up: which nodes each column of the factor touches.

`blocks` describes the storage of a matrix.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled


@compiled("i8, u4[], u4[]")
def fill_pattern(size: int, clique_start: Array, member: Array) -> tuple[Array, Array]:
    """The factor's pattern for a sum of dense cliques, each with its members ascending."""
    # A clique need only be given to its first column: elimination hands the rest on.
    first_clique = np.full(size, -1, np.int64)
    next_clique = np.empty(len(clique_start), np.int64)
    for c in range(len(clique_start) - 1):
        if clique_start[c + 1] > clique_start[c] + 1:
            j = member[clique_start[c]]
            next_clique[c], first_clique[j] = first_clique[j], c
    first_child = np.full(size, -1, np.int64)
    next_child = np.empty(size, np.int64)
    seen = np.full(size, -1, np.int64)
    start = np.zeros(size + 1, np.uint32)
    row = np.empty(16 * size, np.uint32)
    end = 0
    for j in range(size):
        if end + size > len(row):
            longer = np.empty(2 * len(row), np.uint32)
            for p in range(end):
                longer[p] = row[p]
            row = longer
        row[end], seen[j] = j, j
        end += 1
        k = first_child[j]
        while k >= 0:
            for p in range(start[k] + 1, start[k + 1]):
                if seen[row[p]] != j:
                    row[end], seen[row[p]] = row[p], j
                    end += 1
            k = next_child[k]
        c = first_clique[j]
        while c >= 0:
            for p in range(clique_start[c], clique_start[c + 1]):
                if seen[member[p]] != j:
                    row[end], seen[member[p]] = member[p], j
                    end += 1
            c = next_clique[c]
        for p in range(start[j] + 2, end):  # insertion sort: the runs are sorted already
            i, q = row[p], p
            while row[q - 1] > i:
                row[q] = row[q - 1]
                q -= 1
            row[q] = i
        start[j + 1] = end
        if end > start[j] + 1:
            parent = row[start[j] + 1]
            next_child[j], first_child[parent] = first_child[parent], j
    return start, row[:end].copy()


@compiled("u4[], u4[], u4[], u4[]")
def locate_pairs(start: Array, row: Array, clique_start: Array, member: Array) -> Array:
    """Where each clique's lower triangle lies, by columns. ~p is the transpose of block p."""
    total = np.int64(0)
    for c in range(len(clique_start) - 1):
        size = np.int64(clique_start[c + 1]) - np.int64(clique_start[c])
        total += size * (size + 1) // 2
    place = np.empty(total, np.int32)
    n = 0
    for c in range(len(clique_start) - 1):
        for b in range(clique_start[c], clique_start[c + 1]):
            place[n] = start[member[b]]
            n += 1
            for a in range(b + 1, clique_start[c + 1]):
                i, j = max(member[a], member[b]), min(member[a], member[b])
                low, high = np.int64(start[j]), np.int64(start[j + 1]) - 1
                while low < high:
                    middle = (low + high) >> 1
                    if row[middle] < i:
                        low = middle + 1
                    else:
                        high = middle
                place[n] = low if member[a] > member[b] else ~low
                n += 1
    return place


@compiled("u4[], u4[], i8, i8")
def list_panels(start: Array, row: Array, count: int, widest: int) -> tuple[Array, Array, Array]:
    """Each panel's first column, and the eliminated panels on its left that reach its rows.

    Those are listed as (panel, the first such block in that panel's last column).
    """
    size = len(start) - 1
    panel, panel_of, panels = np.empty(size + 1, np.uint32), np.empty(size, np.uint32), 0
    for j in range(size):
        nested = j and start[j] - start[j - 1] == start[j + 1] - start[j] + 1
        if not (nested and row[start[j - 1] + 1] == j != count and j - panel[panels - 1] < widest):
            panel[panels] = j
            panels += 1
        panel_of[j] = panels - 1
    panel[panels] = size
    left_start, left = np.zeros(panels + 2, np.uint32), np.empty((0, 2), np.uint32)
    for filling in (False, True):
        for n in range(panels):
            if panel[n] >= count:
                break
            reached = n
            for p in range(start[panel[n + 1] - 1] + 1, start[panel[n + 1]]):
                if panel_of[row[p]] != reached:
                    reached = panel_of[row[p]]
                    if filling:
                        left[left_start[reached + 1], 0], left[left_start[reached + 1], 1] = n, p
                    left_start[reached + 2 - filling] += 1
        if not filling:
            for n in range(panels + 1):
                left_start[n + 1] += left_start[n]
            left = np.empty((np.int64(left_start[panels + 1]), 2), np.uint32)
    return panel[: panels + 1].copy(), left_start, left


@compiled("u4[], u4[], b1[]")
def add_descendants(start: Array, row: Array, marked: Array) -> None:
    """Mark also every column whose elimination reaches a marked one."""
    for j in range(len(marked) - 1, -1, -1):
        if start[j + 1] > start[j] + 1 and marked[row[start[j] + 1]]:
            marked[j] = True
