"""With a constant step, the excess risk settles at μ/4 Σ p_k² σ_k². Simulated."""

import networkx as nx
import numpy as np
from common import canvas, command_line, deviations, save

from gridest.algorithms import Diffusion
from gridest.core import Network
from gridest.learning import LeastSquaresStream

AGENTS, DIM, STEPS = 8, 40, np.array([0.002, 0.004, 0.008])


def main(out):
    graph, noise = nx.wheel_graph(AGENTS), np.linspace(1.5, 0.5, AGENTS)
    task = LeastSquaresStream(np.ones(DIM), noise)
    figure, axes = canvas()
    ratios = []
    for rule in ("metropolis", "uniform"):
        p = Network(graph, weights=rule).weights.perron
        predicted, measured = STEPS / 4 * (p**2 @ (DIM * noise**2)), []
        for seed, step in enumerate(STEPS):
            network, algorithm = (
                Network(graph, weights=rule, seed=seed),
                Diffusion(step, rescale=False),
            )
            risk = deviations(task, algorithm, network, round(14 / step), start=task.optimum) / 2
            measured.append(risk[round(2 / step) :].mean())
        ratios += list(measured / predicted)
        (line,) = axes.loglog(STEPS, predicted, label=f"predicted, {rule} weights")
        axes.loglog(STEPS, measured, "o", color=line.get_color(), label="measured")
        print(f"{rule}: measured / predicted =", np.round(measured / predicted, 2))
    axes.set(xlabel="step μ", ylabel="steady-state excess risk")
    axes.legend()
    save(figure, out)
    return np.array(ratios)


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
