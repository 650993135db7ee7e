"""What the agents minimise."""

from collections.abc import Callable, Sized
from copy import copy
from typing import Any

import numpy as np

from gridest.core.draws import Draws
from gridest.core.errors import InputError, require_count
from gridest.core.functions import Caller, Columns, as_tuple, caller, sampled, selected, stacked


class Task:
    """The costs J_k of the agents, whose mean is to be minimised. Set `dim`, write `gradient`.

    Every method works on all agents of this rank at once: row i belongs to `draws.agents[i]`.
    """

    dim: int
    size: int | None = None  # the number of agents, if the task fixes it
    optimum: np.ndarray | None = None  # if known; only ever used for the history
    convex = False  # with a loss, lets `run` compute the optimum for the history
    is_partial = False  # see `PartialTask`

    def local(self, agents: np.ndarray) -> "Task":
        """The task of `agents` alone. Override this to load or select their data."""
        return self

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        """Each agent's gradient at its own model, or an unbiased estimate: (agents, dim)."""
        raise InputError(f"{type(self).__name__} has no gradient")

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray | None:
        """Each agent's cost at its own model, or None if the task does not say."""
        return None

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        """The gradient on `batch` samples of each agent, drawn with replacement."""
        raise InputError(f"{type(self).__name__} has no batch_gradient, so it cannot be sampled")

    def consensus(self, models: np.ndarray) -> np.ndarray:
        """What all agents' models would be if they met halfway."""
        return models.mean(axis=0)

    def noiseless(self) -> "Task":
        """The same costs, with exact gradients where the task has them."""
        return self

    def proximal(
        self, centres: np.ndarray, weights: np.ndarray, guess: np.ndarray, draws: Draws
    ) -> np.ndarray:
        """Each agent's minimiser of J(w) + weight/2 ‖w - centre‖². `weights` is a column.

        Override this where there is a closed form. Here Barzilai-Borwein steps from `guess`
        shrink each agent's residual a thousandfold, which keeps ADMM exact.
        """
        sample = draws.fork()

        def residual(w: np.ndarray) -> np.ndarray:
            return self.gradient(w, copy(sample)) + weights * (w - centres)

        def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return (a * b).sum(axis=1, keepdims=True)

        w, r, step = guess, residual(guess), 1 / weights
        goal = np.maximum(1e-6 * dot(r, r), (np.finfo(w.dtype).eps * weights) ** 2 * dot(w, w))
        for _ in range(100):
            if not (busy := dot(r, r) > goal).any():
                break
            move = -step * r * busy
            new = residual(w + move)
            bend, better = dot(new - r, new - r), dot(new, new) < dot(r, r)
            fit = dot(move, new - r) / np.where(bend > 0, bend, 1)
            step = np.where(fit > 0, np.where(better, fit, np.minimum(fit, step / 2)), step / 2)
            w, r = np.where(better, w + move, w), np.where(better, new, r)
        return np.where(np.isfinite(r), w, np.nan)

    @staticmethod
    def from_gradient(
        gradient: Callable[..., Any],
        data: Any = (),
        *,
        dim: int,
        loss: Callable[..., Any] | None = None,
        batched: bool | None = None,
    ) -> "Task":
        """A task from `gradient(w, *data)` and, if wanted, `loss(w, *data)`.

        `data` is a tuple of arrays or lists whose first axis is the agents, or a function from an
        agent's number to its own tuple, which each rank calls for its own agents only. The
        functions may be written for one agent or, which is faster, for many at once (`batched`);
        a trial call tells which.
        """
        return FunctionTask(gradient, data, dim, loss, batched)

    @staticmethod
    def from_loss(
        loss: Callable[..., Any], data: Any = (), *, dim: int, batched: bool | None = None
    ) -> "Task":
        """Like `from_gradient`, for a task with no gradient. Wrap it in `ZerothOrder`."""
        return FunctionTask(None, data, dim, loss, batched)


class FunctionTask(Task):
    """See `Task.from_gradient`."""

    def __init__(
        self,
        gradient: Callable[..., Any] | None,
        data: Any,
        dim: int,
        loss: Callable[..., Any] | None,
        batched: bool | None,
    ) -> None:
        require_count("dim", dim)
        self.dim = int(dim)
        self._batched: bool | None = batched
        self._functions: dict[str, Any] = {"gradient": gradient, "loss": loss}
        self._callers: dict[str, Caller] = {}
        self._samples: np.ndarray | None = None
        self._data: Any = data if callable(data) else as_tuple(data)
        if not callable(data) and self._data:
            sizes = [_length(part) for part in self._data]
            if len(set(sizes)) > 1 or not sizes[0]:
                raise InputError(f"the first axis of all data must be the agents: found {sizes}")
            self.size = sizes[0]

    def local(self, agents: np.ndarray) -> Task:
        task = copy(self)
        if callable(self._data):
            rows = [as_tuple(self._data(agent)) for agent in agents.tolist()]
            task._data = [stacked(part) for part in zip(*rows, strict=True)]
        else:
            task._data = [selected(part, agents) for part in self._data]
        if len(agents):
            trial = 0.1 + 0.8 * Draws(0, 0, agents).uniform(self.dim)
            task._callers = {
                name: caller(function, name, trial, task._data, self._batched)
                for name, function in self._functions.items()
                if function is not None
            }
        return task

    def gradient(self, models: np.ndarray, draws: Draws) -> np.ndarray:
        return self._gradient(models, self._data)

    def loss(self, models: np.ndarray, draws: Draws) -> np.ndarray | None:
        return self._callers["loss"](models, self._data) if "loss" in self._callers else None

    def batch_gradient(self, models: np.ndarray, draws: Draws, batch: int) -> np.ndarray:
        if self._samples is None:
            self._samples = self._count_samples(models)
        picks = (draws.uniform(batch) * self._samples[:, None]).astype(int)
        return self._gradient(models, [sampled(part, picks) for part in self._data])

    def _gradient(self, models: np.ndarray, data: Columns) -> np.ndarray:
        if "gradient" not in self._callers:
            raise InputError("the task has only a loss: wrap it in ZerothOrder")
        return self._callers["gradient"](models, data)

    def _count_samples(self, models: np.ndarray) -> np.ndarray:
        counts = {tuple(map(len, part)) for part in self._data if np.ndim(part[0])}
        if len(counts) != 1 or not all(samples := counts.pop()):
            raise InputError("to be sampled, an agent's arrays need one row for each sample")
        once, twice = (
            self._gradient(
                models + 0.5,
                [sampled(part, np.zeros((len(models), n), int)) for part in self._data],
            )
            for n in (1, 2)
        )
        if not np.allclose(once, twice, rtol=1e-4, atol=0, equal_nan=True):
            raise InputError("to be sampled, the gradient must average over its rows, not sum them")
        return np.array(samples)


def _length(part: object) -> int:
    """0 for a number, or for a generator, whose items cannot be dealt out to the agents."""
    return len(part) if isinstance(part, Sized) and np.iterable(part) else 0
