"""Penalty methods: simple and hardy, but a constant step μ leaves a bias of order μ.

Equation numbers are those of Vlaski, Kar, Sayed and Moura, "Networked Signal and Information
Processing". A is one round of mixing.
"""

from dataclasses import dataclass

from gridest.algorithms.base import FORGETTABLE, GradientMethod, Schedule, at, require_positive
from gridest.core import Network, Oracle, State
from gridest.core.errors import InputError, unknown


@dataclass(frozen=True)
class ConsensusInnovations(GradientMethod):
    """(12), with its own weight β on consensus:  w ← w + β (A w - w) - μ ∇J(w)."""

    name = "consensus-innovations"
    tolerates = FORGETTABLE

    consensus: Schedule = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("consensus", self.consensus)

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        innovation = step * oracle.gradient(w)
        w = w + at(self.consensus, oracle.count) * network.pull(w) - innovation
        return {"models": self.project(w, step)}


@dataclass(frozen=True)
class Diffusion(GradientMethod):
    """Adapt, then combine, (13)-(14):  w ← A (w - μ ∇J(w)).  With a `prox` this is (31)-(32).

    `order="cta"` combines first:  ψ = A w,  w ← ψ - μ ∇J(ψ).
    """

    name = "diffusion"
    tolerates = FORGETTABLE

    order: str = "atc"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order not in ("atc", "cta"):
            raise unknown("order", self.order, ("atc", "cta"))

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        w, step = state["models"], at(self.step, oracle.count)
        if self.order == "cta":
            w = network.mix(w)
        w = w - step * oracle.gradient(w)
        if self.order == "atc":
            w = network.mix(w)
        return {"models": self.project(w, step)}


@dataclass(frozen=True)
class Multitask(GradientMethod):
    """A model for each agent, kept smooth by η/2 wᵀLw as in (4), with L = I - A.

    ψ = w - μ ∇J(w),  w ← ψ - μ η L ψ.  η = 0 is learning alone, and η = 1/μ is diffusion.
    """

    name = "multitask"
    tolerates = FORGETTABLE
    needs_connection = False

    eta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.eta * at(self.step, 1) <= 1 + 1e-12:
            raise InputError(f"eta must lie between 0 and 1/step, not {self.eta!r}")

    def update(self, state: State, oracle: Oracle, network: Network) -> State:
        step = at(self.step, oracle.count)
        w = state["models"] - step * oracle.gradient(state["models"])
        if self.eta:
            w = w + step * float(self.eta) * network.pull(w)
        return {"models": self.project(w, step)}
