"""With the step μ/i, the excess risk falls as μ/(4i) Σ p_k² σ_k². Simulated."""

import networkx as nx
import numpy as np
from common import canvas, command_line, deviations, save

from gridest.algorithms import Diffusion, Diminishing
from gridest.core import Network
from gridest.learning import LeastSquaresStream

AGENTS, DIM, MU, STEPS = 8, 40, 8, 10_000


def main(out):
    task = LeastSquaresStream(np.ones(DIM), noise=1.0)

    def step(i):  # the first steps are capped, to keep them stable
        return min(Diminishing(MU)(i), 0.02)

    risk = deviations(task, Diffusion(step), Network(nx.wheel_graph(AGENTS)), STEPS) / 2
    i = np.arange(1, STEPS + 1)
    predicted = MU / (4 * i) * DIM / AGENTS
    late = np.geomspace(1000, STEPS - 1, 500).astype(int)
    slope = np.polyfit(np.log(i[late]), np.log(risk[late]), 1)[0]
    ratio = (risk / predicted)[late].mean()
    print(f"slope {slope:.2f}, measured / predicted = {ratio:.2f}")

    figure, axes = canvas()
    axes.loglog(i, risk, label="diffusion")
    axes.loglog(i[100:], predicted[100:], "--", label="predicted")
    axes.set(xlabel="step i", ylabel="excess risk")
    axes.legend()
    save(figure, out)
    return slope, ratio


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
