"""Tasks that wrap another and change how its gradient is obtained (§3.1.1). They nest freely."""

from copy import copy

import numpy as np
from numpy.typing import ArrayLike

from gridest.core.draws import Draws
from gridest.core.errors import InputError, require_count
from gridest.core.task import Task


class _Wrapper(Task):
    def __init__(self, task: Task) -> None:
        self.task, self.dim, self.size = task, task.dim, task.size
        self.optimum, self.convex = task.optimum, task.convex

    def local(self, agents: np.ndarray) -> Task:
        wrapper = copy(self)
        wrapper.task = self.task.local(agents)
        return wrapper

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray | None:
        return self.task.loss(models, draws)

    def noiseless(self) -> Task:
        return self.task.noiseless()

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        return self._altered(self.task.gradient(models, draws), draws)

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        return self._altered(self.task.batch_gradient(models, draws, batch), draws)

    def _altered(self, gradient: np.ndarray, draws: Draws) -> np.ndarray:
        return gradient

    def _per_agent(self, name: str, values: ArrayLike) -> np.ndarray:
        """Check a setting that is one number, or one for each agent."""
        array = np.array(values, float)
        if array.ndim > 1 or not (np.isfinite(array) & (array >= 0)).all():
            raise InputError(f"{name} must be a number from 0, or one for each agent")
        if array.ndim:
            if self.size not in (None, len(array)):
                raise InputError(f"{name} has {len(array)} entries for {self.size} agents")
            self.size = len(array)
        return array


def _column(values: np.ndarray, draws: Draws) -> np.ndarray:
    return values[draws.agents, None] if values.ndim else values


class MiniBatch(_Wrapper):
    """The gradient on `batch` random samples of each agent: a single one by default."""

    def __init__(self, task: Task, batch: int = 1) -> None:
        super().__init__(task)
        require_count("batch", batch)
        self.batch = batch

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        return self.task.batch_gradient(models, draws, self.batch)


class Intermittent(_Wrapper):
    """(6): an agent has a gradient only with some `probability`, and divides it by that."""

    def __init__(self, task: Task, probability: ArrayLike) -> None:
        super().__init__(task)
        self.probability = self._per_agent("probability", probability)
        if not ((self.probability > 0) & (self.probability <= 1)).all():
            raise InputError("probability must lie in (0, 1]")

    def _altered(self, gradient: np.ndarray, draws: Draws) -> np.ndarray:
        chance = _column(self.probability, draws)
        return gradient * ((draws.uniform(1) < chance) / chance)


class Perturbed(_Wrapper):
    """The gradient plus Gaussian noise of standard deviation `std` in each entry."""

    def __init__(self, task: Task, std: ArrayLike) -> None:
        super().__init__(task)
        self.std = self._per_agent("std", std)

    def _altered(self, gradient: np.ndarray, draws: Draws) -> np.ndarray:
        return gradient + _column(self.std, draws) * draws.normal(self.dim)


class ZerothOrder(_Wrapper):
    """A gradient from the loss alone: central differences along random `directions`."""

    def __init__(self, task: Task, radius: float = 1e-4, directions: int = 1) -> None:
        super().__init__(task)
        if not 0 < radius < np.inf:
            raise InputError(f"radius must be a positive number, not {radius!r}")
        require_count("directions", directions)
        self.radius, self.directions = radius, directions

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        total = np.zeros(models.shape)
        for _ in range(self.directions):
            signs = np.where(draws.uniform(self.dim) < 0.5, -1.0, 1.0)
            total += slope(self.task, models, signs, self.radius, draws)[:, None] * signs
        return total / self.directions

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        raise InputError("a zeroth-order gradient cannot be sampled: draw the samples in the loss")


class Weighted(_Wrapper):
    """Costs in proportion to `weights`. With the agents' sample counts, all samples count alike."""

    def __init__(self, task: Task, weights: ArrayLike) -> None:
        super().__init__(task)
        self.weights = self._per_agent("weights", weights)
        if not self.weights.any():
            raise InputError("weights must not all be 0")
        self.weights = self.weights / self.weights.mean()
        self.optimum = None

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray | None:
        loss = self.task.loss(models, draws)
        return None if loss is None else self._altered(loss[:, None], draws)[:, 0]

    def noiseless(self) -> Task:
        return Weighted(self.task.noiseless(), self.weights)

    def _altered(self, gradient: np.ndarray, draws: Draws) -> np.ndarray:
        return gradient * _column(self.weights, draws)


def slope(
    task: Task, models: np.ndarray, direction: np.ndarray, radius: float, draws: Draws
) -> np.ndarray:
    """Each agent's central difference of the loss along `direction`, on one and the same sample."""
    sample = draws.fork()
    ahead, behind = (task.loss(models + by * direction, copy(sample)) for by in (radius, -radius))
    if ahead is None or behind is None:
        raise InputError("a zeroth-order gradient needs a task with a loss")
    return (ahead - behind) / (2 * radius)
