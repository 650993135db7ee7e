"""What the server says in JSON: `/state` for programs, and the rest for the page."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

import msgspec
import numpy as np

from gridest.live.snapshot import Result, Status
from gridest.live.web.diagram import Diagram
from gridest.power.model.grid import Grid
from gridest.power.results.tables import Table
from gridest.report.text import printable

_TREND = ("time", "trusted", "delay", "lowest", "highest", "loading")
_TREND_SAMPLES = 600  # one a second
_BUS_DECIMALS = {"vm_pu": 4, "va_degree": 2, "vm_std_pu": 6, "p_mw": 1, "q_mvar": 1}
_BRANCH_DECIMALS = {"loading_percent": 1, "p_from_mw": 1, "q_from_mvar": 1}

_encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode  # NaN becomes null


def is_trusted(status: Status) -> bool:
    return status.latest is not None and not status.is_stale and bool(status.latest.trusted)


def extremes(result: Result) -> tuple[float, float, float]:
    """The lowest and the highest voltage, and the highest loading. NaN if there is none."""
    voltages, loadings = result.bus()["vm_pu"], result.branches()["loading_percent"]
    return (
        float(np.fmin.reduce(voltages, initial=np.nan)),
        float(np.fmax.reduce(voltages, initial=np.nan)),
        float(np.fmax.reduce(loadings, initial=np.nan)),
    )


class Documents:
    """For the server's thread alone."""

    def __init__(self, grid: Grid, status: Callable[[], Status]) -> None:
        self._grid, self._status = grid, status
        self._samples: deque[tuple[Any, ...]] = deque(maxlen=_TREND_SAMPLES)
        self._diagram: Diagram | None = None

    def state(self) -> bytes:
        status = self._status()
        state: dict[str, Any] = _summary(status) | {"buses": [], "branches": []}
        if (result := status.latest) is not None:
            bus, branches = result.bus(), dict(result.branches())
            for end in ("from_bus", "to_bus"):
                is_far = ~np.isin(branches[end], bus["bus"])
                branches[end] = branches[end].astype(object)
                branches[end][is_far] = None
            state["buses"] = _rows(bus | {"trusted": bus["trusted"] & (not status.is_stale)})
            branches["trusted"] = branches["trusted"] & (not status.is_stale)
            state["branches"] = _rows(branches)
        return _encode(state)

    def view(self) -> bytes:
        """As `state`, but only what changes, by column and to the digits that the page shows."""
        status = self._status()
        view = _summary(status) | {"now": time.time()}
        if (result := status.latest) is not None:
            view["map"] = self._diagram_for(result).version
            view["buses"] = _columns(result.bus(), _BUS_DECIMALS, "trusted", "energized")
            view["branches"] = _columns(
                result.branches(), _BRANCH_DECIMALS, "trusted", "in_service"
            )
        return _encode(view)

    def map(self) -> bytes:
        result = self._status().latest
        return _encode(None if result is None else self._diagram_for(result).document)

    def trend(self) -> bytes:
        return _encode({name: [row[i] for row in self._samples] for i, name in enumerate(_TREND)})

    def sample(self) -> None:
        """Add this moment to the trend."""
        status = self._status()
        if status.latest is None or status.is_stale:
            self._samples.append((time.time(), None, None, None, None, None))
        else:
            figures = (is_trusted(status), status.delay, *extremes(status.latest))
            self._samples.append((time.time(), *figures))

    def _diagram_for(self, result: Result) -> Diagram:
        bus, branches = result.bus(), result.branches()
        if self._diagram is None or not self._diagram.fits(bus, branches):
            self._diagram = Diagram(self._grid, bus, branches)
        return self._diagram


def _summary(status: Status) -> dict[str, Any]:
    result = status.latest
    problems = [] if result is None else list(result.problems)
    if result is None:
        problems = ["no frame has been estimated yet"]
    elif status.is_stale:
        problems = ["no frame has been estimated lately", *problems]
    return {
        "version": 1,
        "area": printable(status.area),
        "time": None if result is None else result.time,
        "number": None if result is None else result.number,
        "trusted": is_trusted(status),
        "stale": status.is_stale,
        "problems": [printable(problem) for problem in problems],
        "notes": [] if result is None else [printable(note) for note in result.notes],
        "rate": status.rate,
        "delay": status.delay,
        "estimated": status.estimated,
        "skipped": status.skipped,
        "unrecorded": status.unrecorded,
        "strangers": status.strangers,
        "feeds": [_legible(asdict(feed)) for feed in status.feeds],
        "neighbours": [
            _legible(other._asdict() | {"dropped": dict(other.dropped)})
            for other in status.neighbours
        ],
        "findings": [] if result is None else _rows(result.findings()),
    }


def _legible(fields: dict[str, Any]) -> dict[str, Any]:
    """A remark may quote whatever bytes a peer has sent."""
    return fields | {key: printable(fields[key]) for key in ("name", "remark")}


def _rows(table: Table) -> list[msgspec.Struct]:
    names = tuple(name for name in table if name != "order")
    return list(map(_row_type(names), *(table[name].tolist() for name in names)))


@cache
def _row_type(names: tuple[str, ...]) -> type[msgspec.Struct]:
    """It is written as a dictionary would be, and is much quicker to make."""
    return msgspec.defstruct("Row", names, gc=False)


def _columns(table: Table, decimals: dict[str, int], *flags: str) -> Table:
    numbers = {name: table[name].round(places) for name, places in decimals.items()}
    return numbers | {name: table[name].astype(np.uint8) for name in flags}
