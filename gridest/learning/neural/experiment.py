"""The `learn` function."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from gridest.core import Channel
from gridest.core.errors import InputError, unknown
from gridest.core.transport import Transport, world
from gridest.learning.neural.data import Dataset, Pair, load
from gridest.learning.neural.result import LearningResult
from gridest.learning.neural.scenario import arrange
from gridest.learning.neural.settings import Settings

if TYPE_CHECKING:
    from torch import nn


def learn(
    data: str | Path | Dataset | Sequence[Pair],
    model: "str | nn.Module | Callable[[], nn.Module]" = "mlp",
    graph: str | Path | nx.Graph = "er",
    *,
    test: Pair | None = None,
    data_dir: str | Path | None = None,
    channel: Channel | None = None,
    checkpoint: str | Path | None = None,
    checkpoint_seconds: float = 60.0,
    on_round: Callable[[int], None] | None = None,
    transport: Transport | None = None,
    **options: Any,
) -> LearningResult:
    """Train a classifier on every node of a graph. `options` are the fields of `Settings`.

    `data` is a name, a path, a `Dataset`, or one `(x, y)` pair for each node with a common `test`
    pair. A run resumes from `checkpoint` if that file exists. `on_round` is called with the number
    of each finished round. Under `mpirun` every rank makes the same call, and gets the same result.
    """
    transport = transport or world()
    known = [field.name for field in fields(Settings)]
    for name in options.keys() - known:
        raise unknown("option", name, known)
    settings = Settings(**options)
    if test is not None and isinstance(data, str | Path | Dataset):
        raise InputError("test goes with a list of (x, y) pairs: a data set has its own")
    try:
        from gridest.learning.neural.session import run

        if isinstance(data, str | Path):
            source, folder = data, None if data_dir is None else Path(data_dir)
            found = transport.together(lambda: load(source, folder) if transport.leads else None)
            data = transport.broadcast(found)  # type: ignore[assignment]
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in ("torch", "sklearn"):
            raise
        raise InputError(
            "learning needs PyTorch and scikit-learn, which come with the extra named learn. "
            'From a checkout of gridest, run: pip install ".[learn]"'
        ) from error
    dataset = data if isinstance(data, Dataset) else Dataset.from_nodes(data, test)  # type: ignore[arg-type]
    scenario = transport.together(lambda: arrange(dataset, graph, settings))
    path = None if checkpoint is None else Path(checkpoint)
    return run(scenario, model, settings, channel, transport, path, checkpoint_seconds, on_round)
