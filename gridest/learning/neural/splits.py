"""Who holds which training sample. A split returns each sample's node."""

from collections.abc import Callable
from functools import partial

import networkx as nx
import numpy as np
from numpy.random import Generator

from gridest.core.errors import InputError
from gridest.learning.neural.graphs import most_central

Split = Callable[..., np.ndarray]


def iid(y: np.ndarray, graph: nx.Graph, rng: Generator) -> np.ndarray:
    """Every node gets an equal share of every class."""
    return _deal(y, lambda _: np.ones(len(graph)), rng)


def zipf(y: np.ndarray, graph: nx.Graph, rng: Generator, exponent: float = 1.6) -> np.ndarray:
    """The k-th node's share of a class is k^-exponent. The shares rotate from class to class."""
    n, classes = len(graph), len(np.unique(y))
    shares = np.arange(1, n + 1) ** -exponent
    seats = rng.permutation(n)  # or the oldest nodes of a growing graph would hold the most
    return _deal(y, lambda c: np.roll(shares, c * n // classes)[seats], rng)


def dirichlet(y: np.ndarray, graph: nx.Graph, rng: Generator, alpha: float = 0.5) -> np.ndarray:
    """Each class is shared in proportions drawn from a Dirichlet law. Small alpha is uneven."""
    return _deal(y, lambda _: rng.dirichlet(np.full(len(graph), alpha)), rng)


def extra_classes(
    end: str,
    measure: str,
    y: np.ndarray,
    graph: nx.Graph,
    rng: Generator,
    share: float = 0.1,
    classes: float | None = None,
) -> np.ndarray:
    """The last `classes` (half of them) go only to the top or bottom `share` of the nodes."""
    total = len(np.unique(y))
    extra = total // 2 if classes is None else classes
    if share > 1 or extra not in range(1, total):
        raise InputError(
            f"split {end}-{measure}: expected a share of the nodes up to 1, "
            f"and 1 to {total - 1} extra classes"
        )
    chosen = np.zeros(len(graph))
    chosen[most_central(graph, measure, share, reverse=end == "bottom")] = 1
    return _deal(y, lambda c: chosen if c >= total - extra else np.ones(len(graph)), rng)


def community(y: np.ndarray, graph: nx.Graph, rng: Generator) -> np.ndarray:
    """Each class stays within one community: a block of the graph, or one found by modularity."""
    groups = graph.graph.get("partition") or nx.community.greedy_modularity_communities(graph)
    members = [np.isin(np.arange(len(graph)), list(group)) * 1.0 for group in groups]
    return _deal(y, lambda c: members[c % len(members)], rng)


def _deal(y: np.ndarray, shares: Callable[[int], np.ndarray], rng: Generator) -> np.ndarray:
    """Deal out the c-th class in the proportions `shares(c)`, each to within one sample."""
    owner = np.empty(len(y), np.int64)
    for c, label in enumerate(np.unique(y)):
        samples = rng.permutation(np.flatnonzero(y == label))
        bounds = np.cumsum(shares(c))
        points = (np.arange(len(samples)) + rng.random()) / len(samples)
        owner[samples] = np.searchsorted(bounds / bounds[-1], points, side="right")
    return owner


SPLITS: dict[str, Split] = {
    "iid": iid,
    "zipf": zipf,
    "dirichlet": dirichlet,
    "community": community,
    **{
        f"{end}-{measure}": partial(extra_classes, end, measure)
        for end in ("top", "bottom")
        for measure in ("degree", "betweenness", "clustering")
    },
}
