"""An area's rows of the bus and branch tables, in the user's units, from the state of its nodes."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridest.power.equations.models import GridModel
from gridest.power.model.parts import Part
from gridest.power.observability.references import Reference

Table = dict[str, np.ndarray]  # `order` is each row's place in the whole table
_REFERENCE = np.array(["", "slack"], object)
_NEEDS = np.array(["", "v", "va", "v va"], object)


class NodeResults(NamedTuple):
    """Arrays over the nodes of a part, in its own order."""

    state: np.ndarray  # blank where not observable
    variance: np.ndarray | None  # (nodes, 2)
    needs_meter: np.ndarray  # (nodes, 2)
    answers_for: np.ndarray
    island: np.ndarray | None
    is_dead: np.ndarray | None
    is_trusted: np.ndarray


class _Buses(NamedTuple):
    """The area's own buses, then those at the far ends of its ties."""

    labels: Table
    node: np.ndarray
    share: np.ndarray  # of its node's power, in MVA for each per unit
    leads: np.ndarray  # the first bus of its node


class Tables:
    """Keeps what the tables of all scans have in common, once it is first needed."""

    def __init__(self, part: Part, model: GridModel) -> None:
        self.part, self.model = part, model
        self.is_internal: np.ndarray | None = None  # over `part.grid.buses`; None for all
        self._no_reactive = 0 if model.has_magnitudes else np.nan  # added, to blank a column

    def bus(
        self,
        nodes: NodeResults,
        flows: np.ndarray,
        references: Sequence[Reference],
        busbars: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Table:
        """The area's buses, and those across its ties whose own area is absent.

        `busbars` is what an open coupler adds to each bus's state, and to its variance.
        """
        grid, buses, state = self.part.grid, self._buses, nodes.state
        adopted = nodes.answers_for[self.part.far_buses.node]
        rows = np.append(np.arange(len(grid.buses)), len(grid.buses) + np.flatnonzero(adopted))
        node = buses.node[rows]
        at_bus = np.append(state, complex(np.nan, np.nan))[node]  # a dead bus has node -1
        variance = None if nodes.variance is None else nodes.variance.take(node, axis=0)
        if busbars:
            at_bus[: len(grid.buses)] += busbars[0]
            if variance is not None:
                variance[: len(grid.buses)] += busbars[1]
        magnitude = np.exp(at_bus.real)
        observable = ~np.isnan(magnitude)
        energized = node >= 0 if nodes.is_dead is None else (node >= 0) & ~nodes.is_dead[node]

        halves = flows.view(float).ravel()
        leaving = np.bincount(self._end_halves, halves, 2 * len(state)).view(complex)
        drawn = -(leaving[node] + magnitude**2 * grid.nodes.shunt[node].conj())
        share = buses.share[rows]
        std_dev = np.full((2, len(node)), np.nan)
        if variance is not None:
            np.sqrt(np.maximum(variance.T, 0), std_dev, where=observable)
        reference = _REFERENCE.take(observable)
        for island, bus, _ in references:
            assert nodes.island is not None
            reference[observable & (nodes.island[node] == island)] = f"bus {bus}"
        needs = (nodes.needs_meter[:, 0] + 2 * nodes.needs_meter[:, 1])[node] * buses.leads[rows]
        return {
            **{key: column.take(rows) for key, column in buses.labels.items()},
            "vm_pu": magnitude,
            "va_degree": np.degrees(self.model.shown_angle(at_bus.imag)),
            "p_mw": drawn.real * share + 0,
            "q_mvar": drawn.imag * share + self._no_reactive,
            "vm_std_pu": std_dev[0] * magnitude,
            "va_std_degree": np.degrees(std_dev[1]),
            "observable": observable,
            "energized": energized,
            "angle_reference": reference,
            "needs_meter": _NEEDS.take(needs),
            "trusted": observable & nodes.is_trusted[node],
        }

    def blank_bus(self) -> Table:
        """The area's buses with no estimate."""
        size = len(self.part.node_ids)
        state, none = np.full(size, complex(np.nan, np.nan)), np.zeros((size, 2), bool)
        flows = np.zeros(self._ends.shape, complex)
        return self.bus(
            NodeResults(state, None, none, none[:, 0], None, None, none[:, 0]), flows, ()
        )

    def branches(
        self,
        state: np.ndarray,
        flows: np.ndarray,
        in_service: np.ndarray,
        variance: np.ndarray | None = None,
        is_trusted: np.ndarray | None = None,
    ) -> Table:
        """The branches that the area reports. `variance` is as `Variances.flow`."""
        part, grid, branches = self.part, self.part.grid, self.part.grid.branches
        half = branches.half  # the row of a coupler's first half stands for the whole
        current = np.where(flows == 0, 0, abs(flows) / np.exp(state.real)[self._ends])
        base_kv = grid.nodes.base_kv[self._ends]
        kiloamperes = current * grid.base_mva / np.sqrt(3) / np.where(base_kv > 0, base_kv, np.nan)
        if half.any():
            kiloamperes[1, half > 0] = kiloamperes[0, half > 0]
            flows = np.stack([flows[0], np.where(half > 0, 0 - flows[0], flows[1])])
        reactive = flows.imag + self._no_reactive
        table = {
            "order": part.branch_ids,
            "element_type": branches.kind,
            "element": branches.ids,
            "name": branches.name,
        }
        for end, side in enumerate(("from", "to")):
            table[f"{side}_bus"] = branches.bus_label[:, end]
            table[f"p_{side}_mw"] = flows[end].real * grid.base_mva
            table[f"q_{side}_mvar"] = reactive[end] * grid.base_mva
            table[f"i_{side}_ka"] = kiloamperes[end]
        std_dev = np.full((len(branches), 2), np.nan)
        if variance is not None:
            std_dev = np.sqrt(variance) * in_service[:, None] * grid.base_mva
            std_dev[np.isnan(flows[0])] = np.nan
        table["p_std_mw"] = std_dev[:, 0]
        table["q_std_mvar"] = std_dev[:, 1] + self._no_reactive
        table["loading_percent"] = 100 * np.fmax(*current / branches.rating.T)
        table["in_service"] = in_service
        table["tie"] = part.is_tie
        table["trusted"] = np.zeros(len(branches), bool) if is_trusted is None else is_trusted
        rows = np.flatnonzero(part.reports_branch & (half >= 0))
        return {column: values[rows] for column, values in table.items()}

    def flows(self, state: np.ndarray, in_service: np.ndarray) -> np.ndarray:
        """Per-unit power into the branches: a row for the from ends, and one for the to ends."""
        flows = self.model.flows(self._terms, state.take(self._ends))
        flows[:, np.flatnonzero(~in_service | (self._ends[0] < 0))] = 0
        return flows

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.part.grid.branches.node.T.copy()

    @cached_property
    def _terms(self) -> np.ndarray:
        terms = self.model.end_terms(self.part.grid.branches, self.part.branch_ids)
        return terms.T.copy()

    @cached_property
    def _end_halves(self) -> np.ndarray:
        """Where the real and the imaginary part of each end's flow are summed."""
        return (2 * np.maximum(self._ends, 0)[..., None] + (0, 1)).ravel()

    @cached_property
    def _buses(self) -> _Buses:
        part, own, far = self.part, self.part.grid.buses, self.part.far_buses
        labels = {
            "order": np.append(part.bus_ids, part.far_bus_ids),
            "bus": np.append(own.ids, far.ids),
            "name": np.append(own.name, far.name),
            "area": np.append(part.bus_areas, np.array(part.layout.names)[part.owner[far.node]]),
        }
        node = np.append(own.node, far.node)
        leads = np.zeros(len(node), bool)
        leads[np.unique(node, return_index=True)[1]] = True
        share = np.append(_share_of_node(part, leads[: len(own)]), np.full(len(far), np.nan))
        return _Buses(labels, node, share * part.grid.base_mva, leads & (node >= 0))


def _share_of_node(part: Part, is_first: np.ndarray) -> np.ndarray:
    """1 for the bus that draws its node's power, 0 for others, NaN where several draw some."""
    buses, elements = part.grid.buses, part.grid.elements
    if is_first.all():
        return np.ones(len(buses))
    draws = np.isin(buses.index, elements.bus[elements.in_service & elements.injects])
    drawing = np.bincount(buses.node + 1, draws)[buses.node + 1]
    return np.select([drawing == 0, ~draws, drawing == 1], [is_first, 0, 1], np.nan)
