"""Which feeds a rank reads its areas' scans from."""

import os
import socket
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gridest.power.inputs.tables.wide_kernel  # noqa: F401  # compiled before any time-out runs
from gridest.core.errors import InputError
from gridest.core.transport import Transport
from gridest.power.areas.refresh import for_area, has_no_values, is_per_area
from gridest.power.inputs.scans import NoScans, read_scans
from gridest.power.model.checks import check_grid, check_rows
from gridest.power.model.grid import Grid
from gridest.power.model.meters import Rows
from gridest.power.model.parts import Layout, Part
from gridest.power.streams.changes import ControlChanges
from gridest.power.streams.feed import Delivery, Feed
from gridest.power.streams.holding import ScanHolder
from gridest.power.streams.ties import Ties

if TYPE_CHECKING:
    from gridest.power.areas.study import Study


def share_case(study: "Study | None", layout: Layout, transport: Transport) -> tuple[Rows, Grid]:
    """The whole table's rows and the whole grid, from the leading rank, which has the `study`."""

    def check(case: tuple[Rows, Grid], leader: int) -> None:
        rows, grid = case
        check_rows(rows)
        check_grid(grid)
        if len(rows) != layout.rows:
            raise ValueError(f"expected {layout.rows} meters, not {len(rows)}")

    case: Any = None if study is None else (study.meters.rows, study.grid)
    return transport.broadcast(case, tuple[Rows, Grid], check)


def whole_case_feeds(
    source: Any,
    parts: Sequence[Part],
    rows: Rows,
    grid: Grid,
    transport: Transport,
    hold: float | None,
) -> list[Feed]:
    """Every rank reads the whole table, and keeps its own areas' values."""
    _refuse_shared_pipes([source], transport)
    is_undivided = bool(parts) and len(parts[0].layout.names) == 1

    def by_area(by_row: np.ndarray) -> dict[int, np.ndarray]:
        if is_undivided:
            return {0: by_row}
        return {part.area: by_row[part.meters.rows.number] for part in parts}

    def read() -> Iterator[Delivery]:
        holder = ScanHolder(rows, hold, whole_grid=True)
        changes = ControlChanges(parts)
        for scan in read_scans(source, rows, grid):
            changed = changes.among(scan.controls[0])
            held = holder.fill(scan.time, scan.values, changed)
            values = by_area(held.values)
            widening = {} if held.widening is None else by_area(held.widening)
            controls = changes.by_area(changed)
            yield Delivery(
                scan.time, values, controls, scan.notes, scan.complaints, (), widening, held.span
            )

    return [Feed(read, _pipe(source) is not None)]


def split_case_feeds(
    source: Any, parts: Sequence[Part], transport: Transport, hold: float | None
) -> list[Feed]:
    """A feed for each area, or one for all of this rank's areas if they share a table."""
    if not is_per_area(source):
        _refuse_shared_pipes([source], transport)
        return [Feed(partial(_read_areas, source, parts, True, hold), _pipe(source) is not None)]
    paths = [for_area(source, part) for part in parts]
    if not any(transport.allgather(any(os.path.exists(path) for path in paths), bool)):
        raise InputError(f"{source} matches no file")
    _refuse_shared_pipes(paths, transport)
    return [
        Feed(partial(_read_own_file, path, part, hold), _pipe(path) is not None)
        for path, part in zip(paths, parts, strict=True)
    ]


def _read_own_file(path: Path, part: Part, hold: float | None) -> Iterator[Delivery]:
    if not os.path.exists(path):
        raise NoScans(f"{path} is missing")
    return _read_areas(path, [part], False, hold)


def _read_areas(
    source: Any, parts: Sequence[Part], shared: bool, hold: float | None
) -> Iterator[Delivery]:
    """One pass serves all the areas, since a pipe can be read only once."""
    tables = [part.meters.rows for part in parts]
    rows = Rows.joined(tables)
    starts = np.cumsum([0, *map(len, tables)]).tolist()
    grids = [part.grid for part in parts]
    ties = [Ties(part) for part in parts]
    holders = [ScanHolder(part.meters.rows, hold, len(part.layout.names) == 1) for part in parts]
    for scan in read_scans(source, rows, *grids, ignore_unknown=shared):
        values, widening, inner, of_ties, spans = {}, {}, {}, [], []
        for at, part in enumerate(parts):
            own = scan.values[starts[at] : starts[at + 1]]
            held = holders[at].fill(scan.time, own, scan.controls[at])
            if not has_no_values(held.values):
                values[part.area], widening[part.area] = held.values, held.widening
            spans += [held.span] if held.span else []
            inner[part.area], stated = ties[at].separate(scan.controls[at])
            of_ties += stated
        yield Delivery(
            scan.time,
            values,
            inner,
            scan.notes,
            scan.complaints,
            of_ties,
            widening,
            min(spans, default=None),
        )


def _pipe(source: Any) -> os.stat_result | None:
    """The status of a pipe, terminal or socket, and None for anything else."""
    if isinstance(source, str | os.PathLike):
        with suppress(OSError):  # the reader says what is wrong with the path
            status = os.stat(source)
            if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
                return status
    return None


def _refuse_shared_pipes(sources: Sequence[Any], transport: Transport) -> None:
    """Two readers of a pipe would each get some of its lines, and wait for the rest."""
    own = []
    for source in sources:
        if status := _pipe(source):
            identity = f"{socket.gethostname()} {status.st_dev} {status.st_ino}"
            # A launcher gives its standard input to the first rank alone.
            is_cut_off = transport.rank > 0 and _is_standard_input(status)
            own.append((str(source), identity, is_cut_off))
    seen = set()
    for pipes in transport.allgather(own, list[tuple[str, str, bool]]):
        for name, identity, is_cut_off in pipes:
            if is_cut_off or identity in seen:
                raise InputError(
                    f"the scans {name} are a pipe, which only one reader can have: use a file, "
                    "one process, or a split case with a pipe for each {area}"
                )
            seen.add(identity)


def _is_standard_input(status: os.stat_result) -> bool:
    try:
        return os.path.samestat(status, os.fstat(0))
    except OSError:  # it is closed
        return False
