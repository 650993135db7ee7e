"""A scan may state every switch and tap of the grid. An area needs only its own that moved."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from gridest.power.model.controls import Control, Controls
from gridest.power.model.grid import Grid
from gridest.power.model.parts import Part

_Name = tuple[str, int | str]  # an element's kind and identifier, as in a `Control`


class ControlChanges:
    """Follows the scans of a whole case, for the `parts` of one rank."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._stated: dict[Control, float] = {}

    def among(self, controls: Controls) -> Controls:
        """Those that no earlier scan has stated, or that had another value when one last did."""
        stated = self._stated
        changed = {key: value for key, value in controls.items() if stated.get(key) != value}
        stated.update(changed)
        return changed

    def by_area(self, controls: Controls) -> dict[int, Controls]:
        """Each goes to the areas that hold its element, which for a tie are several."""
        own: dict[int, dict[Control, float]] = {part.area: {} for part in self._parts}
        for control, value in controls.items():
            for area in self._holders.get((control.kind, control.element), ()):
                own[area][control] = value
        return dict(own)

    @cached_property
    def _holders(self) -> dict[_Name, list[int]]:
        holders: dict[_Name, list[int]] = {}
        for part in self._parts:
            for name in set(_names(part.grid)):
                holders.setdefault(name, []).append(part.area)
        return holders


def _names(grid: Grid) -> Iterator[_Name]:
    for table in (grid.branches, grid.elements):
        for kind, identifier in zip(table.kind.tolist(), table.ids.tolist(), strict=True):
            yield "dcline" if kind.startswith("dcline_") else kind, identifier
    for identifier in grid.couplers.ids.tolist():
        yield "switch", identifier
