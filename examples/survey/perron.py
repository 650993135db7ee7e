"""Asymmetric weights lead to the Perron-weighted optimum, unless steps are rescaled (§4.6)."""

from itertools import islice

import networkx as nx
import numpy as np
from common import canvas, command_line, save

from gridest.algorithms import ExactDiffusion, PushPull
from gridest.core import Network, Task, iterate


def main(out):
    graph = nx.barabasi_albert_graph(12, 2, seed=0)
    one_way = nx.DiGraph([*graph.edges, *nx.cycle_graph(12, nx.DiGraph).edges])
    centres = np.random.default_rng(0).normal(size=(12, 3))
    task = Task.from_gradient(lambda w, centre: w - centre, centres, dim=3)
    influence = np.array([graph.degree[k] + 1 for k in range(12)])  # uniform weights' Perron vector
    optima = {"Perron-weighted": influence @ centres / influence.sum(), "plain": centres.mean(0)}
    runs = {
        "exact diffusion, as is": (ExactDiffusion(0.2, rescale=False), graph),
        "exact diffusion, rescaled": (ExactDiffusion(0.2), graph),
        "push-pull, directed graph": (PushPull(0.1), one_way),
    }
    figure, panels = canvas(2)
    gaps = {}
    for label, (algorithm, links) in runs.items():
        states = islice(iterate(task, algorithm, Network(links, weights="uniform")), 600)
        models = np.array([state["models"] for state in states])
        for (name, optimum), axes in zip(optima.items(), panels, strict=True):
            gap = np.abs(models - optimum).max(axis=(1, 2))
            gaps[label, name] = gap[-1]
            axes.semilogy(gap, label=label)
            axes.set(xlabel="step", ylabel=f"distance to the {name} optimum")
            print(f"{label}: {gap[-1]:.0e} from the {name} optimum")
    panels[0].legend()
    save(figure, out)
    return gaps


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
