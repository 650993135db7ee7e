"""What a run of `learn` found."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from gridest.learning.neural.settings import Settings

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, eq=False)
class LearningResult:
    """Accuracies lie between 0 and 1, and are NaN for a node that has switched off."""

    settings: Settings
    dataset: str
    model: str
    parameters: int
    graph: nx.Graph = field(repr=False)
    graph_name: str
    split: str
    classes: tuple[str, ...]
    holdings: np.ndarray = field(repr=False)  # training samples by node and class
    corrupted: np.ndarray = field(repr=False)  # corrupted samples by node
    gain: np.ndarray = field(repr=False)  # by node
    rounds: np.ndarray = field(repr=False)  # those after which the nodes were tested, from 0
    correct: np.ndarray = field(repr=False)  # test samples by tested round, node and class
    tested: np.ndarray = field(repr=False)  # test samples by class
    bytes_by_round: np.ndarray = field(repr=False)  # the total so far, by tested round
    exchanges: int
    leaving: np.ndarray = field(repr=False)  # the nodes chosen to switch off
    off_round: int | None  # the last round in which they took part, if they did go off
    diverged: bool
    resumed_from: int | None
    ranks: int
    seconds: float
    module: Callable[[int], "nn.Module"] = field(repr=False)  # a node's trained model

    @property
    def on(self) -> np.ndarray:
        """Whether each node took part, by tested round and node."""
        on = np.ones(self.correct.shape[:2], bool)
        if self.off_round is not None:
            on[np.ix_(self.rounds > self.off_round, self.leaving)] = False
        return on

    @property
    def accuracy(self) -> np.ndarray:
        """By tested round and node."""
        return np.where(self.on, self.correct.sum(axis=2) / self.tested.sum(), np.nan)

    @property
    def class_accuracy(self) -> np.ndarray:
        """By tested round, node and class. NaN also for a class with no test sample."""
        known = self.on[:, :, None] & (self.tested > 0)
        return np.where(known, self.correct / np.maximum(self.tested, 1), np.nan)

    @property
    def curve(self) -> np.ndarray:
        """The mean accuracy of the nodes that are on, by tested round."""
        return np.nanmean(self.accuracy, axis=1)

    @property
    def accuracy_mean(self) -> float:
        """The mean accuracy at the end."""
        return float(self.curve[-1])

    @property
    def bytes_sent(self) -> int:
        """All that the nodes sent, and that a server sent back."""
        return int(self.bytes_by_round[-1])

    @property
    def labels(self) -> list[str]:
        """Each node's name in the user's graph, or else its number."""
        return [self.graph.nodes[node].get("label", str(node)) for node in range(len(self.graph))]

    def summary(self) -> dict[str, Any]:
        """The main figures, as plain values for JSON."""
        final = self.accuracy[-1][self.on[-1]]
        gone = self.leaving.tolist() if self.off_round is not None else []
        return {
            "format": 1,
            "accuracy_mean": self.accuracy_mean,
            "accuracy_min": float(final.min()),
            "accuracy_max": float(final.max()),
            "accuracy_std": float(final.std()),
            "diverged": self.diverged,
            "method": self.settings.method,
            "dataset": self.dataset,
            "model": self.model,
            "parameters": self.parameters,
            "graph": self.graph_name,
            "nodes": len(self.graph),
            "links": self.graph.number_of_edges(),
            "split": self.split,
            "ranks": self.ranks,
            "rounds": int(self.rounds[-1]),
            "exchanges": self.exchanges,
            "bytes_sent": self.bytes_sent,
            "gain_mean": float(self.gain.mean()),
            "switched_off": [self.labels[node] for node in gone],
            "off_round": self.off_round,
            "corrupted_samples": int(self.corrupted.sum()),
            "resumed_from": self.resumed_from,
            "seconds": self.seconds,
            "settings": {
                key: value.item() if isinstance(value, np.generic) else value
                for key, value in asdict(self.settings).items()
            },
        }
