"""Step sizes, and what all gradient methods have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from gridest.algorithms.prox import Prox, ReadyProx
from gridest.core import Algorithm, Fault, Network, Oracle
from gridest.core.algorithm import built_in
from gridest.core.errors import InputError

Schedule = float | Callable[[int], float]  # a constant, or a function of the step i = 1, 2, ...
Step = Schedule | Sequence[float] | np.ndarray  # or a constant for each agent

# A bias correction rests on a sum over the agents, which only these faults preserve.
SUM_PRESERVING = frozenset(
    {Fault.LINK_FAILURE, Fault.QUANTIZATION, Fault.COMPRESSION, Fault.ASYMMETRY} | {Fault.SLOW}
)
# A method with no memory forgets every fault, unless it shifts the agents' influence for good.
FORGETTABLE = frozenset(Fault) - {Fault.DIRECTED_SCHEDULE}


def at(schedule: Step, count: int) -> float:
    """The value of `schedule` in step `count`. If each agent has its own, the largest."""
    if isinstance(schedule, Sequence | np.ndarray):
        return float(np.max(schedule))
    return float(schedule(count) if callable(schedule) else schedule)


def require_positive(name: str, value: object) -> None:
    """Raise unless `value` is a positive number or a schedule."""
    if not (callable(value) or (isinstance(value, Real) and 0 < float(value) < np.inf)):
        raise InputError(f"{name} must be a positive number, not {value!r}")


def require_weights(weights: ArrayLike | None, agents: int) -> None:
    """Raise unless there are no `weights`, or a positive one for each agent."""
    if weights is None:
        return
    given = np.asarray(weights, float)
    if given.shape != (agents,) or not (np.isfinite(given) & (given > 0)).all():
        raise InputError(f"weights must be {agents} positive numbers, one an agent")


@dataclass(frozen=True)
class Diminishing:
    """The schedule scale / (i + offset)^power."""

    scale: float
    power: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        require_positive("scale", self.scale)
        if not (0 <= self.power <= 1 and self.offset >= 0):  # a faster fall would stop short
            raise InputError("a diminishing step needs a power from 0 to 1 and an offset from 0")

    def __call__(self, count: int) -> float:
        return self.scale / (count + self.offset) ** self.power


@dataclass(frozen=True)
class GradientMethod(Algorithm):
    """A method with a step size μ and, for its projected or proximal form, a `prox`."""

    takes_own_steps: ClassVar[bool] = False  # a step size for each agent
    takes_own_prox: ClassVar[bool] = False  # a constraint or a regulariser for each agent

    step: Step
    prox: Prox | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self._own_steps is None:
            require_positive("step", self.step)
        elif not self.takes_own_steps:
            raise self._refusal("a step for each agent", "takes_own_steps")
        if self._own_prox and not self.takes_own_prox:
            raise self._refusal("a prox with a row for each agent", "takes_own_prox")
        if self.prox is not None and not callable(self.prox):
            raise InputError("prox must be a Box, a Ball, an L1 or a function of (models, step)")

    @property
    def regularised(self) -> bool:
        return self.prox is not None

    def check(self, network: Network) -> None:
        super().check(network)
        if self._own_steps is not None and len(self._own_steps) != network.size:
            raise InputError(f"step has {len(self._own_steps)} entries for {network.size} agents")
        if prox := self._own_prox:
            for name, values in prox.own.items():
                if len(values) != network.size:
                    raise InputError(f"{name} has {len(values)} rows for {network.size} agents")
            if self.needs_connection:
                prox.require_common_point()

    def step_size(self, oracle: Oracle, models: np.ndarray) -> Any:
        """μ in this step: a number, or a column with the local agents' own."""
        if self._own_steps is None:
            return at(self.step, oracle.count)
        return self._own_steps[oracle.draws.agents, None].astype(models.dtype)

    def paced(self, pull: np.ndarray, network: Network) -> np.ndarray:
        """The neighbours' `pull`, of which an agent with a smaller step takes that much less.

        Otherwise the agents would minimise Σ μ_k J_k, as they do with `rescale=False`.
        """
        if self._own_steps is None or not self.rescale:
            return pull
        share = self._own_steps[network.agents, None] / self._own_steps.max()
        return pull * share.astype(pull.dtype)

    def project(self, models: np.ndarray, step: Any, oracle: Oracle | None = None) -> np.ndarray:
        """The models after `prox`, if there is one. `oracle` is for `takes_own_prox`."""
        prox: Any = self.prox
        if oracle and self._own_prox:
            prox = prox.of(oracle.draws.agents)
            step = oracle.rescaled(np.ones_like(models[:, :1]) * step)  # R_k counts as J_k does
        return models if prox is None else prox(models, step)

    @cached_property
    def _own_steps(self) -> np.ndarray | None:
        if callable(self.step) or not np.iterable(self.step) or isinstance(self.step, str):
            return None
        for step in self.step:
            if callable(step):
                raise InputError("the agents' own steps must be constant")
            require_positive("each agent's step", step)
        return np.array(self.step, float)

    @property
    def _own_prox(self) -> ReadyProx | None:
        return self.prox if isinstance(self.prox, ReadyProx) and self.prox.own else None

    def _refusal(self, what: str, ability: str) -> InputError:
        able = built_in(lambda kind: getattr(kind, ability, False))
        return InputError(f"{type(self).__name__} cannot take {what}: use {able}")
