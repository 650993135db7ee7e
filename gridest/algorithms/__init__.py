"""Decentralized learning algorithms. They know no MPI, rank or grid.

Equation numbers in this package are those of Vlaski, Kar, Sayed and Moura (arXiv:2210.13767).
"""

from gridest.algorithms.adaptive import AdaptiveGain
from gridest.algorithms.admm import ADMM
from gridest.algorithms.aggregation import CFA, DecAvg, DecDiff
from gridest.algorithms.base import Diminishing, GradientMethod
from gridest.algorithms.baselines import Centralized, FedAvg, NonCooperative
from gridest.algorithms.coupled import Coupled, Huber
from gridest.algorithms.momentum import Momentum
from gridest.algorithms.penalty import ConsensusInnovations, Diffusion, Multitask
from gridest.algorithms.primal_dual import ExactDiffusion, Extra, PrimalDual
from gridest.algorithms.propagation import BeliefPropagation
from gridest.algorithms.prox import L1, Ball, Box
from gridest.algorithms.tracking import AugDGM, GradientTracking, PushPull
from gridest.core import Algorithm
from gridest.core.errors import unknown

ALGORITHMS: dict[str, type[Algorithm]] = {
    kind.name: kind
    for kind in (
        ConsensusInnovations,
        AdaptiveGain,
        Diffusion,
        Multitask,
        PrimalDual,
        Extra,
        ExactDiffusion,
        GradientTracking,
        AugDGM,
        PushPull,
        ADMM,
        BeliefPropagation,
        FedAvg,
        Centralized,
        NonCooperative,
    )
}


def by_name(name: str) -> type[Algorithm]:
    """The algorithm with this command-line name."""
    if name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return ALGORITHMS[name]


__all__ = [
    "ADMM",
    "ALGORITHMS",
    "CFA",
    "L1",
    "AdaptiveGain",
    "AugDGM",
    "Ball",
    "BeliefPropagation",
    "Box",
    "Centralized",
    "ConsensusInnovations",
    "Coupled",
    "DecAvg",
    "DecDiff",
    "Diffusion",
    "Diminishing",
    "ExactDiffusion",
    "Extra",
    "FedAvg",
    "GradientMethod",
    "GradientTracking",
    "Huber",
    "Momentum",
    "Multitask",
    "NonCooperative",
    "PrimalDual",
    "PushPull",
    "by_name",
]
