"""Least squares and logistic regression on data that the agents hold."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gridest.core import Draws, Task
from gridest.core.errors import InputError

Loader = Callable[[int], tuple[ArrayLike, ArrayLike]]


def sigmoid(scores: np.ndarray) -> np.ndarray:
    """1 / (1 + exp(-scores)), without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * scores)


class _LinearModel(Task):
    """J_k(w) = the mean over agent k's samples of a cost of hᵀw, plus ridge/2 ‖w‖².

    `features[k]` is (samples, dim) and `targets[k]` is (samples,). The numbers of samples may
    differ, and may be 0. Agents count alike: wrap the task in `Weighted` to make samples do so.
    """

    convex = True

    def __init__(self, features: Sequence[Any], targets: Sequence[Any], ridge: float = 0.0) -> None:
        if len(features) != len(targets) or not len(features):
            raise InputError(f"features are for {len(features)} agents, targets for {len(targets)}")
        if np.ndim(features[0]) != 2:
            raise InputError("features must hold one (samples, dim) table for each agent")
        self._configure(lambda k: (features[k], targets[k]), np.shape(features[0])[1], ridge)
        self.size = len(features)

    @classmethod
    def from_loader(cls, load: Loader, dim: int, ridge: float = 0.0) -> Self:
        """With `load(agent)` giving (features, targets), each rank reads only its own data."""
        task = cls.__new__(cls)
        task._configure(load, dim, ridge)
        return task

    def _configure(self, load: Loader, dim: int, ridge: float) -> None:
        if not 0 <= ridge < np.inf:
            raise InputError(f"ridge must be a number from 0, not {ridge!r}")
        self._load, self.dim, self.ridge = load, dim, ridge

    def local(self, agents: np.ndarray) -> Self:
        """Stack the samples in blocks of one height, so that padding at most doubles them."""
        data = [self._checked(agent) for agent in agents.tolist()]
        task, counts = copy(self), np.array([len(y) for _, y in data], int)
        height = max(1, -(-counts.sum() // max(len(data), 1)))
        blocks = np.maximum(-(-counts // height), 1)
        task._counts, task._first = counts, np.cumsum(blocks) - blocks
        task._owner = np.repeat(np.arange(len(data)), blocks)
        task._h = np.zeros((blocks.sum(), height, self.dim))
        task._y, task._share = np.zeros((2, blocks.sum(), height))
        for first, (h, y) in zip(task._first, data, strict=True):
            rows = slice(first * height, first * height + len(y))
            task._h.reshape(-1, self.dim)[rows] = h
            task._y.reshape(-1)[rows], task._share.reshape(-1)[rows] = y, 1 / max(len(y), 1)
        return task

    _counts: np.ndarray  # samples of each agent
    _first: np.ndarray  # each agent's first block
    _owner: np.ndarray  # each block's agent
    _h: np.ndarray
    _y: np.ndarray
    _share: np.ndarray  # each sample's weight in its agent's mean; 0 for padding

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        slopes = self._share * self._slope(self._scores(models), self._y)
        return self._per_agent((slopes[:, None] @ self._h)[:, 0]) + self.ridge * models

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        costs = (self._share * self._cost(self._scores(models), self._y)).sum(axis=1)
        return self._per_agent(costs) + self.ridge / 2 * (models**2).sum(axis=1)

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        picks = (draws.uniform(batch) * self._counts[:, None]).astype(int)
        picks += self._first[:, None] * self._h.shape[1]
        h, y = self._h.reshape(-1, self.dim)[picks], self._y.reshape(-1)[picks]
        slopes = self._slope((h @ models[:, :, None])[:, :, 0], y)
        return (slopes[:, None] @ h)[:, 0] / batch + self.ridge * models

    def _scores(self, models: np.ndarray) -> np.ndarray:
        return (self._h @ models[self._owner, :, None])[:, :, 0]

    def _per_agent(self, blocks: np.ndarray) -> np.ndarray:
        return blocks if len(blocks) == len(self._first) else np.add.reduceat(blocks, self._first)

    def _checked(self, agent: int) -> tuple[np.ndarray, np.ndarray]:
        features, targets = self._load(agent)
        try:
            h, y = np.asarray(features, float), np.asarray(targets, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"the data of agent {agent} are not numbers: {error}") from error
        if y.ndim != 1 or h.shape != (len(y), self.dim):
            raise InputError(
                f"agent {agent} has features of shape {h.shape} and targets of shape {y.shape}: "
                f"expected (samples, {self.dim}) and (samples,)"
            )
        if not (fine := np.isfinite(h).all(axis=1) & np.isfinite(y)).all():
            raise InputError(f"row {fine.argmin()} of agent {agent} holds a NaN or an infinity")
        return h, y

    def _cost(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class LeastSquares(_LinearModel):
    """`LeastSquares(features, targets, ridge=0)`: the cost of a sample is ½ (y - hᵀw)²."""

    def proximal(
        self, centres: np.ndarray, weights: np.ndarray, guess: np.ndarray, draws: Draws
    ) -> np.ndarray:
        if self.dim > 2 * self._h.shape[1]:  # the Hessians would outgrow the data
            return super().proximal(centres, weights, guess, draws)
        curvatures, axes = self._hessians
        residual = self.gradient(guess, draws) + weights * (guess - centres)
        along = (residual[:, None] @ axes)[:, 0] / (curvatures + self.ridge + weights)
        return guess - (axes @ along[:, :, None])[:, :, 0]

    @cached_property
    def _hessians(self) -> tuple[np.ndarray, np.ndarray]:
        blocks = self._h.swapaxes(1, 2) @ (self._h * self._share[:, :, None])
        return np.linalg.eigh(self._per_agent(blocks))

    def _cost(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (scores - targets) ** 2 / 2

    def _slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return scores - targets


class Logistic(_LinearModel):
    """`Logistic(features, labels, ridge=0)`: ln(1 + exp(∓hᵀw)), for labels 1 and 0 (or -1)."""

    def _checked(self, agent: int) -> tuple[np.ndarray, np.ndarray]:
        h, y = super()._checked(agent)
        if not ((found := set(y.tolist())) <= {0, 1} or found <= {-1, 1}):
            raise InputError(
                f"labels must be 0 and 1, or -1 and 1, but agent {agent} has {sorted(found)[:5]}"
            )
        return h, (y > 0).astype(float)

    def _cost(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, scores) - targets * scores

    def _slope(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return sigmoid(scores) - targets
