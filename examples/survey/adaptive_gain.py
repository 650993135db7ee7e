"""Agents that learn their gain approach a fusion centre that knows the noise (§4.1). Simulated."""

from itertools import islice

import networkx as nx
import numpy as np
from common import canvas, command_line, save

from gridest.algorithms import AdaptiveGain, ConsensusInnovations, Diminishing
from gridest.core import Draws, Network, iterate
from gridest.learning import LinearSensors

AGENTS, READINGS, DIM, STEPS, TRIALS = 10, 3, 8, 1000, 3


def main(out):
    rng = np.random.default_rng(0)
    H = rng.normal(size=(AGENTS, READINGS, DIM))  # no agent can tell all 8 unknowns alone
    roots = rng.normal(size=(AGENTS, READINGS, READINGS)) * rng.uniform(0.3, 2, (AGENTS, 1, 1))
    R = roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(READINGS)
    task = LinearSensors(H, rng.normal(size=DIM), R)
    graph = nx.circulant_graph(AGENTS, [1, 3])
    weighted = np.linalg.solve(R, H)
    fisher = np.einsum("kra,krb->ab", weighted, H)
    i = np.arange(1, STEPS + 1)

    def error(models):  # the best estimator's is 1 on average
        return i * (((models - task.truth) @ fisher) * (models - task.truth)).mean(axis=(1, 2))

    methods = {
        "adaptive gain": AdaptiveGain(),
        "scalar gain": ConsensusInnovations(Diminishing(1.0, offset=30)),
    }
    errors = dict.fromkeys([*methods, "centralized"], 0.0)
    for seed in range(TRIALS):
        for name, algorithm in methods.items():
            states = islice(iterate(task, algorithm, Network(graph, seed=seed)), STEPS)
            errors[name] += error(np.array([state["models"] for state in states])) / TRIALS
        y = np.array([task.read(Draws(seed, step, np.arange(AGENTS)))[1] for step in range(STEPS)])
        evidence = np.einsum("kra,ikr->ia", weighted, y).cumsum(axis=0) / i[:, None]
        errors["centralized"] += error((evidence @ np.linalg.inv(fisher))[:, None]) / TRIALS

    figure, axes = canvas()
    ratios = {}
    for name, values in errors.items():
        axes.loglog(i, values, label=name)
        ratios[name] = values[-STEPS // 3 :].mean() / errors["centralized"][-STEPS // 3 :].mean()
        print(f"{name}: {ratios[name]:.2f} times the centralized error variance")
    axes.set(xlabel="step", ylabel="error variance / Cramér-Rao bound")
    axes.legend()
    save(figure, out)
    return ratios


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
