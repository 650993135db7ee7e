"""The loads, generators, shunts and converters of a PowSyBl network, as `Elements`."""

from typing import Any

import numpy as np
import pandas as pd

from gridest.core.errors import InputError
from gridest.power.inputs.formats.powsybl_topology import BASE_MVA, Topology, terminal_columns
from gridest.power.model.arrays import ranks
from gridest.power.model.grid import Banks, BankSteps, Elements

# Each kind's table, and further columns that are needed of it.
TABLES = {
    "load": ("loads", ["p0", "q0"]),
    "gen": ("generators", ["max_p", "target_p", "target_q", "voltage_regulator_on"]),
    "storage": ("batteries", ["target_p", "target_q"]),
    "shunt": ("shunt_compensators", ["g", "b", "section_count", "max_section_count"]),
    "svc": ("static_var_compensators", []),
    "vsc": ("vsc_converter_stations", ["p"]),
    "lcc": ("lcc_converter_stations", ["p", "q"]),
    "busbar_section": ("busbar_sections", []),
}
PASSIVE = ("shunt", "busbar_section")  # no part of their bus's injection


def read_tables(network: Any, name: str) -> dict[str, pd.DataFrame]:
    """PowSyBl's table for each kind of element."""
    common = ["name", *terminal_columns()]
    tables = {
        kind: getattr(network, f"get_{table}")(attributes=[*common, *columns])
        for kind, (table, columns) in TABLES.items()
    }
    if len(network.get_dc_nodes()):
        tables["vsc"] = pd.concat([tables["vsc"], _dc_grid_converters(network, name)])
    return tables


def _dc_grid_converters(network: Any, name: str) -> pd.DataFrame:
    """The converters of a detailed DC grid, with the columns of a station."""
    table = network.get_voltage_source_converters(all_attributes=True)
    kinds = network.get_identifiables()["type"]
    # pypowsybl has no table of the line-commutated ones, so their buses are not known.
    unread = kinds.index[kinds == "LINE_COMMUTATED_CONVERTER"]
    unread = unread.append(table.index[table.bus_breaker_bus2_id != ""])
    if len(unread):
        raise InputError(
            f"{name}: converter {unread[0]} is not supported: in a detailed DC grid, a converter "
            "must be a VSC with one AC terminal"
        )
    names = {"bus_breaker_bus1_id": "bus_breaker_bus_id", "connected1": "connected", "p_ac": "p"}
    return table.rename(columns=names)[["name", *terminal_columns(), "p"]]


def to_elements(
    tables: dict[str, pd.DataFrame], topology: Topology, unpaired: pd.DataFrame
) -> Elements:
    """Every element. The far end of each `unpaired` boundary line has a free injection."""
    runs = []
    for kind, table in tables.items():
        bus, connected = topology.buses_of(table), topology.connected(table)
        shunt = np.zeros(len(table), complex)
        if kind == "shunt":
            siemens = table.g.to_numpy() + 1j * table.b.to_numpy()
            shunt = np.where(connected, siemens * topology.kv[bus] ** 2 / BASE_MVA, 0)
        label = topology.texts(table.index, f"{kind} identifiers")
        name = topology.texts(table["name"], f"{kind} names")
        runs.append(_run(kind, label, name, bus, connected, shunt, _scheduled(kind, table)))
    count = len(unpaired)
    runs.append(
        _run(
            "boundary_point",
            topology.texts(unpaired.index, "boundary lines"),
            topology.texts(unpaired.pairing_key, "pairing keys"),
            len(topology.buses) + np.arange(count),
            np.ones(count, bool),
            np.zeros(count, complex),
            _scheduled("boundary_point", unpaired),
        )
    )
    return Elements.joined(runs)


def _scheduled(kind: str, table: pd.DataFrame) -> np.ndarray:
    """P and Q in MW and Mvar, in the direction of the element's meter. NaN where not set."""
    power = np.zeros((len(table), 2))
    if kind in ("load", "boundary_point"):
        power = table[["p0", "q0"]].to_numpy(float)
    elif kind == "gen":
        q = table.target_q.mask(table.voltage_regulator_on.astype(bool))
        power = np.column_stack([table.target_p, q])
    elif kind == "storage":  # PowSyBl's targets count generation
        power = -table[["target_p", "target_q"]].to_numpy(float)
    elif kind in ("vsc", "lcc"):  # their set point is the DC line's, so the last solution serves
        power = table.reindex(columns=["p", "q"]).to_numpy(float)
    elif kind == "svc":
        power[:, 1] = np.nan
    return power


def _run(
    kind: str,
    label: np.ndarray,
    name: np.ndarray,
    bus: np.ndarray,
    in_service: np.ndarray,
    shunt: np.ndarray,
    scheduled: np.ndarray,
) -> Elements:
    count = len(label)
    return Elements(
        kind=np.full(count, kind),
        index=np.arange(count),
        bus=bus,
        in_service=in_service,
        sign=np.full(count, -1 if kind == "gen" else 1),
        injects=np.full(count, kind not in PASSIVE),
        shunt=shunt,
        alias_kind=np.full(count, ""),
        alias_index=np.arange(count),
        label=label,
        scheduled=scheduled / BASE_MVA,
        name=name,
    )


def read_banks(network: Any, shunts: pd.DataFrame, topology: Topology) -> tuple[Banks, BankSteps]:
    """The sections of every shunt compensator."""
    to_per_unit = topology.kv[topology.buses_of(shunts)] ** 2 / BASE_MVA
    equal = network.get_linear_shunt_compensator_sections().reindex(shunts.index).fillna(0)
    banks = Banks(
        kind=np.full(len(shunts), "shunt"),
        index=np.arange(len(shunts)),
        step=shunts.section_count.to_numpy(float),
        highest=shunts.max_section_count.to_numpy(float),
        per_step=(equal.g_per_section + 1j * equal.b_per_section).to_numpy(complex) * to_per_unit,
    )
    # Each row is the whole bank with that many sections on, counted from 1.
    unequal = network.get_non_linear_shunt_compensator_sections().reset_index()
    owner = shunts.index.get_indexer(unequal["id"])
    off = np.unique(owner)
    admittance = (unequal.g + 1j * unequal.b).to_numpy(complex) * to_per_unit[owner]
    steps = BankSteps(
        kind=np.full(len(off) + len(owner), "shunt"),
        index=np.append(off, owner),
        step=np.append(np.zeros(len(off)), ranks(owner) + 1),
        shunt=np.append(np.zeros(len(off)), admittance),
    )
    return banks, steps.take(np.lexsort([steps.step, steps.index]))
