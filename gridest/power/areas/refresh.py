"""Fresh values for the meters of area files, from one table for all areas or one for each."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.core.transport import Transport
from gridest.power.model.parts import Part

_Strays = dict[str, set[int | str]]  # by file: the rows that are none of some areas' meters
_Report = tuple[list[int], _Strays]  # with a rank's areas that have no values


def is_per_area(source: Any) -> bool:
    """A path with `{area}` in it stands for one file for each area."""
    return isinstance(source, str | os.PathLike) and "{area}" in str(source)


def for_area(source: Any, part: Part) -> Any:
    return Path(str(source).replace("{area}", part.name)) if is_per_area(source) else source


def has_no_values(values: np.ndarray) -> bool:
    """Whether an area has meters, and not one value for them."""
    return len(values) > 0 and bool(np.isnan(values).all())


def refresh(parts: list[Part], source: Any, transport: Transport) -> tuple[list[Part], list[int]]:
    """Give the areas the values in `source`. Also return the areas, of any rank, that have none.

    The table stands for an area's whole scan: a meter that it omits has dropped out, and no
    stored value is kept.
    """
    fresh, strays = transport.together(lambda: _match_all(parts, source))
    own_without = [part.area for part in fresh if has_no_values(part.meters.rows.value)]
    without_values = []

    def check(report: _Report, sender: int) -> None:
        if not set(report[0]) <= set(range(len(parts[0].layout.names))):
            raise ValueError("it names an area that the case lacks")

    told = transport.allgather((own_without, strays), _Report, check)
    for their_without, their_strays in told:
        without_values += their_without
        for file, rows in their_strays.items():
            strays[file] = strays.get(file, rows) & rows
    if not strays:
        raise InputError(f"{source} matches no file")
    for file, rows in strays.items():
        if rows:
            raise InputError(
                f"{file}, row {min(rows, key=_numbers_first)}: no area that read it has this meter"
            )
    return fresh, without_values


def _match_all(parts: list[Part], source: Any) -> tuple[list[Part], _Strays]:
    """A table that the areas share is read once. They all have text identifiers, or none has."""
    fresh, strays = [], {}
    for readers in [[part] for part in parts] if is_per_area(source) else [parts]:
        own, first = for_area(source, readers[0]), readers[0].meters.rows
        if is_per_area(source) and not os.path.exists(own):
            fresh.append(_with_values(readers[0], np.full(len(first), np.nan), first.std_dev))
            continue
        table = _Table(own, readers[0].grid.has_text_ids)
        fresh += [table.match(part) for part in readers]
        strays[table.file] = table.unmatched()
    return fresh, strays


class _Table:
    """A meter table, which remembers the rows that some area has taken."""

    def __init__(self, source: Any, has_text_ids: bool) -> None:
        from gridest.power.inputs.tables.measurements import read_measurements  # needs pandas

        table = read_measurements(source, text_ids=has_text_ids)
        self.file: str = table.attrs["source"]
        self._labels, self._identities = table.index, _identities(table)
        # A meter that is not found has the place -1, where a blank is added.
        self._value = np.append(table["value"].to_numpy(), np.nan)
        self._std_dev = np.append(table["std_dev"].to_numpy(), np.nan)
        self._is_taken = np.zeros(len(table), bool)

    def match(self, part: Part) -> Part:
        rows = part.meters.rows
        stored = _identities(vars(rows) | {"element": rows.element_label})
        found = self._identities.get_indexer(stored)
        self._is_taken[found[found >= 0]] = True
        value, std_dev = self._value[found], self._std_dev[found]
        if len(unusable := found[~(std_dev > 0) & ~np.isnan(value)]):
            row = self._labels[unusable[0]]
            raise InputError(f"{self.file}, row {row}: std_dev must be positive")
        return _with_values(part, value, np.where(np.isnan(value), rows.std_dev, std_dev))

    def unmatched(self) -> set[int | str]:
        return set(map(_row_label, self._labels[~self._is_taken]))


def _row_label(label: object) -> int | str:
    """A DataFrame's index may hold any object, but a message may not."""
    return int(label) if isinstance(label, int | np.integer) else str(label)


def _numbers_first(label: int | str) -> tuple[bool, int | str]:
    return isinstance(label, str), label


def _with_values(part: Part, value: np.ndarray, std_dev: np.ndarray) -> Part:
    rows = replace(part.meters.rows, value=value, std_dev=std_dev)
    return replace(part, meters=replace(part.meters, rows=rows))


def _identities(table: Any) -> Any:
    """What tells one meter from another, duplicates going by their order."""
    import pandas as pd

    from gridest.power.inputs.text import distinct

    keys = pd.DataFrame({"element": np.asarray(table["element"])})
    for column in ("measurement_type", "element_type", "side"):
        codes, words = distinct(pd.Series(table[column]), column)
        keys[column] = np.char.lower(words).astype(object)[codes]
    keys["repeat"] = keys.groupby(list(keys)).cumcount()
    return pd.MultiIndex.from_frame(keys)
