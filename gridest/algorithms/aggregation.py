"""Decentralized federated learning: each agent trains, ψ = w - μ ∇J(w), and then aggregates.

ψ̄ is the mean of the neighbours that an agent hears, without itself, weighted by `weights`: one
for each agent, such as its number of samples. No agent needs more than its neighbours' weights.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from gridest.algorithms.base import FORGETTABLE, GradientMethod, at, require_positive
from gridest.core import Network, Oracle, State
from gridest.core.errors import InputError


@dataclass(frozen=True)
class Aggregating(GradientMethod):
    """w ← ψ + a share of (ψ̄ - ψ). The methods differ in that share."""

    tolerates = FORGETTABLE
    perron_weighted = False

    weights: ArrayLike | None = None

    def check(self, network: Network) -> None:
        super().check(network)
        weights = self._weights(network)
        if weights.shape != (network.size,) or not (np.isfinite(weights) & (weights > 0)).all():
            raise InputError(f"weights must be {network.size} positive numbers, one an agent")

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        psi = oracle.gradient(w) * -step
        psi += w
        return {"models": self.project(self.aggregate(psi, network), step)}

    def aggregate(self, psi: np.ndarray, network: Network) -> np.ndarray:
        """The models after one exchange."""
        raise NotImplementedError

    def average(self, x: np.ndarray, network: Network, stream: str = "") -> np.ndarray:
        """One exchange: the weighted mean of each agent and the neighbours that it hears."""
        weights = self._weights(network)
        gap, heard = self._gap(x, network, stream)
        gap *= (heard / (heard + weights[network.agents])).astype(x.dtype)[:, None]
        return np.add(gap, x, out=gap)

    def _gap(self, x: np.ndarray, network: Network, stream: str = "") -> tuple[np.ndarray, ...]:
        mean, heard = network.neighbour_mean(x, self._weights(network), stream)
        return np.subtract(mean, x, out=mean), heard

    def _weights(self, network: Network) -> np.ndarray:
        return np.ones(network.size) if self.weights is None else np.asarray(self.weights, float)


@dataclass(frozen=True)
class DecAvg(Aggregating):
    """w_k ← Σ p_l ψ_l / Σ p_l, over agent k and its neighbours."""

    name = "decavg"

    def aggregate(self, psi: np.ndarray, network: Network) -> np.ndarray:
        return self.average(psi, network)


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

    def aggregate(self, psi: np.ndarray, network: Network) -> np.ndarray:
        gap, _ = self._gap(psi, network)
        for start, stop in pairwise((0, *self.cuts, psi.shape[1])):
            tensor = gap[:, start:stop]
            tensor *= (self.beta / (np.sqrt(np.vecdot(tensor, tensor)) + self.s))[:, None]
        return np.add(gap, psi, out=gap)


@dataclass(frozen=True)
class CFA(Aggregating):
    """Consensus-based federated averaging:  w ← ψ + ε (ψ̄ - ψ)."""

    name = "cfa"

    epsilon: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.epsilon <= 1:
            raise InputError(f"epsilon must lie in (0, 1], not {self.epsilon!r}")

    def aggregate(self, psi: np.ndarray, network: Network) -> np.ndarray:
        gap, _ = self._gap(psi, network)
        gap *= self.epsilon
        return np.add(gap, psi, out=gap)
