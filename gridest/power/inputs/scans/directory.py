"""The labels by which a table of scans names meters and controls."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from gridest.core.charset import folded
from gridest.core.errors import InputError
from gridest.power.inputs.controls import Target, find_target
from gridest.power.inputs.locate import SIDES
from gridest.power.inputs.scans.scan import Scan
from gridest.power.inputs.tables.sheet import heading
from gridest.power.model.controls import Devices, missing_switch_hint, parse_control
from gridest.power.model.grid import Grid
from gridest.power.model.meters import Rows

TIME = ("time", "timestamp", "datetime")
NAME = ("name", "meter")
IDENTITY = ("measurement_type", "element_type", "element", "side")
REMARKS = ("remark", "remarks", "comment", "comments", "note", "notes")


def scan_columns(rows: Rows) -> list[str]:
    """A heading for each meter: its name, or its key if it has none of its own."""
    names = rows.name.tolist()
    uses = Counter(names)
    reserved = {"", "value", *TIME, *NAME, *IDENTITY}
    return [
        name if uses[name] == 1 and heading(name) not in reserved else key
        for name, key in zip(names, _keys(rows), strict=True)
    ]


def place_key(measurement_type: str, element_type: str, element: object, side: str) -> str:
    """A text identifier keeps its letter case, as an element and as a side."""
    key = f"{measurement_type.lower()}.{element_type.lower()}.{element}"
    if not side:
        return key
    return f"{key}.{side.lower() if side.lower() in SIDES else side}"


def _keys(rows: Rows) -> list[str]:
    """Such as `v.bus.3` and `p.line.12.from`; a second meter in the same place ends in `#2`."""
    columns = rows.measurement_type, rows.element_type, rows.element_label, rows.side
    places = list(map(place_key, *(column.tolist() for column in columns)))
    if not _has_text_ids(rows):
        places = list(map(str.lower, places))
    taken = set(places)
    seen: Counter[str] = Counter()
    keys = []
    for place in places:
        seen[place] += 1
        if seen[place] == 1:
            keys.append(place)
            continue
        while f"{place}#{seen[place]}" in taken:  # an identifier that itself ends in #2
            seen[place] += 1
        keys.append(f"{place}#{seen[place]}")
    return keys


def _has_text_ids(rows: Rows) -> bool:
    return rows.element_label.dtype.kind == "U"


class Directory:
    """What the labels in a table of scans stand for."""

    def __init__(self, rows: Rows, grids: Sequence[Grid], ignore_unknown: bool) -> None:
        self.size, self.has_text_ids = len(rows), _has_text_ids(rows)
        self._rows, self._grids, self._ignore_unknown = rows, grids, ignore_unknown
        names = rows.name.tolist()
        self._names, self._uses = dict(zip(names, range(len(names)), strict=True)), Counter(names)
        self._names.pop("", None)
        self._devices = [Devices(grid) for grid in grids]

    def new_scan(self, time: str) -> Scan:
        return Scan(time, np.full(self.size, np.nan), [{} for _ in self._grids])

    @cached_property
    def keys(self) -> dict[str, int]:
        return {key: row for row, key in enumerate(_keys(self._rows))}

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        by_name: dict[str, list[int]] = {}
        for name, row in self._names.items():
            by_name.setdefault(folded(name), []).extend([row] * self._uses[name])
        return by_name

    def has_name(self, name: str) -> bool:
        return folded(name) in self._folded

    def as_key(self, label: str) -> str:
        """A label as `keys` would spell it. Letter case counts only in text identifiers."""
        if not self.has_text_ids:
            return label.lower()
        *types, place = label.split(".", 2)
        return ".".join([*map(str.lower, types), place])

    def find(self, label: str, place: str) -> int | Target | None:
        """A row, a control, or None for a label that is to be skipped."""
        key = self.as_key(label)
        if label not in self._names and key in self.keys:
            return self.keys[key]
        # Where others' meters are skipped, one that differs only in case may be theirs.
        named = [self._names[label]] * self._uses[label] if label in self._names else None
        if not named and not self._ignore_unknown:
            named = self._folded.get(folded(label))
        if named and len(named) > 1:
            raise InputError(f"{place}: {len(named)} meters are named {label!r}")
        if named:
            return named[0]
        control = parse_control(label)
        if control and (target := find_target(control, self._devices, place)):
            return target
        if self._ignore_unknown or label.lower() in REMARKS:
            return None
        if control:
            grid = self._grids[0]
            hint = missing_switch_hint(grid, control.kind)
            raise InputError(f"{place}: {grid.name} has no {control.called[:80]}{hint}")
        example = next(iter(self._names or self.keys), "v.bus.3")
        raise InputError(f"{place}: no meter is called {label[:80]!r} (names are like {example!r})")
