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
        return Distance(*np.max([self._of(trace)[-1] for trace in self._traces], axis=0).tolist())

    def default_pairs(self, count: int = 6) -> list[Pair]:
        """The two ends of some branches, half within areas and half across them."""
        branches = self._grid.branches
        area = np.full(len(self._grid.nodes), -1)
        for trace in self._traces:
            area[trace.node_ids[trace.answers_for]] = trace.area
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
        gaps = [self._of(trace)[at] for trace, at in zip(self._traces, latest, strict=True)]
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
        (rounds, latest), table = self._timeline, {}
        for pair in pairs:
            errors = np.full((2, len(rounds)), np.nan)
            for error, node in zip(errors, self._nodes(pair), strict=True):
                for trace, at in zip(self._traces, latest, strict=True):
                    for column in np.flatnonzero((trace.node_ids == node) & trace.answers_for):
                        error[:] = (trace.states[at, column] - self._reference[node]).imag
            table[f"gap_{pair[0]}_{pair[1]}_rad"] = _apart(errors[0] - errors[1])
        return table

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

    def _of(self, trace: Trace) -> np.ndarray:
        reference = self._reference[trace.node_ids]
        angle = _apart(trace.states.imag - reference.imag)
        magnitude = abs(np.exp(trace.states.real) - np.exp(reference.real))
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
