"""Each incremental method is stable for larger steps than its plain counterpart (§4.4)."""

from itertools import islice

import networkx as nx
import numpy as np
from common import canvas, command_line, save

from gridest import algorithms as al
from gridest.core import Network, Task, iterate

PAIRS = [
    (al.ConsensusInnovations, al.Diffusion),
    (al.Extra, al.ExactDiffusion),
    (al.GradientTracking, al.AugDGM),
]
LEAST_EIGENVALUES = np.array([-0.6, -0.2, 0.2, 0.6])
RING = nx.cycle_graph(6)


def largest_stable_step(kind, network):
    task = Task.from_gradient(lambda w: w, dim=1)  # the curvature δ is 1
    start = np.random.default_rng(0).normal(size=(network.size, 1))
    low, high = 0.0, 3.0
    for _ in range(8):
        step = (low + high) / 2
        states = islice(iterate(task, kind(step), network, start), 120)
        sizes = [np.abs(state["models"]).max() for state in states]
        low, high = (low, step) if max(sizes[90:]) > max(sizes[60:90]) + 1e-9 else (step, high)
    return (low + high) / 2


def main(out):
    laplacian = nx.laplacian_matrix(RING).toarray()  # its greatest eigenvalue is 4
    networks = [
        Network(RING, weights=np.eye(6) - (1 - e) / 4 * laplacian) for e in LEAST_EIGENVALUES
    ]
    figure, panels = canvas(3)
    limits = {}
    for pair, axes in zip(PAIRS, panels, strict=True):
        for kind in pair:
            limits[kind.name] = np.array([largest_stable_step(kind, n) for n in networks])
            axes.plot(LEAST_EIGENVALUES, limits[kind.name], "o-", label=kind.name)
            print(f"{kind.name}: stable up to", limits[kind.name].round(2))
        axes.set(xlabel="least eigenvalue of A", ylabel="largest stable μ δ", ylim=(0, 2.2))
        axes.legend()
    save(figure, out)
    return limits


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
