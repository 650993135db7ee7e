"""K cooperating agents have 1/K of the excess risk of one alone (§4.2). Simulated."""

import networkx as nx
import numpy as np
from common import canvas, command_line, deviations, save

from gridest.algorithms import Diffusion
from gridest.core import Network
from gridest.learning import LeastSquaresStream

SIZES, DIM, STEP = np.array([1, 2, 4, 8, 16, 32]), 20, 0.005


def main(out):
    task, risks = LeastSquaresStream(np.ones(DIM), noise=1.0), []
    for size in SIZES.tolist():
        graph = nx.compose(nx.path_graph(size), nx.gnp_random_graph(size, 0.6, seed=0))
        msd = deviations(task, Diffusion(STEP), Network(graph, seed=size), 2500, task.optimum)
        risks.append(msd[400:].mean() / 2)
    slope = np.polyfit(np.log(SIZES), np.log(risks), 1)[0]
    print(f"the excess risk goes as K^{slope:.2f}")

    figure, axes = canvas()
    axes.loglog(SIZES, risks, "o", label="diffusion")
    axes.loglog(SIZES, STEP * DIM / (4 * SIZES), label="μ σ² / 4K")
    axes.set(xlabel="agents K", ylabel="steady-state excess risk")
    axes.legend()
    save(figure, out)
    return slope


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
