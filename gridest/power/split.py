"""Separate operators: write one file for each area, and have each rank open only its own."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.core.transport import Transport
from gridest.power.parts import Part
from gridest.power.storage import Stored, count_areas, read_part, write_parts


def split(
    net: Any,
    out: str | os.PathLike[str],
    measurements: Any = None,
    *,
    areas: Any = None,
    links: Any = None,
    model: str = "ac",
    plan: str | None = None,
    noise: float | None = None,
    zero_injections: Any = "auxiliary",
    seed: int = 0,
) -> list[Path]:
    """Write one file for each area into the folder `out`. The options are `Estimator`'s."""
    from gridest.power.setup import divide, read_study

    study = read_study(net, measurements, model, seed, zero_injections, plan=plan, noise=noise)
    parts = divide(study, areas, links, centralized=False)
    return write_parts(parts, study.truth is not None, Path(out))


def open_split(folder: Path, transport: Transport) -> tuple[list[Stored], list[int]]:
    """This rank's files, and each area's rank: areas go to ranks in blocks, in order."""
    placement: list[int] = []

    def read() -> list[Stored]:
        count = count_areas(folder)
        check_ranks(transport.size, count)
        placement.extend(area * transport.size // count for area in range(count))
        return [read_part(folder, a, count) for a in range(count) if placement[a] == transport.rank]

    own = transport.together(read)
    stamps = sum(transport.allgather([(file.split, file.path) for file in own]), [])  # noqa: RUF017
    splits = [stamp for stamp, _ in stamps]
    usual = max(splits, key=splits.count)
    for stamp, path in stamps:
        if stamp != usual:
            raise InputError(f"{path} is from another split than {stamps[splits.index(usual)][1]}")
    return own, placement


def check_ranks(ranks: int, areas: int) -> None:
    if ranks > areas:
        raise InputError(f"{ranks} ranks are more than the {areas} areas: start at most {areas}")


def is_per_area(source: Any) -> bool:
    """A path with `{area}` in it stands for one file for each area."""
    return isinstance(source, str | os.PathLike) and "{area}" in str(source)


def for_area(source: Any, part: Part) -> Any:
    return Path(str(source).replace("{area}", part.name)) if is_per_area(source) else source


def refresh(parts: list[Part], source: Any, transport: Transport) -> tuple[list[Part], list[str]]:
    """Give fresh values to the areas whose meters `source` lists. Return their names too.

    The table then stands for that area's whole scan: a meter that it omits has dropped out.
    """
    from gridest.power.inputs.table import read_measurements

    def match() -> tuple[list[Part], list[str], dict[str, set[Any]]]:
        fresh, names = [], []
        strays: dict[str, set[Any]] = {}
        for part in parts:
            own = for_area(source, part)
            if is_per_area(source) and not own.exists():
                fresh.append(part)
                continue
            table, rows = read_measurements(own), part.meters.rows
            found = _identities(table).get_indexer(_identities(vars(rows)))
            unmatched = set(table.index.delete(found[found >= 0]))
            strays[table.attrs["source"]] = strays.get(table.attrs["source"], unmatched) & unmatched
            if (found >= 0).any():
                value = np.where(found >= 0, table["value"].to_numpy()[found], np.nan)
                std_dev = np.where(
                    np.isnan(value), rows.std_dev, table["std_dev"].to_numpy()[found]
                )
                for row in table.index[found[~(std_dev > 0) & ~np.isnan(value)]][:1]:
                    raise InputError(
                        f"{table.attrs['source']}, row {row}: std_dev must be positive"
                    )
                meters = replace(part.meters, rows=replace(rows, value=value, std_dev=std_dev))
                part = replace(part, meters=meters)
                names.append(part.name)
            fresh.append(part)
        return fresh, names, strays

    fresh, own_names, strays = transport.together(match)
    names = []
    for their_names, their_strays in transport.allgather((own_names, strays)):
        names += their_names
        for file, rows in their_strays.items():
            strays[file] = strays.get(file, rows) & rows
    for file, rows in strays.items():
        if rows:
            raise InputError(f"{file}, row {min(rows)}: no area that read it has this meter")
    if not names:
        raise InputError(f"{source} matches no file")
    return fresh, names


def _identities(table: Any) -> Any:
    """What tells one meter from another, duplicates going by their order."""
    import pandas as pd

    from gridest.power.inputs.text import texts

    words = ("measurement_type", "element_type", "side")
    keys = pd.DataFrame({w: np.char.lower(texts(pd.Series(table[w]), w)) for w in words})
    keys["element"] = np.asarray(table["element"])
    keys["repeat"] = keys.groupby(list(keys)).cumcount()
    return pd.MultiIndex.from_frame(keys)
