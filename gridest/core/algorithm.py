"""What an algorithm is, and what it may ask of its task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gridest.core.channel import Fault
from gridest.core.draws import Draws
from gridest.core.errors import InputError
from gridest.core.network import Network
from gridest.core.task import Task

State = dict[str, np.ndarray]  # always holds "models", of shape (local agents, dim)


class Oracle:
    """The local task during one step. `count` numbers the steps from 1: the survey's i."""

    def __init__(self, task: Task, draws: Draws, scale: np.ndarray | None = None) -> None:
        self.task, self.draws, self.count, self._scale = task, draws, draws.step + 1, scale

    def gradient(self, models: np.ndarray) -> np.ndarray:
        """The gradients of all local agents, rescaled if the weights call for it."""
        if not len(models):
            return np.zeros_like(models)
        gradient = np.asarray(self.task.gradient(models, self.draws), models.dtype)
        if gradient.shape != models.shape:
            raise InputError(
                f"the gradient has shape {gradient.shape}, but (agents, dim) is {models.shape}"
            )
        return self.rescaled(gradient)

    def rescaled(self, rows: np.ndarray) -> np.ndarray:
        """`rows` times each agent's factor that undoes asymmetric weights."""
        return rows if self._scale is None else rows * self._scale.astype(rows.dtype)


@dataclass(frozen=True)
class Algorithm:
    """Settings, with `init` and `update` over an explicit state that they never change in place.

    Asymmetric weights make the agents minimise Σ p_k J_k, with p the Perron vector. `rescale`
    undoes that by dividing each agent's gradient by K p_k.
    """

    name: ClassVar[str] = ""  # on the command line
    exact: ClassVar[bool] = False  # reaches the optimum itself with a constant step
    tolerates: ClassVar[frozenset[Fault]] = frozenset()
    needs_connection: ClassVar[bool] = True  # refuses a disconnected graph
    any_task: ClassVar[bool] = True  # asks nothing of a task but its gradient
    is_partial: ClassVar[bool] = False  # it is for a `PartialTask`
    comes_to_rest: ClassVar[tuple[str, ...] | None] = None  # the keys of the state; None: all
    perron_weighted: ClassVar[bool] = True  # combines with the network's weights

    rescale: bool = field(default=True, kw_only=True)

    @property
    def regularised(self) -> bool:
        """Whether a constraint or a regulariser moves the optimum away from the task's own."""
        return False

    def init(self, models: np.ndarray, oracle: Oracle, network: Network) -> State:
        """The state before the first step."""
        return {"models": models}

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        """The state after one more step."""
        raise NotImplementedError

    def check(self, network: Network) -> None:
        """Refuse a network on which this algorithm would go wrong without a sign."""
        if self.needs_connection:
            network.weights.require_connected()
        if unmet := network.faults - self.tolerates:
            able = built_in(
                lambda kind: (
                    kind.needs_connection and kind.any_task and network.faults <= kind.tolerates
                )
            )
            ways = [able] if able else []
            if unmet <= {Fault.LINK_FAILURE, Fault.LOSS, Fault.LAG, Fault.DIRECTED_SCHEDULE}:
                ways.append("Channel(retry=True)")
            raise InputError(
                f"{type(self).__name__} cannot be trusted with {' and '.join(sorted(unmet))}: "
                + (f"use {' or '.join(ways)}" if ways else "no algorithm tolerates all its faults")
            )


def built_in(is_able: Callable[[type[Algorithm]], bool]) -> str:
    """The names of those of gridest's own algorithms that pass this test, for a message."""
    names = {
        kind.__name__ + " (exact)" * kind.exact
        for kind in _descendants(Algorithm)
        if kind.name and kind.__module__.startswith("gridest.algorithms") and is_able(kind)
    }
    return ", ".join(sorted(names))


def _descendants(kind: type[Algorithm]) -> list[type[Algorithm]]:
    return [found for child in kind.__subclasses__() for found in (child, *_descendants(child))]
