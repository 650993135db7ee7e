"""Small array tools that the readers share."""

import numpy as np
import scipy


def positions(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first stands in `keys`, or -1."""
    if not len(keys):
        return np.full(np.shape(wanted), -1)
    order = np.argsort(keys, kind="stable")
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def find_ids(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `positions`, for identifiers. Where only one side is text, numbers go by their digits."""
    if (ids.dtype.kind == "U") != (wanted.dtype.kind == "U"):
        return positions(ids.astype(str), wanted.astype(str))
    return positions(ids, wanted)


def pick(values: np.ndarray, where: np.ndarray, missing: object = -1) -> np.ndarray:
    """`values[where]`, with `missing` where `where` is -1."""
    return np.append(values, np.array(missing))[where]


def sums(group: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The sum of `values` in each of `size` groups."""
    total = np.zeros(size, values.dtype)
    np.add.at(total, group, values)
    return total


def flags(where: np.ndarray, size: int) -> np.ndarray:
    """A mask that is true at `where`."""
    mask = np.zeros(size, bool)
    mask[where] = True
    return mask


def ranks(group: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier entries are in its group."""
    order = np.argsort(group, kind="stable")
    rank = np.empty(len(group), int)
    rank[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return rank


def components(edges: np.ndarray, size: int) -> np.ndarray:
    """The connected part of each of `size` vertices, numbered from 0."""
    starts = np.append(0, np.cumsum(np.bincount(edges[:, 0], minlength=size)))
    far = edges[np.argsort(edges[:, 0]), 1]
    graph = scipy.sparse.csr_array((np.ones(len(far)), far, starts), (size, size))
    # SciPy loads `csgraph` on first use. It is slow to import, and most ranks never need it.
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)
