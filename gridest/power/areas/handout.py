"""How each rank comes by its areas: from the rank that reads the case, or from its own files."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gridest.core.errors import InputError, listed
from gridest.core.transport import Transport
from gridest.power.areas.folder import check_ranks, open_folder
from gridest.power.areas.refresh import refresh
from gridest.power.model.checks import check_layout, check_part
from gridest.power.model.parts import Layout, Part
from gridest.power.settings import Settings

if TYPE_CHECKING:
    from gridest.power.areas.study import Study


_NO_LAYOUT = Layout([], 0, [], [], np.empty((0, 2), int))


class Holding(NamedTuple):
    """What one rank has."""

    parts: list[Part]
    layout: Layout
    placement: list[int]  # each area's rank
    case: str
    simulated: bool
    notes: tuple[str, ...] = ()
    study: "Study | None" = None  # on the rank that read the whole case,
    rows: tuple[np.ndarray, ...] = ()  # with each area's rows of the measurement table
    without_values: tuple[int, ...] = ()  # areas that were asked for fresh values and have none


class _Share(NamedTuple):
    """What the rank that read the case sends to another."""

    bare_parts: list[Part]  # with `_NO_LAYOUT`, so that the layout travels only once
    layout: Layout
    placement: list[int]
    case: str
    simulated: bool

    def parts(self) -> list[Part]:
        return [replace(part, layout=self.layout) for part in self.bare_parts]


def hand_out(
    net: Any,
    measurements: Any,
    settings: Settings,
    transport: Transport,
    areas: Any,
    links: Any,
    **reading: Any,
) -> Holding:
    """The leading rank reads and cuts the case. No other imports pandapower or pandas."""
    ranks, centralized = transport.size, settings.is_centralized

    def read() -> Holding:
        from gridest.power.areas.study import divide, read_study

        study = read_study(net, measurements, settings.model, settings.seed, **reading)
        count = ranks if areas is None and ranks > 1 and not centralized else areas
        parts = divide(study, count, links, centralized)
        check_ranks(1 if centralized else ranks, len(parts))
        layout, rows = parts[0].layout, tuple(part.meters.rows.number for part in parts)
        about = study.grid.name, study.truth is not None
        return Holding(parts, layout, _balance(layout, ranks), *about, (), study, rows)

    whole = transport.together(lambda: read() if transport.leads else None)
    if whole is None:
        share: _Share = transport.scatter([], _Share, partial(_check_share, transport))
        return Holding(share.parts(), share.layout, share.placement, share.case, share.simulated)
    transport.scatter([_share(whole, rank) for rank in range(ranks)], _Share)
    return whole._replace(parts=_parts_of(whole, transport.rank))


def _parts_of(whole: Holding, rank: int) -> list[Part]:
    return [part for part in whole.parts if whole.placement[part.area] == rank]


def _share(whole: Holding, rank: int) -> _Share:
    parts = [replace(part, layout=_NO_LAYOUT) for part in _parts_of(whole, rank)]
    return _Share(parts, whole.layout, whole.placement, whole.case, whole.simulated)


def _check_share(transport: Transport, share: _Share, leader: int) -> None:
    """The kernels trust a part's indices, and the ranks wait for each other by the placement."""
    check_layout(share.layout)
    placement = share.placement
    if len(placement) != len(share.layout.names) or not set(placement) <= set(transport.members):
        raise ValueError("the placement does not give each area a rank")
    own_areas = [area for area, rank in enumerate(placement) if rank == transport.rank]
    if [part.area for part in share.bare_parts] != own_areas:
        raise ValueError("the parts are not those of this rank's areas")
    for part in share.parts():
        check_part(part)


def _balance(layout: Layout, ranks: int) -> list[int]:
    """Each area's rank: its own number if ranks suffice, else the least loaded, largest first."""
    placement, load = list(range(len(layout.sizes))), [0] * ranks
    if len(placement) > ranks:
        for area in sorted(placement, key=lambda area: -layout.sizes[area]):
            placement[area] = load.index(min(load))
            load[placement[area]] += layout.sizes[area]
    return placement


def open_own(
    folder: Path, measurements: Any, settings: Settings, transport: Transport, **fixed: Any
) -> Holding:
    """Each rank opens its own area files, whose `fixed` options cannot change."""
    for option, value in fixed.items():
        if value is not None and not (isinstance(value, str) and value == "auxiliary"):
            raise InputError(f"{option} was fixed when the files in {folder} were written")
    if settings.is_centralized:
        raise InputError("separate areas have no central solver: sweep gives its estimate")
    parts, placement, simulated, notes = open_folder(folder, transport)
    layout = parts[0].layout
    held = Holding(parts, layout, placement, parts[0].grid.name, simulated, notes)
    if measurements is None:
        return held
    parts, without_values = refresh(parts, measurements, transport)
    held = held._replace(parts=parts, simulated=False, without_values=tuple(without_values))
    if not without_values:
        return held
    names = [layout.names[area] for area in without_values]
    return held._replace(
        notes=(*notes, f"the measurements have no values for area {listed(names)}")
    )
