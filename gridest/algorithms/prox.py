"""Constraints and regularisers R that all agents share: the goal becomes mean(J_k) + R.

Each maps `(models, step)` to the minimiser of step R(w) + ½ ‖w - model‖², row by row. Any
function that does so will serve.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gridest.core.errors import InputError

Prox = Callable[[np.ndarray, float], np.ndarray]


def _fitted(name: str, values: ArrayLike, models: np.ndarray) -> np.ndarray:
    array = np.asarray(values, models.dtype)
    if array.shape not in ((), (1,), models.shape[1:], models.shape):
        raise InputError(f"{name} has shape {array.shape} for {models.shape[1]} parameters")
    return array


@dataclass(frozen=True, eq=False)
class Box:
    """Keep every parameter between its bounds, which are numbers or arrays."""

    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf

    def __post_init__(self) -> None:
        if not np.all(np.less_equal(self.lower, self.upper)):
            raise InputError("a box needs lower <= upper in every parameter")

    def __call__(self, models: np.ndarray, step: float) -> np.ndarray:
        above = np.maximum(models, _fitted("the box's lower bound", self.lower, models))
        return np.minimum(above, _fitted("the box's upper bound", self.upper, models))


@dataclass(frozen=True, eq=False)
class Ball:
    """Keep the model within `radius` of `centre`."""

    radius: float
    centre: ArrayLike = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.radius < np.inf:
            raise InputError(f"a ball needs a positive, finite radius, not {self.radius!r}")

    def __call__(self, models: np.ndarray, step: float) -> np.ndarray:
        centre = _fitted("the ball's centre", self.centre, models)
        length = np.linalg.norm(models - centre, axis=1, keepdims=True)
        return centre + (models - centre) / np.maximum(length / float(self.radius), 1)


@dataclass(frozen=True, eq=False)
class L1:
    """Add `weight` ‖w‖₁, with one weight for all parameters or one for each."""

    weight: ArrayLike

    def __post_init__(self) -> None:
        if not np.all(np.greater_equal(self.weight, 0)):
            raise InputError("an ℓ1 weight must be at least 0")

    def __call__(self, models: np.ndarray, step: float) -> np.ndarray:
        reach = step * _fitted("the ℓ1 weight", self.weight, models)
        return models - np.clip(models, -reach, reach)
