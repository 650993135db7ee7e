"""The lines, transformers and boundary lines of a PowSyBl network, as `Branches`.

PowSyBl's two-port is the ratio `rho·exp(j·alpha)` at side 1, then a π section in ohms and siemens.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gridest.power.inputs.formats.powsybl_topology import (
    BASE_MVA,
    Topology,
    terminal_columns,
    trimmed,
)
from gridest.power.model.grid import Branches, Columns
from gridest.power.model.two_ports import two_ports

LEGS = {"1": "hv", "2": "mv", "3": "lv"}
SIDE_NAMES = {"1": "ONE", "2": "TWO", "3": "THREE"}
UNKNOWN_KEY = "XnodeCode-unknown"  # what PowSyBl calls every boundary point that has no name
NO_IMPEDANCE_PU = 1e-8  # PowSyBl's load flow takes anything less for none
LEAST_REACTANCE_PU = 1e-6  # what a branch with no impedance gets


@dataclass(frozen=True)
class Sections(Columns):
    """Two-ports in PowSyBl's units. An end is at a *point*: a bus, or one of `Points`."""

    kind: np.ndarray
    index: np.ndarray
    label: np.ndarray
    name: np.ndarray
    side: np.ndarray  # (sections, 2)
    terminal: np.ndarray  # (sections, 2): ONE, TWO or THREE, NONE on a boundary line, else ""
    point: np.ndarray  # (sections, 2)
    connected: np.ndarray  # (sections, 2)
    impedance: np.ndarray
    shunt: np.ndarray  # (sections, 2)
    rho: np.ndarray
    alpha: np.ndarray  # degrees
    rated_mva: np.ndarray


class Points:
    """The places that have a voltage: the buses, then those that are added to them."""

    def __init__(self, kv: np.ndarray) -> None:
        self.kv = kv

    def add(self, kv: np.ndarray) -> np.ndarray:
        """Number new points, which have these base voltages."""
        self.kv = np.append(self.kv, kv)
        return np.arange(len(self.kv) - len(kv), len(self.kv))


def read_boundary_lines(network: Any) -> pd.DataFrame:
    """The boundary lines, paired or not."""
    columns = ["name", *"rxgb", "p0", "q0", "pairing_key", "tie_line_id", "boundary_v_angle"]
    table = network.get_boundary_lines(attributes=[*columns, *terminal_columns()])
    return table.replace({"pairing_key": {UNKNOWN_KEY: ""}})


def read_sections(
    network: Any, topology: Topology, boundary_lines: pd.DataFrame, points: Points
) -> Sections:
    """Every two-port. The first points added are those of the unpaired boundary lines, in order."""
    boundary = _boundary_lines(boundary_lines, topology, points)
    runs = [
        _lines(network, topology),
        _transformers(network, topology),
        *_legs(network, topology, points),
        boundary,
    ]
    return Sections.joined(runs)


def _sections(kind: str, table: pd.DataFrame, topology: Topology, **given: Any) -> Sections:
    """A row for each of `table`. What is `given` for a column may be one value for all rows."""
    count = len(table)
    columns: dict[str, Any] = {
        "rho": 1.0,
        "alpha": 0.0,
        "rated_mva": np.nan,
        "side": ("from", "to"),
    }
    columns |= given
    for key, value in columns.items():
        if isinstance(value, tuple):
            columns[key] = np.column_stack([np.broadcast_to(end, count) for end in value])
        else:
            columns[key] = np.broadcast_to(value, count)
    return Sections(
        kind=np.full(count, kind),
        index=np.arange(count),
        label=topology.texts(table.index, f"{kind} identifiers"),
        name=topology.texts(topology.names(table), f"{kind} names"),
        **columns,
    )


def _complex(table: pd.DataFrame, real: str, imaginary: str) -> np.ndarray:
    return table[real].to_numpy() + 1j * table[imaginary].to_numpy()


def _both_ends(table: pd.DataFrame, topology: Topology) -> dict[str, tuple[Any, Any]]:
    return {
        "terminal": ("ONE", "TWO"),
        "point": (topology.buses_of(table, "1"), topology.buses_of(table, "2")),
        "connected": (topology.connected(table, "1"), topology.connected(table, "2")),
    }


def _lines(network: Any, topology: Topology) -> Sections:
    ends = [*terminal_columns("1"), *terminal_columns("2")]
    table = network.get_lines(attributes=["name", "r", "x", "g1", "b1", "g2", "b2", *ends])
    return _sections(
        "line",
        table,
        topology,
        impedance=_complex(table, "r", "x"),
        shunt=(_complex(table, "g1", "b1"), _complex(table, "g2", "b2")),
        **_both_ends(table, topology),
    )


def _winding_columns(leg: str) -> list[str]:
    at_tap = [f"{part}{leg}_at_current_tap" for part in "rxgb"]
    return [*at_tap, f"rho{leg}", f"alpha{leg}", f"rated_s{leg}"]


def _winding(table: pd.DataFrame, leg: str) -> dict[str, Any]:
    r, x, g, b, rho, alpha, rated = _winding_columns(leg)
    return {
        "impedance": _complex(table, r, x),
        "shunt": (_complex(table, g, b), 0j),
        "rho": table[rho].to_numpy(),
        "alpha": table[alpha].to_numpy(),
        "rated_mva": table[rated].to_numpy(),
    }


def _transformers(network: Any, topology: Topology) -> Sections:
    ends = [*terminal_columns("1"), *terminal_columns("2")]
    table = network.get_2_windings_transformers(attributes=["name", *_winding_columns(""), *ends])
    return _sections("trafo", table, topology, **_winding(table, ""), **_both_ends(table, topology))


def _legs(network: Any, topology: Topology, points: Points) -> list[Sections]:
    """Each leg runs from its terminal to the star point."""
    columns = [name for leg in LEGS for name in (*_winding_columns(leg), *terminal_columns(leg))]
    table = network.get_3_windings_transformers(attributes=["name", "rated_u0", *columns])
    star = points.add(table.rated_u0.to_numpy())
    return [
        _sections(
            "trafo3w",
            table,
            topology,
            side=(side, ""),
            terminal=(SIDE_NAMES[leg], ""),
            point=(topology.buses_of(table, leg), star),
            connected=(topology.connected(table, leg), True),
            **_winding(table, leg),
        )
        for leg, side in LEGS.items()
    ]


def _boundary_lines(table: pd.DataFrame, topology: Topology, points: Points) -> Sections:
    """An unpaired line ends at a point of its own, and the two halves of a tie at a common one."""
    own = topology.buses_of(table)
    tie = table.tie_line_id.to_numpy()
    paired = tie != ""
    far = np.empty(len(table), int)
    far[~paired] = points.add(topology.kv[own[~paired]])
    _, first, pair = np.unique(tie[paired], return_index=True, return_inverse=True)
    far[paired] = points.add(topology.kv[own[paired][first]])[pair]
    return _sections(
        "boundary_line",
        table,
        topology,
        side=("from", np.where(paired, "", "to")),
        terminal=("NONE", ""),
        point=(own, far),
        connected=(topology.connected(table), True),
        impedance=_complex(table, "r", "x"),
        shunt=(_complex(table, "g", "b"), 0j),
    )


def per_unit(sections: Sections, kv: np.ndarray) -> tuple[np.ndarray, ...]:
    """The arguments of `two_ports`, for ends that have the base voltages `kv`."""
    base_ohms = kv[:, 1] ** 2 / BASE_MVA
    impedance = sections.impedance / base_ohms
    impedance[np.abs(impedance) < NO_IMPEDANCE_PU] = 1j * LEAST_REACTANCE_PU
    return (
        impedance,
        2 * sections.shunt * base_ohms[:, None],
        kv[:, 1] / (kv[:, 0] * sections.rho),
        -sections.alpha,
    )


def to_branches(
    network: Any, sections: Sections, points: Points, bus_ids: np.ndarray, tap: np.ndarray
) -> Branches:
    """Branches whose `node` is still a point. An open end gets a point of its own."""
    kv = points.kv[sections.point]
    bus = np.where(sections.point < len(bus_ids), sections.point, -1)
    is_stub = (sections.kind == "boundary_line") & (bus[:, 1] >= 0)
    in_service = np.where(is_stub, sections.connected[:, 0], sections.connected.any(axis=1))
    is_open = ~sections.connected & in_service[:, None]
    point = sections.point.copy()
    point[is_open] = points.add(kv[is_open])
    impedance, *others = per_unit(sections, kv)
    return Branches(
        kind=sections.kind,
        index=sections.index,
        name=sections.name,
        bus=bus,
        side=sections.side,
        node=point,
        in_service=in_service,
        rating=_ratings(network, sections, kv),
        alias_kind=np.full(len(sections), ""),
        alias_index=sections.index,
        tap=tap,
        label=sections.label,
        bus_label=np.append(bus_ids, "")[bus],
        **two_ports(impedance[:, None], *others),
    )


def _ratings(network: Any, sections: Sections, kv: np.ndarray) -> np.ndarray:
    """Each end's lowest permanent limit of current or apparent power, else the rated power."""
    limits = network.get_loading_limits(attributes=["value"]).reset_index()
    limits = limits[(limits.acceptable_duration == -1) & (limits.value < 1e9)]
    limits = limits.assign(element_id=trimmed(limits.element_id))
    ends = pd.MultiIndex.from_arrays([np.repeat(sections.label, 2), sections.terminal.ravel()])

    def permanent(kind: str) -> np.ndarray:
        lowest = limits[limits.type == kind].groupby(["element_id", "side"]).value.min()
        return lowest.reindex(ends).to_numpy(float).reshape(-1, 2)

    mva = np.fmin(np.sqrt(3) * kv * permanent("CURRENT") / 1000, permanent("APPARENT_POWER"))
    mva = np.where(np.isnan(mva) & (sections.side != ""), sections.rated_mva[:, None], mva)
    return np.where(mva > 0, mva / BASE_MVA, np.nan)
