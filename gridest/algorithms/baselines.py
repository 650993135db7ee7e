"""Learning alone, and learning through a server. None of these uses the graph's edges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gridest.algorithms.base import GradientMethod, at, require_weights
from gridest.core import Draws, Fault, Network, Oracle, State
from gridest.core.errors import InputError, require_count

_OF_THE_GRAPH = frozenset({Fault.ASYMMETRY, Fault.DIRECTED, Fault.SWITCH_OFF})


@dataclass(frozen=True)
class NonCooperative(GradientMethod):
    """Every agent for itself:  w ← w - μ ∇J(w)."""

    name = "non-cooperative"
    tolerates = frozenset(Fault)
    needs_connection = perron_weighted = False
    takes_own_steps = takes_own_prox = True

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w = state["models"]
        step = self.step_size(oracle, w)
        return {"models": self.project(w - step * oracle.gradient(w), step, oracle)}


@dataclass(frozen=True)
class Centralized(GradientMethod):
    """Gradient descent at a fusion centre:  w ← w - μ mean(∇J_k(w))."""

    name = "centralized"
    exact = True
    tolerates = _OF_THE_GRAPH
    needs_connection = perron_weighted = False

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        return {"models": self.project(network.pool(w - step * oracle.gradient(w)), step)}


@dataclass(frozen=True)
class FedAvg(GradientMethod):
    """Federated averaging, §4.7: diffusion with A = 11ᵀ/K after `local_steps` steps with A = I.

    The server hears a random share `participation` of the agents, and weighs them by `weights`
    (one for each agent, such as its number of samples).
    """

    name = "fedavg"
    tolerates = _OF_THE_GRAPH
    needs_connection = perron_weighted = False

    local_steps: int = 1
    participation: float = 1.0
    weights: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("local_steps", self.local_steps)
        if not 0 < self.participation <= 1:
            raise InputError(f"participation must lie in (0, 1], not {self.participation!r}")

    def check(self, network: Network) -> None:
        super().check(network)
        require_weights(self.weights, network.size)

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        for _ in range(self.local_steps):
            w = w - step * oracle.gradient(w)
        if self.weights is not None:
            # Scaling each move is unbiased; normalising among the few who take part is not.
            share = np.asarray(self.weights, w.dtype)
            w = w + (share / share.mean() - 1)[network.agents, None] * (w - state["models"])
        lots = Draws(network.seed, oracle.count, np.arange(network.size), "participation").uniform()
        heard = lots.argsort().argsort() < max(1, round(self.participation * network.size))
        return {"models": self.project(network.pool(w, heard), step * self.local_steps)}
