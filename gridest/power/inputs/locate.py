"""Where in the grid each row of a measurement table stands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridest.core.errors import unknown
from gridest.power.model.arrays import find_ids, pick, positions
from gridest.power.model.controls import missing_switch_hint
from gridest.power.model.grid import Columns, Grid

BRANCH_TYPES = ("line", "trafo", "trafo3w", "impedance", "switch", "branch", "boundary_line")
ELEMENT_TYPES = (
    *("load", "sgen", "gen", "ext_grid", "shunt", "ward", "xward", "storage", "motor"),
    *("asymmetric_load", "asymmetric_sgen", "svc", "ssc", "dcline", "generator"),
    *("vsc", "vsc_stacked", "vsc_bipolar", "lcc", "boundary_point"),
)

SIDES = ("from", "to", "hv", "mv", "lv")

Words = tuple[np.ndarray, np.ndarray]  # codes, and the distinct texts that they stand for
Refuse = Callable[[np.ndarray, Callable[[int], object]], None]  # takes rows, and each one's fault


@dataclass(frozen=True)
class Places(Columns):
    """For each row, positions in the grid's tables, or -1."""

    bus: np.ndarray  # the user's number of the bus at which the meter stands
    node: np.ndarray
    bus_row: np.ndarray  # -1 for a meter on a branch
    element: np.ndarray
    branch: np.ndarray


class _Given(NamedTuple):
    """The rows of the table that name one type of element."""

    rows: np.ndarray
    ids: np.ndarray
    side: np.ndarray  # each one's place in `words`
    words: np.ndarray
    refuse: Refuse


@dataclass(frozen=True)
class _Ends(Columns):
    """Both ends of some two-ports, one after the other."""

    owner: np.ndarray  # the first two-port of its element, as a transformer may have three
    side: np.ndarray
    bus: np.ndarray  # -1 at a star point
    bus_label: np.ndarray


def locate(grid: Grid, kinds: Words, index: np.ndarray, sides: Words, refuse: Refuse) -> Places:
    """Find each row's element. Rows that have none are passed to `refuse`.

    `index` holds the identifiers that the rows give, and `sides` their sides in the user's case.
    """
    found = Places(*np.full((5, len(index)), -1))
    codes, words = kinds
    known = ("bus", *BRANCH_TYPES, *ELEMENT_TYPES)
    is_known = np.isin(words, known)
    refuse(
        np.flatnonzero(~is_known[codes]),
        lambda row: unknown("element_type", str(words[codes[row]]), known),
    )

    def absent(row: int) -> str:
        kind = words[codes[row]]
        which = " that can carry a meter" if kind == "switch" else ""
        return f"{grid.name} has no {kind} {index[row]}{missing_switch_hint(grid, kind) or which}"

    for code in np.flatnonzero(is_known):
        kind = str(words[code])
        rows = np.flatnonzero(codes == code)
        given = _Given(rows, index[rows], sides[0][rows], sides[1], refuse)
        if kind == "bus":
            hits = found.bus_row[rows] = _on_buses(grid, given.ids)
        elif kind in BRANCH_TYPES:
            hits = _on_branches(grid, kind, given, found)
        else:
            hits = _on_elements(grid, kind, given, found)
        refuse(rows[hits < 0], absent)
    at_bus = found.bus_row >= 0
    found.bus[at_bus] = grid.buses.index[found.bus_row[at_bus]]
    found.node[at_bus] = grid.buses.node[found.bus_row[at_bus]]
    return found


def move_to_buses(grid: Grid, places: Places, rows: np.ndarray) -> None:
    """Put those of `rows` that name a branch at its bus, whether or not that end is connected."""
    rows = np.flatnonzero(rows & (places.branch >= 0))
    bus_row = positions(grid.buses.index, places.bus[rows])
    is_own = bus_row >= 0  # in an area's part, the far bus of a tie is known only to the branch
    places.node[rows[is_own]] = grid.buses.node[bus_row[is_own]]


def element_indices(grid: Grid, places: Places) -> np.ndarray:
    """The `index` of the branch, element or bus that each row was found on."""
    index = np.where(places.element >= 0, pick(grid.elements.index, places.element), places.bus)
    return np.where(places.branch >= 0, pick(grid.branches.index, places.branch), index)


def _on_buses(grid: Grid, ids: np.ndarray) -> np.ndarray:
    """The rows of these buses. A busbar section stands for the bus that it is part of."""
    rows = find_ids(grid.buses.ids, ids)
    sections, section_ids = grid.elements.addressed("busbar_section")
    if not len(sections):
        return rows
    hosts = positions(grid.buses.index, grid.elements.bus[sections])
    return np.where(rows >= 0, rows, pick(hosts, find_ids(section_ids, ids)))


def _on_elements(grid: Grid, kind: str, given: _Given, found: Places) -> np.ndarray:
    """Fill in the rows of `found`. The result is -1 for each whose element does not exist."""
    rows = given.rows

    def find(name: str) -> np.ndarray:
        candidates, numbers = grid.elements.addressed(name)
        return pick(candidates, find_ids(numbers, given.ids))

    if kind == "dcline":  # an injection at either end
        side = np.char.lower(given.words)[given.side]
        sideless = rows[(side != "from") & (side != "to")]
        given.refuse(sideless, lambda row: "the side of a dcline must be from or to")
        hits = np.where(side == "from", find("dcline_from"), find("dcline_to"))
    else:
        hits = find(kind)
    found.element[rows] = hits
    found.bus_row[rows] = positions(grid.buses.index, pick(grid.elements.bus, hits))
    return found.bus_row[rows]


def _on_branches(grid: Grid, kind: str, given: _Given, found: Places) -> np.ndarray:
    """As `_on_elements`."""
    branches = grid.branches
    candidates, numbers = branches.addressed(kind)
    all_hits = find_ids(numbers, given.ids)
    exists = all_hits >= 0
    if not exists.any():
        return all_hits
    rows, hits, code = given.rows[exists], all_hits[exists], given.side[exists]
    ends = _ends(grid, kind, candidates, numbers)
    end = _by_word(ends, hits, code, given.words)
    if (end < 0).any():
        end = np.where(end < 0, _by_bus(ends, hits, code, given.words), end)

    def wrong_side(row: int) -> str:
        at = np.searchsorted(rows, row)
        own = ends.take((ends.owner == hits[at]) & (ends.side != ""))
        pairs = zip(own.side, own.bus_label, strict=True)
        choices = " or ".join(f"{word} (bus {bus})" for word, bus in pairs)
        side = str(given.words[code[at]]) or "blank"
        return f"the side of {kind} {given.ids[exists][at]} must be {choices}, not {side!r}"

    given.refuse(rows[end < 0], wrong_side)
    found.branch[rows] = candidates[end // 2]
    found.bus[rows] = ends.bus[end]
    found.node[rows] = branches.node[candidates].ravel()[end]
    return all_hits


def _ends(grid: Grid, kind: str, rows: np.ndarray, ids: np.ndarray) -> _Ends:
    """Of these rows of the grid's branches, which go by `kind` and these identifiers."""
    branches = grid.branches
    side = branches.side[rows]
    if kind == "trafo" and branches.kind[rows[0]] != kind:  # MATPOWER's have a from and a to
        kv = pick(grid.nodes.base_kv, branches.node[rows], 0.0)
        side = np.where((kv[:, 1] > kv[:, 0])[:, None], ["lv", "hv"], ["hv", "lv"])
    owner = np.repeat(positions(ids, ids), 2)
    return _Ends(owner, side.ravel(), branches.bus[rows].ravel(), branches.bus_label[rows].ravel())


def _by_word(ends: _Ends, owner: np.ndarray, code: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The end of each `owner` whose side is called `words[code]`, or -1."""
    word_of_end = np.select([ends.side == word for word in SIDES], range(len(SIDES)), -1)
    word = positions(np.array(SIDES), np.char.lower(words))[code]
    keys = np.where(word_of_end >= 0, ends.owner * len(SIDES) + word_of_end, -1)
    return np.where(word >= 0, positions(keys, owner * len(SIDES) + word), -1)


def _by_bus(ends: _Ends, owner: np.ndarray, code: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Likewise the end whose bus is called so."""
    known, bus_of_end = np.unique(ends.bus_label, return_inverse=True)
    if known.dtype.kind == "U":
        labels, is_bus = words, words != ""
    else:
        labels = np.array([_bus_number(text) for text in words.tolist()])
        is_bus = labels >= 0
    bus = np.where(is_bus, positions(known, labels), -1)[code]
    keys = np.where(ends.bus >= 0, ends.owner * len(known) + bus_of_end, -1)
    return np.where(bus >= 0, positions(keys, owner * len(known) + bus), -1)


def _bus_number(text: str) -> int:
    digits = text.removesuffix(".0").removesuffix(",0")
    return int(digits) if digits.isdecimal() and len(digits) < 18 else -1
