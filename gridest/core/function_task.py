"""A task made of the user's own functions and data."""

from collections.abc import Callable, Sequence
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np

from gridest.core.draws import Draws
from gridest.core.errors import InputError
from gridest.core.task import Task

Columns = Sequence[Any]  # the arguments after w: arrays or lists whose first axis is the agents
Caller = Callable[[np.ndarray, Columns], np.ndarray]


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
        if not (isinstance(dim, Integral) and dim >= 1):
            raise InputError(f"dim must be a whole number from 1, not {dim!r}")
        self.dim = int(dim)
        self._batched: bool | None = batched
        self._functions: dict[str, Any] = {"gradient": gradient, "loss": loss}
        self._callers: dict[str, Caller] = {}
        self._samples: np.ndarray | None = None
        self._data: Any = data if callable(data) else _as_tuple(data)
        if not callable(data) and self._data:
            sizes = [len(part) if np.iterable(part) else 0 for part in self._data]
            if len(set(sizes)) > 1 or not sizes[0]:
                raise InputError(f"the first axis of all data must be the agents: found {sizes}")
            self.size = sizes[0]

    def local(self, agents: np.ndarray) -> Task:
        task = copy(self)
        if callable(self._data):
            rows = [_as_tuple(self._data(agent)) for agent in agents.tolist()]
            task._data = [_stacked(part) for part in zip(*rows, strict=True)]
        else:
            task._data = [_selected(part, agents) for part in self._data]
        if len(agents):
            trial = 0.1 + 0.8 * Draws(0, 0, agents).uniform(self.dim)
            task._callers = {
                name: _caller(function, name, trial, task._data, self._batched)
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
        return self._gradient(models, [_sampled(part, picks) for part in self._data])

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
                [_sampled(part, np.zeros((len(models), n), int)) for part in self._data],
            )
            for n in (1, 2)
        )
        if not np.allclose(once, twice, rtol=1e-4, atol=0, equal_nan=True):
            raise InputError("to be sampled, the gradient must average over its rows, not sum them")
        return np.array(samples)


def _as_tuple(data: Any) -> tuple:
    return data if isinstance(data, tuple) else (data,)


def _selected(part: Any, agents: np.ndarray) -> Any:
    if isinstance(part, list | tuple):
        return _stacked([part[agent] for agent in agents])
    part = np.asarray(part)
    return part if len(part) == len(agents) else part[agents]


def _stacked(items: Sequence[Any]) -> Any:
    """One array if the agents' items are numbers or arrays of one shape, and otherwise a list."""
    items = [np.asarray(item) if isinstance(item, list) else item for item in items]
    plain = all(isinstance(item, np.ndarray | np.generic | int | float) for item in items)
    return np.stack(items) if plain and len(set(map(np.shape, items))) == 1 else items


def _sampled(part: Any, picks: np.ndarray) -> Any:
    if not np.ndim(part[0]):
        return part
    if isinstance(part, np.ndarray) and part.dtype != object:
        return part[np.arange(len(picks))[:, None], picks]
    return np.stack([np.asarray(rows)[own] for rows, own in zip(part, picks, strict=True)])


def _caller(
    function: Callable[..., Any], name: str, trial: np.ndarray, data: Columns, batched: bool | None
) -> Caller:
    """The fastest way of calling `function` that is right, as shown at the models `trial`."""
    shape = trial.shape[1:] if name == "gradient" else ()

    def shaped(value: Any, wanted: tuple[int, ...]) -> np.ndarray:
        value = np.asarray(value)
        if value.shape != wanted:
            raise InputError(f"it returned shape {value.shape}, not {wanted}")
        return value

    def singly(w: np.ndarray, data: Columns) -> np.ndarray:
        return np.array([shaped(function(*own), shape) for own in zip(w, *data, strict=True)])

    def at_once(w: np.ndarray, data: Columns) -> np.ndarray:
        return shaped(function(w, *data), (len(w), *shape))

    def in_batches_of_one(w: np.ndarray, data: Columns) -> np.ndarray:
        agents = ([np.asarray(item)[None] for item in own] for own in zip(w, *data, strict=True))
        return np.concatenate([at_once(own[0], own[1:]) for own in agents])

    regular = all(isinstance(part, np.ndarray) and part.dtype != object for part in data)
    many: Caller = at_once if regular else in_batches_of_one
    failures: dict[Caller, Exception] = {}

    def attempt(way: Caller, count: int) -> np.ndarray | None:
        try:
            with np.errstate(all="ignore"):
                return way(trial[:count].copy(), [part[:count] for part in data])[:3]
        except Exception as error:  # called the wrong way, a function may fail in any manner
            failures[way] = error
            return None

    def agree(a: np.ndarray | None, b: np.ndarray | None) -> bool:
        return a is not None and b is not None and np.allclose(a, b, 1e-6, 0, equal_nan=True)

    one = None if batched else attempt(singly, 3)
    together = None if batched is False else attempt(many, len(trial))
    if together is not None and (one is None or (regular and agree(one, together))):
        return many
    if one is None:
        told = "; ".join(
            f"for {'one agent' if way is singly else 'many agents'}, {error}"
            for way, error in failures.items()
        )
        raise InputError(f"the {name} function failed: {told}") from next(iter(failures.values()))
    if regular and len(trial) > 1 and agree(together, attempt(in_batches_of_one, 3)):
        raise InputError(f"the {name} function could be for one agent or many: pass batched=")
    return singly
