"""The gain that undoes what averaging does to independent first weights.

Averaging over each node and its neighbours ends at Σ v_k w_k, with v_k ∝ degree + 1. That shrinks
independent weights by ‖v‖₂, so the gain is 1/‖v‖₂ (Badie-Modiri et al., 2024).
"""

import numpy as np

from gridest.algorithms.aggregation import DecAvg
from gridest.core import Draws, Network

PROBES = 1024  # the estimate's relative error is 1/√(2 PROBES), about 2%


def exact_gain(degree: np.ndarray) -> float:
    """The gain of a connected graph with these degrees."""
    return float((degree + 1).sum() / np.linalg.norm(degree + 1))


def gossip_gain(network: Network, rounds: int) -> np.ndarray:
    """Each local node's own estimate: average unit noise, and see how much it has shrunk."""
    noise = Draws(network.seed, 0, network.agents, "gain").normal(PROBES).astype(np.float32)
    for _ in range(rounds):
        noise = DecAvg(1.0).average(noise, network, "gain")
    return 1 / np.sqrt(np.mean(noise**2, axis=1))
