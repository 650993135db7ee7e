"""An area's rows of the bus and branch tables, in the user's units, from the state of its nodes."""

from collections.abc import Mapping

import numpy as np

from gridest.power.kernel.sites import end_terms
from gridest.power.parts import Part

Table = dict[str, np.ndarray]  # `order` is each row's place in the whole table
_REFERENCE = np.array(["", "slack"], object)
_NEEDS = np.array(["", "v", "va", "v va"], object)


def bus_table(
    part: Part,
    model: str,
    state: np.ndarray,
    in_service: np.ndarray,
    variance: np.ndarray | None,
    undetermined: np.ndarray,
    answers_for: np.ndarray,
    references: Mapping[int, int],
) -> Table:
    """The area's buses, and those across its ties whose own area is absent."""
    grid, far = part.grid, part.far_buses
    adopted = answers_for[far.node]
    node = np.append(grid.buses.node, far.node[adopted])

    def by_bus(per_node: np.ndarray) -> np.ndarray:
        return np.where(node >= 0, per_node[node], np.nan)

    magnitude = np.exp(state.real)
    angle = state.imag if model == "dc" else np.pi - (np.pi - state.imag) % (2 * np.pi)
    flows = _flows(part, model, state, in_service).ravel()
    ends = grid.branches.node.ravel().clip(min=0)
    size = len(state)
    leaving = np.bincount(ends, flows.real, size) + 1j * np.bincount(ends, flows.imag, size)
    drawn = -(leaving + magnitude**2 * grid.nodes.shunt.conj())[node] * grid.base_mva
    share = np.append(_share_of_node(part), np.full(adopted.sum(), np.nan))
    share[node < 0] = np.nan
    spread = np.full((size, 2), np.nan) if variance is None else np.sqrt(variance.clip(min=0))
    spread = np.where(np.isnan(magnitude)[:, None], np.nan, spread)
    needs = np.zeros(len(node), int)
    nodes, first_bus = np.unique(node, return_index=True)
    needs[first_bus] = (undetermined @ (1, 2))[nodes] * (nodes >= 0)
    observable = ~np.isnan(by_bus(magnitude))
    reference = _REFERENCE[observable.astype(int)]
    for island, bus in references.items():
        reference[observable & (grid.nodes.island[node] == island)] = f"bus {bus}"
    far_areas = np.array(part.layout.names)[part.owner[far.node[adopted]]]
    return {
        "order": np.append(part.bus_ids, part.far_bus_ids[adopted]),
        "bus": np.append(grid.buses.index, far.index[adopted]),
        "name": np.append(grid.buses.name, far.name[adopted]),
        "area": np.append(part.bus_areas, far_areas),
        "vm_pu": by_bus(magnitude),
        "va_degree": by_bus(np.degrees(angle)),
        "p_mw": drawn.real * share + 0,
        "q_mvar": drawn.imag * share + (np.nan if model == "dc" else 0),
        "vm_std_pu": by_bus(spread[:, 0] * magnitude),
        "va_std_degree": by_bus(np.degrees(spread[:, 1])),
        "observable": observable,
        "energized": node >= 0,
        "angle_reference": reference,
        "needs_meter": _NEEDS[needs],
    }


def blank_bus_table(part: Part) -> Table:
    """The area's buses with no estimate."""
    size, none = len(part.node_ids), np.zeros((len(part.node_ids), 2), bool)
    state = np.full(size, complex(np.nan, np.nan))
    return bus_table(part, "ac", state, part.grid.branches.in_service, None, none, none[:, 0], {})


def branch_table(part: Part, model: str, state: np.ndarray, in_service: np.ndarray) -> Table:
    """The branches that the area reports: power into each end, and loading."""
    grid, branches = part.grid, part.grid.branches
    power = _flows(part, model, state, in_service)
    current = np.where(power == 0, 0, abs(power) / np.exp(state.real)[branches.node])
    base_kv = grid.nodes.base_kv[branches.node]
    kiloamperes = current * grid.base_mva / np.sqrt(3) / np.where(base_kv > 0, base_kv, np.nan)
    reactive = power.imag + (np.nan if model == "dc" else 0)
    table = {
        "order": part.branch_ids,
        "element_type": branches.kind,
        "element": branches.index,
        "name": branches.name,
    }
    for end, side in enumerate(("from", "to")):
        table[f"{side}_bus"] = branches.bus[:, end]
        table[f"p_{side}_mw"] = power[:, end].real * grid.base_mva
        table[f"q_{side}_mvar"] = reactive[:, end] * grid.base_mva
        table[f"i_{side}_ka"] = kiloamperes[:, end]
    table["loading_percent"] = 100 * np.fmax(*(current / branches.rating).T)
    table["in_service"] = in_service
    table["tie"] = part.is_tie
    return {column: values[part.reports_branch] for column, values in table.items()}


def _flows(part: Part, model: str, state: np.ndarray, in_service: np.ndarray) -> np.ndarray:
    """Per-unit power into both ends of each branch."""
    branches = part.grid.branches
    near, far, constant = np.moveaxis(end_terms(model, branches, part.branch_ids), 2, 0)
    if model == "dc":
        power = (near * state[branches.node] + far * state[branches.node[:, ::-1]] + constant).real
    else:
        voltage = np.exp(state)[branches.node]
        power = voltage * (near * voltage + far * voltage[:, ::-1]).conj()
    return np.where(in_service[:, None] & (branches.node >= 0), power, 0j)


def _share_of_node(part: Part) -> np.ndarray:
    """1 for the bus that draws its node's power, 0 for others, NaN where several draw some."""
    buses, elements = part.grid.buses, part.grid.elements
    node = buses.node + 1
    if np.bincount(node, minlength=2)[1:].max() <= 1:
        return np.ones(len(buses))
    draws = np.isin(buses.index, elements.bus[elements.in_service & elements.injects])
    drawing = np.bincount(node, draws)[node]
    is_first = np.zeros(len(buses), bool)
    is_first[np.unique(node, return_index=True)[1]] = True
    return np.select([drawing == 0, ~draws, drawing == 1], [is_first, 0, 1], np.nan)
