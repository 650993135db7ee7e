"""Bring a model to the state that was estimated: the scan's settings, then the errors found."""

import math
from collections.abc import Sequence

import numpy as np

from gridest.power.export.editor import Change, Editor
from gridest.power.export.point import Table
from gridest.power.findings import Finding, Kind
from gridest.power.model.controls import COLUMNS, STATUS, Control, Controls, Devices
from gridest.power.model.grid import Branches

_FACTORS = {
    Kind.TAP: "ratio",
    Kind.RESISTANCE: "resistance",
    Kind.REACTANCE: "reactance",
    Kind.CHARGING: "charging",
}


def correct(
    editor: Editor, controls: Controls, findings: Sequence[Finding], branches: Table
) -> np.ndarray:
    """Also take out the untrusted branches. Returns the rows of those that the findings changed."""
    devices = Devices(editor.grid)
    for control, value in controls.items():
        if not _is_as_in_model(devices, control, value):
            editor.set(*control, value)
    changed = []
    for finding in findings:
        if not finding.applied:
            continue
        rows = _rows(editor.grid.branches, finding.element_type, finding.element)
        if finding.kind is Kind.SHUNT:
            editor.change_shunt(finding)
        elif finding.kind is Kind.STATUS:
            _switch(editor, finding, rows, branches["in_service"][rows])
            changed += rows.tolist()
        elif finding.kind in _FACTORS or finding.kind is Kind.PHASE_SHIFT:
            editor.change_branch(_winding(editor.grid.branches, rows, finding), _change(finding))
            changed += rows.tolist()
    is_out = branches["in_service"] & ~branches["trusted"]
    is_out &= editor.grid.branches.half == 0  # a coupler stays closed, whatever flows in it
    names = zip(
        branches["element_type"][is_out].tolist(), branches["element"][is_out].tolist(), strict=True
    )
    for kind, element in dict.fromkeys(names):
        editor.set(kind, element, STATUS, 0)
    return np.array(changed, int)


def _is_as_in_model(devices: Devices, control: Control, value: float) -> bool:
    """A scan may state thousands that have not moved, and each is slow to set.

    The grid already has the scan's switches, so it cannot tell those of the model.
    """
    device, grid = devices.find(control), devices.grid
    if device is None or not device.rows or control.kind == "switch":
        return False
    column = getattr(getattr(grid, device.table), COLUMNS[device.table])
    return bool((column[device.rows] == value).all())


def _switch(editor: Editor, finding: Finding, rows: np.ndarray, in_service: np.ndarray) -> None:
    """`rows` are none for a coupler, and three for a three-winding transformer."""
    is_closed = bool(finding.estimated or in_service.any())
    editor.set(finding.element_type, finding.element, STATUS, is_closed)
    branches = editor.grid.branches
    if finding.estimated and len(rows):
        row = _winding(branches, rows, finding)
        if branches.in_service[row]:  # so it was one end that the model had open
            editor.close_end(row)
    if is_closed and len(rows) > 1:
        for row in rows[~in_service].tolist():
            editor.open_winding(row)


def _rows(branches: Branches, kind: str, element: int | str) -> np.ndarray:
    if kind not in branches.kind:
        return np.empty(0, int)
    return np.flatnonzero((branches.kind == kind) & branches.is_called(element))


def _winding(branches: Branches, rows: np.ndarray, finding: Finding) -> int:
    """A finding is shown at the bus of the winding that it is about."""
    return int(rows[(branches.bus_label[rows].astype(str) == str(finding.bus)).any(1).argmax()])


def _change(finding: Finding) -> Change:
    change = Change(position=finding.estimated_position)
    if finding.kind is Kind.PHASE_SHIFT:
        return change._replace(shift=math.radians(finding.estimated - finding.given))
    factor = finding.estimated / finding.given if finding.given else 1.0
    return change._replace(**{_FACTORS[finding.kind]: factor})
