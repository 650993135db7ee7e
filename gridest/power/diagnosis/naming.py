"""From corrections to findings, in the user's names and units. Each area names what it holds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from gridest.core.errors import listed
from gridest.power.diagnosis.corrections import area_key, charging
from gridest.power.diagnosis.explanations import Explanation
from gridest.power.diagnosis.hypotheses import Cause, Correction, Freedom, Hypothesis
from gridest.power.diagnosis.mistakes import MISTAKES
from gridest.power.equations.scan import Scan
from gridest.power.findings import Finding, Kind
from gridest.power.model.meter_types import type_column
from gridest.power.team.team import Team

Sizes = list[tuple[float, float]]  # each parameter's value and deviation
_KINDS_OF_IMPEDANCE = {
    Freedom.RESISTANCE: (Kind.RESISTANCE,),
    Freedom.REACTANCE: (Kind.REACTANCE,),
    Freedom.IMPEDANCE: (Kind.RESISTANCE, Kind.REACTANCE),
    Freedom.CHARGING: (Kind.CHARGING,),
}


def name_findings(
    team: Team,
    scans: Sequence[Scan],
    corrections: Sequence[Correction],
    explanations: Mapping[Hypothesis, Explanation],
    scale: float,
) -> list[Finding]:
    """A row for each accepted error and each of its rivals, the same in all areas."""
    lists = []
    for scan in scans:
        namer, own = _Namer(scan, scale), []
        for group, best in enumerate(corrections):
            explanation = explanations.get(best.hypothesis)
            rivals = explanation.rivals if explanation else ()
            # A meter that every explanation blames is certainly bad.
            common = set(best.hypothesis.parameters)
            common.intersection_update(*(rival.hypothesis.parameters for rival in rivals))
            agreed = {each.place for each in common if each.freedom is Freedom.VALUE}
            for correction in (best, *rivals):
                for finding in namer.findings(correction):
                    is_certain = finding.certain and (not rivals or finding.meter in agreed)
                    own.append(
                        finding._replace(
                            certain=is_certain,
                            applied=correction is best,
                            group=group,
                            element_name=namer.name_of(finding),
                        )
                    )
        lists.append(own)

    distinct: dict[Any, Finding] = {}  # both ends name a tie, and rivals may share a meter
    for finding in sorted(team.relay.collect(lists, Finding), key=_order):
        name = finding.kind, finding.element_type, finding.element, finding.meter, finding.remark
        distinct.setdefault((finding.group, *name, finding.unit), finding)
    return list(distinct.values())


def _order(finding: Finding) -> tuple[Any, ...]:
    name = finding.kind, finding.element_type, str(finding.element), finding.remark
    return finding.group, not finding.applied, finding.meter, *name


def _finding(
    element_type: str, element: int | str, kind: Kind, *numbers: float, **more: Any
) -> Finding:
    given, estimated, std_dev = map(float, numbers)
    return Finding(kind, element_type, element, given, estimated, std_dev, **more)


class _Namer:
    def __init__(self, scan: Scan, scale: float) -> None:
        self._area, self._part, self._grid = scan.area, scan.area.part, scan.setup.grid
        self._scale = scale

    def name_of(self, finding: Finding) -> str:
        grid, kind = self._grid, finding.element_type
        names: list[str] = []
        if kind in ("bus", "switch"):
            own = grid.buses if kind == "bus" else grid.couplers
            names += own.name[own.is_called(finding.element)].tolist()
        for table in (grid.branches, grid.elements):
            names += table.name[(table.kind == kind) & table.is_called(finding.element)].tolist()
        return names[0] if names else ""

    def findings(self, correction: Correction) -> Iterator[Finding]:
        hypothesis, values, std_devs = correction
        cause, place = hypothesis.cause, hypothesis.place
        sizes = [
            (value, self._scale * std_dev) for value, std_dev in zip(values, std_devs, strict=True)
        ]
        if hypothesis.removes_meters:
            for parameter, size in zip(hypothesis.parameters, sizes, strict=True):
                yield from self._reading(parameter.place, *size)
        elif cause is Cause.MISTAKE:
            mistake = MISTAKES[place]
            words = mistake.trouble.value.removeprefix("likely cause: ")
            yield Finding(
                mistake.kind,
                "measurement_type",
                mistake.meters,
                1,
                mistake.factor,
                math.nan,
                remark=words,
            )
        elif cause is Cause.SCALE:
            yield from self._scaled_area(place, *sizes[0])
        elif cause is Cause.OPEN_COUPLER:
            yield from self._coupler(place)
        elif cause in (Cause.SHUNT, Cause.CLOCK, Cause.SPLIT_BUSBAR):
            yield from self._at_node(hypothesis, *sizes[0])
        elif (row := self._area.branch_row(place)) is not None:
            yield from self._on_branch(hypothesis, row, sizes)

    def _reading(self, key: int, error: float, std_dev: float) -> Iterator[Finding]:
        channels, rows = self._area.channels, self._part.meters.rows
        (channel,) = self._area.channels_of_keys(np.array([key]))
        if channel < 0:
            return
        unit = str(type_column("unit")[channels.quantity[channel]])
        if channels.exact[channel]:
            node, base = self._area.node_at[channels.at[channel]], self._grid.base_mva
            element_type, element, bus = self._node_name(node)
            numbers = 0.0, error * base, std_dev * base
            yield Finding(Kind.ZERO_INJECTION, element_type, element, *numbers, bus=bus, unit=unit)
            return
        own = np.flatnonzero(channels.of_row == channel)
        for row in own.tolist():
            per_unit = rows.scale[row] or math.nan
            yield Finding(
                Kind.METER,
                rows.element_type[row].item(),
                rows.element_label[row].item(),
                0.0,
                float(-error / per_unit),
                float(std_dev / abs(per_unit)),
                certain=len(own) == 1,  # rows that add up cannot be told apart
                bus=rows.bus_label[row].item(),
                unit=unit,
                meter=int(rows.number[row]),
                remark=f"{rows.measurement_type[row]} {rows.side[row]}".strip(),
            )

    def _on_branch(self, hypothesis: Hypothesis, row: int, sizes: Sizes) -> Iterator[Finding]:
        branches, cause = self._grid.branches, hypothesis.cause
        end = int(branches.bus[row, 0] < 0)  # the one that is no star point
        is_winding = branches.kind[row] == "trafo3w" and not hypothesis.windings
        on_branch = partial(
            _finding,
            branches.kind[row].item(),
            branches.ids[row].item(),
            bus=branches.bus_label[row, end].item(),
            remark=f"{branches.side[row, end]} winding" if is_winding else "",
        )
        if cause in (Cause.OPEN_BRANCH, Cause.CLOSED_BRANCH, Cause.CLOSED_END):
            is_open = cause is Cause.OPEN_BRANCH
            yield on_branch(Kind.STATUS, is_open, not is_open, math.nan)
        elif cause is Cause.IMPEDANCE:
            yield from self._impedances(on_branch, hypothesis, row, sizes)
        else:
            yield self._ratio(on_branch, hypothesis, row, *sizes[0])

    def _impedances(
        self, on_branch: Callable[..., Finding], hypothesis: Hypothesis, row: int, sizes: Sizes
    ) -> Iterator[Finding]:
        impedance = 1 / self._grid.branches.series[row]
        given = {
            Kind.RESISTANCE: impedance.real,
            Kind.REACTANCE: impedance.imag,
            Kind.CHARGING: charging(self._grid.branches, row).sum(),
        }
        for parameter, (value, std_dev) in zip(hypothesis.parameters, sizes, strict=True):
            for kind in _KINDS_OF_IMPEDANCE[parameter.freedom]:
                estimated = given[kind] * math.exp(value)
                yield on_branch(kind, given[kind], estimated, abs(estimated) * std_dev, unit="pu")

    def _ratio(
        self,
        on_branch: Callable[..., Finding],
        hypothesis: Hypothesis,
        row: int,
        value: float,
        std_dev: float,
    ) -> Finding:
        """A tap or a phase shift, with the position of its changer if it has one."""
        branches = self._grid.branches
        position, magnitude_step, angle_step, _ = branches.tap[row].tolist()
        change = value if hypothesis.parameters[0].ends[0] % 2 else -value  # of ln(ratio)
        if hypothesis.cause is Cause.TAP:
            step, ratio = magnitude_step, abs(branches.ratio[row])
            estimated = ratio * math.exp(change)
            finding = on_branch(Kind.TAP, ratio, estimated, estimated * std_dev)
        else:
            step, shift = angle_step, branches.shift[row]
            degrees = np.degrees([shift, shift + change, std_dev])
            finding = on_branch(Kind.PHASE_SHIFT, *degrees, unit="degrees")
        if abs(step) > 1e-9:
            moved = position + change / step
            return finding._replace(given_position=position, estimated_position=moved)
        return finding

    def _at_node(self, hypothesis: Hypothesis, value: float, std_dev: float) -> Iterator[Finding]:
        part = self._part
        own = np.flatnonzero((part.node_ids == hypothesis.place) & (part.owner == part.area))
        if not len(own):
            return
        element_type, element, bus = self._node_name(own[0])
        degrees = 0.0, math.degrees(value), math.degrees(std_dev)
        if hypothesis.cause is Cause.CLOCK:
            yield Finding(Kind.CLOCK, element_type, element, *degrees, bus=bus, unit="degrees")
        elif hypothesis.cause is Cause.SPLIT_BUSBAR:
            rows = [self._area.branch_row(end // 2) for end in hypothesis.parameters[0].ends]
            branches = self._grid.branches
            moved = listed([f"{branches.kind[row]} {branches.ids[row]}" for row in rows])
            yield Finding(
                Kind.SPLIT_BUSBAR,
                element_type,
                element,
                *degrees,
                bus=bus,
                unit="degrees",
                remark=moved,
            )
        else:
            elements, buses, base = self._grid.elements, self._grid.buses, self._grid.base_mva
            is_here = np.isin(elements.bus, buses.index[buses.node == own[0]])
            shunts = np.flatnonzero(is_here & (elements.shunt.imag != 0))
            if len(shunts) == 1:
                element_type, element = (
                    elements.kind[shunts[0]].item(),
                    elements.ids[shunts[0]].item(),
                )
            drawn = float(-self._grid.nodes.shunt[own[0]].imag * base)
            numbers = drawn, drawn - value * base, std_dev * base
            yield Finding(Kind.SHUNT, element_type, element, *numbers, bus=bus, unit="Mvar")

    def _coupler(self, index: int) -> Iterator[Finding]:
        couplers, buses = self._grid.couplers, self._grid.buses
        for row in np.flatnonzero(couplers.index == index):
            bus = buses.ids[buses.index == couplers.bus[row, 0]][0].item()
            yield Finding(
                Kind.STATUS, "switch", couplers.ids[row].item(), 1.0, 0.0, math.nan, bus=bus
            )

    def _scaled_area(self, key: int, value: float, std_dev: float) -> Iterator[Finding]:
        for name in np.unique(self._part.bus_areas).tolist():
            if area_key(name) == key:
                factor = math.exp(value)
                yield Finding(Kind.SCALE, "area", name, 1.0, factor, factor * std_dev)

    def _node_name(self, node: int) -> tuple[str, int | str, int | str]:
        """Its first bus, or for a star point or an open end its branch; and a bus to show it at."""
        buses, branches = self._grid.buses, self._grid.branches
        if ids := buses.ids[buses.node == node].tolist():
            return "bus", ids[0], ids[0]
        row = (branches.node == node).any(1).argmax()
        bus = branches.bus_label[row, branches.bus[row].argmax()].item()
        return branches.kind[row].item(), branches.ids[row].item(), bus
