"""Decentralized federated learning: each agent trains, ψ = w - μ ∇J(w), and then aggregates.

ψ̄ is the mean of the neighbours that an agent hears, without itself, weighted by `weights`: one
for each agent, such as its number of samples. No agent needs more than its neighbours' weights.
Without them the mean is plain. `edge_weights` is a matrix, dense or sparse, whose entry (k, l)
multiplies the weight that agent k gives to its neighbour l. Its diagonal is not used.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gridest.algorithms.base import (
    FORGETTABLE,
    GradientMethod,
    at,
    require_positive,
    require_weights,
)
from gridest.core import Network, Oracle, State
from gridest.core.errors import InputError

_CACHE_SIZED = 1 << 18  # numbers


@dataclass(frozen=True)
class Aggregating(GradientMethod):
    """w ← ψ + a share of (ψ̄ - ψ). The methods differ in that share."""

    tolerates = FORGETTABLE
    perron_weighted = False

    weights: ArrayLike | None = None
    edge_weights: Any = field(default=None, kw_only=True)

    def check(self, network: Network) -> None:
        super().check(network)
        require_weights(self.weights, network.size)
        if self.edge_weights is not None:
            size, graph = network.size, network.graph
            if self._edge_matrix.shape != (size, size):
                raise InputError(f"edge_weights must be a matrix of {size} by {size}")
            given = self._edge_entries(graph.target, graph.source)
            for link in np.flatnonzero(~(np.isfinite(given) & (given > 0))):
                ends = f"({graph.target[link]}, {graph.source[link]})"
                raise InputError(f"the weight of edge {ends} must be positive, not {given[link]}")

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        # In this order and type, NumPy reuses the gradient's memory if nothing else holds it.
        psi = oracle.gradient(w) * w.dtype.type(-step) + w
        return {"models": self.project(self._approach(psi, network, self.shorten), step)}

    def average(self, x: np.ndarray, network: Network, stream: str = "") -> np.ndarray:
        """One exchange: the weighted mean of each agent and the neighbours that it hears."""
        return self._approach(x, network, _by_weight, stream)

    def shorten(self, gap: np.ndarray, theirs: np.ndarray) -> None:
        """Cut each ψ̄ - ψ down to the move. `theirs` is the neighbours' share of the weight."""
        raise NotImplementedError

    def _approach(
        self, x: np.ndarray, network: Network, shorten: Callable[..., None], stream: str = ""
    ) -> np.ndarray:
        weights, links = self._weights(network), network.links
        trust = self._edge_entries(links.agents[links.owner], links.neighbour)
        mean, heard = network.neighbour_mean(x, weights, stream, trust)
        theirs = (heard / (heard + weights[network.agents])).astype(x.dtype)[:, None]
        size = max(1, _CACHE_SIZED // x.shape[1])
        for rows in (slice(start, start + size) for start in range(0, len(x), size)):
            gap = np.subtract(mean[rows], x[rows], out=mean[rows])
            shorten(gap, theirs[rows])
            gap += x[rows]
        return mean

    def _weights(self, network: Network) -> np.ndarray:
        return np.ones(network.size) if self.weights is None else np.asarray(self.weights, float)

    def _edge_entries(self, hearers: np.ndarray, speakers: np.ndarray) -> np.ndarray:
        if self.edge_weights is None or not len(hearers):
            return np.ones(len(hearers))
        return self._edge_matrix[hearers, speakers]

    @cached_property
    def _edge_matrix(self) -> Any:
        from scipy.sparse import csr_array

        try:
            return csr_array(self.edge_weights, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"edge_weights must be a matrix of numbers ({error})") from error


@dataclass(frozen=True)
class DecAvg(Aggregating):
    """w_k ← Σ p_l ψ_l / Σ p_l, over agent k and its neighbours."""

    name = "decavg"

    def shorten(self, gap: np.ndarray, theirs: np.ndarray) -> None:
        _by_weight(gap, theirs)


@dataclass(frozen=True)
class DecDiff(Aggregating):
    """w ← ψ + β (ψ̄ - ψ) / (‖ψ̄ - ψ‖ + s): distant models count for less (Valerio et al., 2023).

    The norm is taken for each tensor. `cuts` are the positions at which a new tensor starts.
    """

    name = "decdiff"

    beta: float = 1.0
    s: float = 1.0
    cuts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("beta", self.beta)
        require_positive("s", self.s)

    def shorten(self, gap: np.ndarray, theirs: np.ndarray) -> None:
        for start, stop in pairwise((0, *self.cuts, gap.shape[1])):
            tensor = gap[:, start:stop]
            tensor *= (self.beta / (np.sqrt(np.vecdot(tensor, tensor)) + self.s))[:, None]


@dataclass(frozen=True)
class CFA(Aggregating):
    """Consensus-based federated averaging:  w ← ψ + ε (ψ̄ - ψ)."""

    name = "cfa"

    epsilon: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.epsilon <= 1:
            raise InputError(f"epsilon must lie in (0, 1], not {self.epsilon!r}")

    def shorten(self, gap: np.ndarray, theirs: np.ndarray) -> None:
        gap *= self.epsilon


def _by_weight(gap: np.ndarray, theirs: np.ndarray) -> None:
    gap *= theirs
