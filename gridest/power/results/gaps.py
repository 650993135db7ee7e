"""How far the areas' own estimates lie from a reference. For reporting only."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gridest.core.errors import InputError
from gridest.power.equations.models import wrapped
from gridest.power.model.grid import Grid
from gridest.power.results.outcome import Trace
from gridest.power.results.tables import Table

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[int | str, int | str]


class Distance(NamedTuple):
    """The largest differences, over every node that any area holds."""

    angle_rad: float
    vm_pu: float


class Gaps:
    """Compares the areas' traces with one state of the whole grid, blank where unknown."""

    def __init__(self, traces: Sequence[Trace], reference: np.ndarray, grid: Grid) -> None:
        self._traces, self._reference, self._grid = traces, reference, grid

    def worst(self) -> Distance:
        """At the end."""
        last = [self._largest(trace.node_ids, trace.states[-1:])[0] for trace in self._traces]
        return Distance(*np.max(last, axis=0).tolist())

    def default_pairs(self, count: int = 6) -> list[Pair]:
        """The two ends of some branches, half within areas and half across them."""
        branches = self._grid.branches
        area = np.array([*(trace.area for trace in self._traces), -1])[self._places[:, 0]]
        ends = area[branches.node]
        usable = branches.in_service & (ends >= 0).all(1) & (branches.bus >= 0).all(1)
        pairs: list[Pair] = []
        for kind in (ends[:, 0] == ends[:, 1], ends[:, 0] != ends[:, 1]):
            rows = np.flatnonzero(usable & kind)
            rows = rows[np.unique(np.sort(ends[rows]), axis=0, return_index=True)[1]]
            spaced = rows[:: max(1, 2 * len(rows) // count)]
            pairs += map(tuple, branches.bus_label[spaced].tolist()[: count // 2])
        return pairs

    def by_round(self, pairs: Sequence[Pair] | None = None) -> "pd.DataFrame":
        """A row for each round: the largest gaps, and that of each pair's angle difference."""
        import pandas as pd

        return pd.DataFrame(self.round_table(self.default_pairs() if pairs is None else pairs))

    def round_table(self, pairs: Sequence[Pair]) -> Table:
        """The columns of `by_round` as arrays."""
        rounds, latest = self._timeline
        gaps = [
            self._largest(trace.node_ids, trace.states)[rows]
            for trace, rows in zip(self._traces, latest, strict=True)
        ]
        sent = [np.interp(rounds, trace.rounds, trace.bytes) for trace in self._traces]
        angle, magnitude = np.max(gaps, axis=0).T
        return {
            "round": rounds,
            "max_angle_gap_rad": angle,
            "max_vm_gap_pu": magnitude,
            "bytes_sent": np.sum(sent, axis=0).round().astype(int),
            **self.of_pairs(pairs),
        }

    def of_pairs(self, pairs: Sequence[Pair]) -> dict[str, np.ndarray]:
        """The gap of each pair's angle difference in each round, under its column's name."""
        table = {}
        for pair in pairs:
            first, second = map(self._angle_errors, self._nodes(pair))
            table[f"gap_{pair[0]}_{pair[1]}_rad"] = _apart(first - second)
        return table

    def _angle_errors(self, node: int) -> np.ndarray:
        """In each round, in the area that answers for the node."""
        (rounds, latest), (holder, column) = self._timeline, self._places[node]
        if holder < 0:
            return np.full(len(rounds), np.nan)
        states = self._traces[holder].states[latest[holder], column]
        return np.asarray((states - self._reference[node]).imag)

    @cached_property
    def _places(self) -> np.ndarray:
        """For each node the trace that answers for it, or -1, and its column there."""
        places = np.full((len(self._grid.nodes), 2), -1)
        for holder, trace in enumerate(self._traces):
            columns = np.flatnonzero(trace.answers_for)
            places[trace.node_ids[columns], 0] = holder
            places[trace.node_ids[columns], 1] = columns
        return places

    def reference_error(self, truth: np.ndarray) -> float:
        """The largest error of the reference's own angles, in radians."""
        errors = _apart((self._reference - truth).imag)
        return float(errors.max(initial=0, where=np.isfinite(errors)))

    @cached_property
    def _timeline(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The rounds, and for each trace its latest row in each of them."""
        rounds = np.arange(max(trace.rounds[-1] for trace in self._traces) + 1)
        latest = [
            (np.searchsorted(trace.rounds, rounds, "right") - 1).clip(min=0)
            for trace in self._traces
        ]
        return rounds, latest

    def reference_difference(self, pair: Pair) -> float:
        """The reference's angle at the first bus less that at the second, in radians."""
        first, second = self._reference[self._nodes(pair)].imag
        return float((first - second + np.pi) % (2 * np.pi) - np.pi)

    def spelt(self, pair: Pair) -> Pair:
        """The pair as the grid has it: as numbers, or as text."""
        buses = self._grid.buses
        self._nodes(pair)  # refuses a bus that the grid lacks
        first, second = (buses.ids[buses.is_called(bus)].item() for bus in pair)
        return first, second

    def _nodes(self, pair: Pair) -> list[int]:
        return [node_of_bus(self._grid, bus) for bus in pair]

    def _largest(self, nodes: np.ndarray, states: np.ndarray) -> np.ndarray:
        """For each row of these nodes' states, the largest gap in angle and in magnitude."""
        reference = self._reference[nodes]
        angle = _apart(states.imag - reference.imag)
        magnitude = abs(np.exp(states.real) - np.exp(reference.real))
        known = np.isfinite(reference)
        return np.max([angle, magnitude], axis=2, initial=0, where=known).T


def node_of_bus(grid: Grid, bus: int | str) -> int:
    """The node of one of the user's buses."""
    nodes = grid.buses.node[grid.buses.is_called(bus) & (grid.buses.node >= 0)]
    if not len(nodes):
        raise InputError(f"pairs: {grid.name} has no energized bus {bus}")
    return int(nodes[0])


def _apart(angle: np.ndarray) -> np.ndarray:
    return abs(wrapped(angle))
