"""Tasks on simulated streams: fresh samples in every step, and the true risk as the loss."""

import numpy as np
from numpy.typing import ArrayLike

from gridest.core import Draws, Task
from gridest.core.errors import InputError
from gridest.learning.tasks import sigmoid


def _finite(name: str, values: ArrayLike, ranks: tuple[int, ...], shape: str) -> np.ndarray:
    array = np.array(values, float)
    if array.ndim not in ranks or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be finite numbers of shape {shape}")
    return array


class _Stream(Task):
    """Standard normal features, and targets from `truth`: one model, or one for each agent.

    Override `observe` to feed in other samples.
    """

    def __init__(self, truth: ArrayLike) -> None:
        self.truth = _finite("truth", truth, (1, 2), "(dim,) or (agents, dim)")
        self.dim = self.truth.shape[-1]
        if self.truth.ndim == 1:
            self.optimum = self.truth
        else:
            self.size = len(self.truth)

    def observe(self, draws: Draws, batch: int) -> tuple[np.ndarray, np.ndarray]:
        """Fresh features (agents, batch, dim) and their targets (agents, batch)."""
        h = draws.normal(batch, self.dim)
        return h, self._targets((h @ self._truths(draws)[:, :, None])[:, :, 0], draws)

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        return self.batch_gradient(models, draws, 1)

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        h, y = self.observe(draws, batch)
        slopes = self._predictions((h @ models[:, :, None])[:, :, 0]) - y
        return (slopes[:, None] @ h)[:, 0] / batch

    def _truths(self, draws: Draws) -> np.ndarray:
        return self.truth[None] if self.truth.ndim == 1 else self.truth[draws.agents]

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _targets(self, scores: np.ndarray, draws: Draws) -> np.ndarray:
        raise NotImplementedError


class LeastSquaresStream(_Stream):
    """(2): y = hᵀ truth + v, where v has the standard deviation `noise` (or one for each agent)."""

    def __init__(self, truth: ArrayLike, noise: ArrayLike = 1.0) -> None:
        super().__init__(truth)
        self.noise = _finite("noise", noise, (0, 1), "() or (agents,)")
        if self.noise.ndim:
            if self.size not in (None, len(self.noise)):
                raise InputError(f"noise has {len(self.noise)} entries for {self.size} agents")
            self.size = len(self.noise)
        self.optimum = self.truth.reshape(-1, self.dim).mean(axis=0)

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        return (((models - self._truths(draws)) ** 2).sum(axis=1) + self._noise(draws) ** 2) / 2

    def _noise(self, draws: Draws) -> np.ndarray:
        return self.noise[draws.agents] if self.noise.ndim else self.noise

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def _targets(self, scores: np.ndarray, draws: Draws) -> np.ndarray:
        return scores + self._noise(draws).reshape(-1, 1) * draws.normal(scores.shape[1])


class LogisticStream(_Stream):
    """Labels that are 1 with the probability sigmoid(hᵀ truth), and otherwise 0."""

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        # Scores are Gaussian, so with Stein's lemma the risk is two integrals along a line.
        z = np.linspace(-8, 8, 401)
        density = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
        truths = self._truths(draws)
        softplus = np.logaddexp(0, np.linalg.norm(models, axis=1, keepdims=True) * z) @ density
        chance = sigmoid(np.linalg.norm(truths, axis=1, keepdims=True) * z)
        return softplus - (models * truths).sum(axis=1) * ((chance * (1 - chance)) @ density)

    def _predictions(self, scores: np.ndarray) -> np.ndarray:
        return sigmoid(scores)

    def _targets(self, scores: np.ndarray, draws: Draws) -> np.ndarray:
        return (draws.uniform(scores.shape[1]) < sigmoid(scores)).astype(float)


class LinearSensors(Task):
    """Agent k reads y = H_k truth + v in each step, with noise v of covariance R_k.

    `matrices` is (agents, readings, dim) and `covariances` (agents, readings, readings). The
    gradient is that of ½ ‖y - H w‖², as the agents do not know R; `AdaptiveGain` learns it.
    """

    def __init__(self, matrices: ArrayLike, truth: ArrayLike, covariances: ArrayLike) -> None:
        self.matrices = _finite("matrices", matrices, (3,), "(agents, readings, dim)")
        self.size, readings, self.dim = self.matrices.shape
        self.truth = self.optimum = _finite("truth", truth, (1,), "(dim,)")
        noise = _finite("covariances", covariances, (3,), "(agents, readings, readings)")
        if self.truth.shape != (self.dim,) or noise.shape != (self.size, readings, readings):
            raise InputError(
                f"truth {self.truth.shape} and covariances {noise.shape} do not fit "
                f"matrices {self.matrices.shape}"
            )
        if not np.allclose(noise, noise.swapaxes(1, 2)) or np.linalg.eigvalsh(noise).min() <= 0:
            raise InputError("covariances must be symmetric and positive definite")
        self._roots = np.linalg.cholesky(noise)

    def read(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The local agents' matrices, and fresh readings."""
        H = self.matrices[draws.agents]
        noise = self._roots[draws.agents] @ draws.normal(H.shape[1], 1)
        return H, H @ self.truth + noise[:, :, 0]

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        H, y = self.read(draws)
        return (H.swapaxes(1, 2) @ (H @ models[:, :, None] - y[:, :, None]))[:, :, 0]

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        misfit = self.matrices[draws.agents] @ (models - self.truth)[:, :, None]
        return (
            (misfit**2).sum(axis=(1, 2)) + (self._roots[draws.agents] ** 2).sum(axis=(1, 2))
        ) / 2
