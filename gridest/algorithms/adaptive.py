"""Consensus+innovations that learns its own gain (§4.1)."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from gridest.algorithms.base import require_positive
from gridest.core import Algorithm, Draws, Fault, Network, Oracle, State
from gridest.core.errors import InputError, require_count


@runtime_checkable
class Sensors(Protocol):
    """A task whose agents read y = H w + noise in each step, with H fixed."""

    def read(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """H, of shape (agents, readings, dim), and y, of shape (agents, readings)."""


@dataclass(frozen=True)
class AdaptiveGain(Algorithm):
    """Estimates as well as a fusion centre that knows the noise, in the limit, without knowing it.

    With R an agent's sample covariance of its readings so far, and G and G w mixed first:

        G ← G + (Hᵀ R⁻¹ H - G) / i,    w ← w + G⁻¹ Hᵀ R⁻¹ (y - H w) / i.

    Mixing G w in place of w trusts a neighbour only where it is informed, so that the start is
    forgotten within a few rounds.

    Both inverses take a `ridge`, relative to the matrix's size, that falls as 1/i. The first
    `warm_up` readings only serve R. No agent need be able to observe w alone.
    """

    name = "adaptive-gain"
    any_task = False
    tolerates = frozenset({Fault.LINK_FAILURE})

    warm_up: int = 10
    ridge: float = 0.1

    def __post_init__(self) -> None:
        require_count("warm_up", self.warm_up)
        require_positive("ridge", self.ridge)

    def init(self, models: np.ndarray, oracle: Oracle, network: Network) -> State:
        if not isinstance(oracle.task, Sensors):
            raise InputError("AdaptiveGain needs a task with readings, such as LinearSensors")
        agents, readings, dim = oracle.task.read(oracle.draws)[0].shape
        return {
            "models": models,
            "information": np.zeros((agents, dim, dim + 1)),  # G, and G w beside it
            "mean": np.zeros((agents, readings)),
            "scatter": np.zeros((agents, readings, readings)),
        }

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        assert isinstance(oracle.task, Sensors)
        (H, y), count = oracle.task.read(oracle.draws), oracle.count
        w, information = state["models"], state["information"]
        if (i := count - self.warm_up) > 0:
            R = state["scatter"] / max(count - 2, 1)
            weighted = np.linalg.solve(R + self._ridge(R, i) * np.eye(R.shape[1]), H)
            news = weighted.swapaxes(1, 2) @ np.concatenate([H, y[:, :, None]], axis=2)
            information = (1 - 1 / i) * network.mix(information) + news / i
            G, evidence = information[:, :, :-1], information[:, :, -1:]
            ridge = self._ridge(G, i)
            w = np.linalg.solve(G + ridge * np.eye(G.shape[1]), evidence + ridge * w[:, :, None])
            w = w[:, :, 0]
        gap = y - state["mean"]
        return {
            "models": w,
            "information": information,
            "mean": state["mean"] + gap / count,
            "scatter": state["scatter"] + (1 - 1 / count) * gap[:, :, None] * gap[:, None, :],
        }

    def _ridge(self, matrices: np.ndarray, i: int) -> np.ndarray:
        size = np.trace(matrices, axis1=1, axis2=2)[:, None, None] / matrices.shape[1]
        return np.where(size > 0, size, 1) * self.ridge / i
