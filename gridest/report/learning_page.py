"""`report.html` for a run of `learn`."""

from gridest.learning.neural import LearningResult
from gridest.report.learning_plots import FIGURES
from gridest.report.page import render


def learning_page(result: LearningResult, command: str = "") -> bytes:
    facts = result.summary()
    settings = {name: facts[name] for name in ("dataset", "model", "graph")} | facts["settings"]
    nodes = zip(
        result.labels,
        [result.graph.degree(node) for node in range(len(result.graph))],
        result.holdings.sum(axis=1).tolist(),
        result.corrupted.tolist(),
        result.accuracy[-1].tolist(),
        result.on[-1].tolist(),
        strict=True,
    )
    return render(
        "learning.html",
        facts=facts,
        figures={name: draw(result) for name, draw in FIGURES.items()},
        nodes=list(nodes),
        settings=settings | {name: facts[name] for name in ("nodes", "split")},
        command=command,
    ).encode()
