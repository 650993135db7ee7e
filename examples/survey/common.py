"""What the survey's examples share. Sections and figures are those of arXiv:2210.13767."""

import argparse
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gridest.core import iterate
from gridest.core.files import replacing


def deviations(task, algorithm, network, steps, start=None):
    """The mean-square deviation from the task's optimum after each step."""
    states = islice(iterate(task, algorithm, network, start), steps)
    return np.array([((s["models"] - task.optimum) ** 2).sum() / network.size for s in states])


def canvas(panels=1):
    figure = Figure(figsize=(5.5 * panels, 4.2), layout="constrained")
    return figure, figure.subplots(1, panels)


def save(figure, path):
    with replacing(Path(path)) as scratch:
        figure.savefig(scratch, dpi=130)
    print(f"wrote {path}")


def command_line(script, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", default=f"{Path(script).stem}.png", help="where the plot goes")
    return parser
