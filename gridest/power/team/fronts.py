"""Where border nodes are eliminated: the tree of areas, and each area's front on it."""

from collections.abc import Mapping, Sequence

import numpy as np

from gridest.core.graph import Graph
from gridest.core.relay import Tree
from gridest.power.linalg import blocks
from gridest.power.linalg.factor import Factor, Pattern

# Costs are reckoned as the work of eliminating a dense front, which is its nodes cubed.
_ROUND = 120.0**3  # of a round with no delay
_SECOND = 3400.0**3  # of a second's wait in every sweep, of which about every other one factorizes
_ROOTS = 16  # the most central areas, from which trees are tried


def packed_size(nodes: int) -> int:
    """How many numbers a packed lower triangle of 2×2 blocks has."""
    return 2 * nodes * (nodes + 1)


class Front:
    """A sum of dense quadratics, of which all nodes but `kept` are eliminated."""

    def __init__(self, inputs: Sequence[np.ndarray], eliminated: np.ndarray, kept: np.ndarray):
        """Nodes go by their number in the whole grid."""
        self.nodes = np.concatenate([eliminated, kept])
        order = np.argsort(self.nodes)
        self.inputs = [order[np.searchsorted(self.nodes, ids, sorter=order)] for ids in inputs]
        self.pattern = Pattern.of_cliques(len(self.nodes), len(kept), self.inputs)
        self.kept = slice(len(eliminated), None)
        self.factor = Factor(self.pattern)
        self._places = [self.pattern.locate(members) for members in self.inputs]

    def factorize(self, matrices: Sequence[np.ndarray], floor: float) -> None:
        """Sum the inputs' packed matrices, and eliminate."""
        self.factor.block[:] = 0
        for place, matrix in zip(self._places, matrices, strict=True):
            blocks.move_clique(self.factor.block, place, matrix.reshape(-1, 4), True)
        self.factor.factorize(floor, self.pattern.every)

    def add_sides(self, sides: Sequence[np.ndarray]) -> np.ndarray:
        """Sum the inputs' right-hand sides."""
        total = np.zeros((len(sides[0]), len(self.nodes)), complex)
        for members, side in zip(self.inputs, sides, strict=True):
            total[:, members] += side
        return total

    def covariances(self, of_kept: np.ndarray) -> list[np.ndarray]:
        """Each input's packed covariance."""
        selected = self.factor.covariance(of_kept.reshape(-1, 4))
        packed = [np.empty((len(place), 4)) for place in self._places]
        for place, clique in zip(self._places, packed, strict=True):
            blocks.move_clique(selected, place, clique, False)
        return packed


def split_borders(
    tree: Tree, borders: Sequence[np.ndarray]
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each area, leaves first: the nodes that it eliminates, and those that it passes up."""
    holders = np.bincount(np.concatenate(borders))
    split = {}
    passed: dict[int, np.ndarray] = {}  # each node, once for each of its holders so far
    for area in (area for level in tree.levels[::-1] for area in level):
        seen = np.concatenate([borders[area], *map(passed.pop, tree.children[area])])
        ids, counts = np.unique(seen, return_counts=True)
        done = counts == holders[ids]
        passed[area] = ids[~done].repeat(counts[~done])
        split[area] = ids[done], ids[~done]
    return split


def choose_tree(borders: Sequence[np.ndarray], graph: Graph, delay: float) -> Tree:
    """A shallow tree saves rounds; one along the longest borders keeps fronts small.

    `delay` is the seconds that a round takes. Nothing is timed, so all ranks choose alike.
    """
    if len(borders) == 1:
        return Tree({}, {0: []}, [[0]])
    shared: dict[int, dict[int, float]] = {area: {} for area in range(len(borders))}
    held = [set(border.tolist()) for border in borders]
    for a, b in graph.edges.tolist():
        shared[a][b] = shared[b][a] = len(held[a] & held[b])
    central = np.argsort(graph.hops.max(axis=1), kind="stable")[:_ROOTS].tolist()
    roots = sorted({*central, _middle_of_deep_tree(shared)})
    trees = [tree for shallow in (True, False) for tree in _lowest(roots, shared, shallow)]
    candidates = [tree for at, tree in enumerate(trees) if tree not in trees[:at]]

    def cost(tree: Tree) -> float:
        sizes = [(len(gone), len(kept)) for gone, kept in split_borders(tree, borders).values()]
        return 2 * len(tree.levels) * (_ROUND + delay * _SECOND) + sum(
            (gone + kept) ** 3 - kept**3 + 30 * kept**2 for gone, kept in sizes
        )

    return min(candidates, key=cost)


def _middle_of_deep_tree(shared: Mapping[int, Mapping[int, float]]) -> int:
    """The area half-way along the longest path, which may lie far from the graph's centre."""
    end = Tree.grow(0, shared, False).levels[-1][0]
    tree = Tree.grow(end, shared, False)
    area = tree.levels[-1][0]
    for _ in range(len(tree.levels) // 2):
        area = tree.parent[area]
    return area


def _lowest(
    roots: Sequence[int], shared: Mapping[int, Mapping[int, float]], shallow: bool
) -> list[Tree]:
    trees = (Tree.grow(root, shared, shallow) for root in roots)
    return sorted(trees, key=lambda tree: len(tree.levels))[:3]
