"""The statuses, tap positions and shunt steps that a table of scans states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.power.inputs.tables.numerals import BLANKS
from gridest.power.inputs.text import cell_text
from gridest.power.model.controls import STATUS, Control, Device, Devices

STATES = dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "on", "closed"], 1.0)
STATES |= dict.fromkeys(["0", "0.0", "0,0", "false", "no", "off", "open"], 0.0)

ReadNumbers = Callable[[Any], tuple[np.ndarray, dict[int, str]]]  # as `Sheet.read_numbers`
# A grid's number, its control, the value or None if none is stated, and what is wrong with it.
Reading = tuple[int, Control, float | None, str]


@dataclass(frozen=True)
class Target:
    """What a label sets."""

    control: Control
    devices: list[tuple[int, Device]] = field(compare=False)  # in each grid that has it
    last: dict[Any, list[Reading]] = field(default_factory=dict, compare=False)  # by its cell


def find_target(control: Control, grids: Sequence[Devices], place: str) -> Target | None:
    """None if no grid has the element. One that lacks the attribute is an error."""
    found = [
        (number, device) for number, grid in enumerate(grids) if (device := grid.find(control))
    ]
    if found:
        return Target(found[0][1].control, found)
    if any(grid.has_element(control.kind, control.element) for grid in grids):
        raise InputError(f"{place}: {control.called} has no {control.attribute} that can be set")
    return None


def read_controls(
    target: Target, cell: Any, read_numbers: ReadNumbers, place: Callable[[], str]
) -> list[Reading]:
    """What a cell sets in each grid. Most cells repeat the scan before."""
    if cell not in target.last:
        target.last.clear()
        target.last[cell] = [
            (number, device.control, *_read(device, cell, read_numbers, place))
            for number, device in target.devices
        ]
    return target.last[cell]


def _read(
    device: Device, cell: Any, read_numbers: ReadNumbers, place: Callable[[], str]
) -> tuple[float | None, str]:
    word = cell_text(cell).lower()
    if word in BLANKS:
        return None, ""
    if device.control.attribute != STATUS:
        values, faults = read_numbers([cell])
        return values.item(), faults.get(0) or device.fault(values.item())
    state = STATES[word] if word in STATES else read_numbers([cell])[0].item()  # such as 1.000
    if state not in (0, 1):
        return None, f"a status is 1 or 0, true or false, not {word[:40]!r}"
    if state and not device.can_close:
        raise InputError(
            f"{place()}: {device.control.called} cannot be switched in, as one of its ends "
            "is not energized in the grid: start from a grid that has it in service"
        )
    return (state if device.rows else None), ""
