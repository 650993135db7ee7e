"""Fig. 5: on a large, sparse network of unlike agents, exact methods beat diffusion. Simulated."""

import networkx as nx
import numpy as np
from common import canvas, command_line, deviations, save

from gridest.algorithms import Diffusion, ExactDiffusion, Extra, GradientTracking
from gridest.core import MiniBatch, Network
from gridest.learning import LeastSquaresStream

DIM, STEP = 5, 0.02


def main(out):
    figure, panels = canvas(2)
    levels = {}
    for size, axes in zip((4, 40), panels, strict=True):
        truths = 3 + np.random.default_rng(0).normal(size=(size, DIM))
        task = MiniBatch(LeastSquaresStream(truths, noise=1.0), batch=5)
        for kind in (Diffusion, Extra, GradientTracking, ExactDiffusion):
            network = Network(nx.cycle_graph(size))
            msd = deviations(task, kind(STEP), network, 1500)
            levels[size, kind.name] = 10 * np.log10(msd[1000:].mean())
            axes.plot(10 * np.log10(msd), label=kind.name, linewidth=1)
            print(f"ring of {size}, {kind.name}: {levels[size, kind.name]:.1f} dB")
        title = f"a ring of {size}: λ = {network.weights.mixing_rate:.3f}"
        axes.set(xlabel="step", ylabel="mean-square deviation (dB)", title=title)
        axes.legend()
    save(figure, out)
    return levels


if __name__ == "__main__":
    main(**vars(command_line(__file__, __doc__).parse_args()))
