"""What the studies of the slides share: their options, data and figure."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from gridest.core.errors import InputError
from gridest.core.transport import world
from gridest.learning.neural import learn, load
from gridest.report.figures import encoded, styled
from gridest.report.folder import write_together


class Study:
    """Reads the command line, runs `learn` with it, and prints and plots on the leading rank."""

    def __init__(self, name, description, rounds, panels):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument(
            "--data", default="digits", help="for the full data: mnist, fashion-mnist or a path"
        )
        parser.add_argument("--rounds", type=int, default=rounds)
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--out", type=Path, default=Path("results"), help="the plot's folder")
        options = parser.parse_args()
        try:
            self.data = load(options.data)
        except InputError as error:
            parser.error(str(error))
        self.rounds, self.seed, self.path = (
            options.rounds,
            options.seed,
            options.out / f"{name}.png",
        )
        with styled():
            self.figure = Figure((4.2 * panels[1], 3.4 * panels[0]))
            self.axes = self.figure.subplots(*panels, sharey="row")

    def learn(self, **options):
        usual = {"rounds": self.rounds, "evaluate_every": max(1, self.rounds // 25)}
        return learn(self.data, **{"seed": self.seed, **usual, **options})

    def plot(self, axes, title, label, x, accuracy, xlabel="round", **look):
        """Draw one curve, and print where it ends."""
        with styled():
            dashes = ("-", "--")[len(axes.lines) % 2]  # two curves may coincide
            axes.plot(x, accuracy, linestyle=dashes, label=label, **look)
            axes.set(title=title, xlabel=xlabel, ylabel="test accuracy")
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.legend(fontsize=8)
        self.say(f"{title}, {label}: {np.asarray(accuracy)[-1]:.1%}")

    def say(self, text):
        if world().leads:
            print(text)

    def save(self):
        if world().leads:
            write_together({self.path: encoded(self.figure, "png", dpi=110)})
        self.say(f"Wrote {self.path}")
