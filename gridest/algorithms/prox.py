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


@dataclass(frozen=True, eq=False)
class Box:
    """Keep every parameter between its bounds, which are numbers or arrays."""

    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf

    def __post_init__(self) -> None:
        if not np.all(np.less_equal(self.lower, self.upper)):
            raise InputError("a box needs lower <= upper in every parameter")

    def __call__(self, models: np.ndarray, step: float) -> np.ndarray:
        inside = np.minimum(np.maximum(models, self.lower), self.upper)
        return inside.astype(models.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Ball:
    """Keep the model within `radius` of `centre`."""

    radius: float
    centre: ArrayLike = 0.0

    def __post_init__(self) -> None:
        if not 0 < self.radius < np.inf:
            raise InputError(f"a ball needs a positive, finite radius, not {self.radius!r}")

    def __call__(self, models: np.ndarray, step: float) -> np.ndarray:
        centre = np.asarray(self.centre, models.dtype)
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
        reach = step * np.asarray(self.weight, models.dtype)
        return models - np.clip(models, -reach, reach)
