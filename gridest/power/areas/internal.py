"""The areas or buses that a verdict answers for."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridest.core.errors import InputError, listed, unknown
from gridest.core.transport import Transport
from gridest.power.model.parts import Layout, Part


class Choice(NamedTuple):
    """What the user named: areas or buses, as text."""

    areas: list[str]
    buses: list[str]

    def covers(self, buses: np.ndarray, areas: np.ndarray) -> np.ndarray:
        """Which of these buses are internal, given each one's identifier and area."""
        if self.areas:
            return np.isin(areas.astype(str), self.areas)
        return np.isin(buses.astype(str), self.buses)


class Internal(NamedTuple):
    """The same on all ranks, except for `masks`."""

    choice: Choice
    areas: frozenset[int]  # those that hold an internal bus in service
    masks: dict[int, np.ndarray]  # for each of this rank's areas, over `part.grid.buses`


def find_internal(
    internal: Any, parts: Sequence[Part], layout: Layout, transport: Transport
) -> Internal | None:
    """Read the option `internal` on the leading rank. None stands for the whole grid."""
    if internal is None:
        return None
    # A centralized estimate has one part, and the user's areas are only labels of its buses.
    labels = [name for part in parts for name in np.unique(part.bus_areas).tolist()]
    names = list(dict.fromkeys(labels if len(layout.names) == 1 else layout.names))
    read = transport.together(lambda: _read(internal, names) if transport.leads else None)
    choice: Choice = transport.broadcast(read or Choice([], []), Choice)

    masks, holders, found = {}, [], []
    for part in parts:
        buses = part.grid.buses
        mask = masks[part.area] = choice.covers(buses.ids, part.bus_areas)
        if (mask & (buses.node >= 0)).any():
            holders.append(part.area)
        if choice.buses:
            found += buses.ids[mask].astype(str).tolist()
    told = transport.allgather((holders, found), tuple[list[int], list[str]])

    known = {bus for _, buses_found in told for bus in buses_found}
    if strays := [bus for bus in choice.buses if bus not in known]:
        raise InputError(f"internal: there is no bus {listed(strays)}")
    areas = frozenset(area for some, _ in told for area in some)
    if not areas:
        raise InputError("internal: none of its buses is in service")
    return Internal(choice, areas, masks)


def _read(internal: Any, names: list[str]) -> Choice:
    """Text names areas if it can. Numbers in a list are always buses."""
    import pandas as pd

    from gridest.power.inputs.text import cell_text, unguarded

    if isinstance(internal, str):
        given = [internal] if internal in names else [n.strip() for n in internal.split(",")]
        strays = [name for name in given if name not in names]
        if not strays:
            return Choice(given, [])
        if not (os.path.isfile(internal) or Path(internal).suffix):
            raise unknown("internal area", strays[0], names)

    if isinstance(internal, str | os.PathLike | pd.DataFrame):
        cells = _bus_column(internal)
    elif isinstance(internal, Iterable):
        cells = list(internal)
        if cells and all(isinstance(cell, str) and cell in names for cell in cells):
            return Choice([str(cell) for cell in cells], [])
    else:
        raise InputError(f"internal must be areas, buses or a table, not {internal!r:.40}")

    buses = [unguarded(text) for text in map(cell_text, cells) if text]
    if not buses:
        raise InputError("internal names no area and no bus")
    return Choice([], list(dict.fromkeys(buses)))


def _bus_column(source: Any) -> list[Any]:
    """The column `bus` of a table, or the lines of a file that has nothing else."""
    from gridest.power.inputs.tables.sheet import Sheet, heading

    is_file = isinstance(source, str | os.PathLike)
    if is_file and not Path(source).suffix.lower().startswith((".xls", ".ods")):
        lines = _lines(Path(source))
        if lines and heading(lines[0]) == "bus":
            return lines[1:]
        if not any(separator in line for line in lines for separator in ",;\t|"):
            return lines
    sheet = Sheet(source, "internal", lambda row: "bus" in row, "the column bus", used=("bus",))
    column = sheet.column("bus")
    assert column is not None
    return [cells[column] for _, cells in sheet.rows()]


def _lines(path: Path) -> list[str]:
    from gridest.power.inputs.encoding import open_text
    from gridest.power.inputs.limits import check_file

    try:
        with open_text(check_file(path)) as file:
            return [line.strip().strip('"') for line in file if line.strip()]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"cannot read {path}: save it as CSV UTF-8") from error
