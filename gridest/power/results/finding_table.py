"""The findings of a scan as a table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gridest.power.findings import Finding, Kind, in_words
from gridest.power.model.parts import Part
from gridest.power.results.outcome import AreaResult, Outcome
from gridest.power.results.tables import Table
from gridest.power.results.verdict import Verdict

_FIRST = ("kind", "element_type", "element", "given", "estimated", "std_dev", "certain")
COLUMNS = (*_FIRST, *(name for name in Finding._fields if name not in _FIRST), "text")
_TYPES: dict[str, type] = {"certain": bool, "applied": bool, "group": int}
_TYPES |= dict.fromkeys(
    ("given", "estimated", "std_dev", "given_position", "estimated_position"), float
)


def joined(verdicts: Sequence[Verdict]) -> list[Finding]:
    """All teams' findings, with their groups numbered from 0 in the order of appearance."""
    numbers: dict[tuple[int, int], int] = {}
    findings = []
    for team, verdict in enumerate(verdicts):
        for finding in verdict.findings:
            group = numbers.setdefault((team, finding.group), len(numbers))
            findings.append(finding._replace(group=group))
    return sorted(findings, key=lambda finding: (finding.group, not finding.applied))


def concerning(part: Part, findings: Sequence[Finding]) -> list[Finding]:
    """The findings at an area's meters, buses and ties or at no place, with their rivals."""
    if not findings:
        return []
    buses = {*part.grid.buses.ids.tolist(), -1, ""}
    ties = part.grid.branches.take(part.is_tie)
    tie_names = set(zip(ties.kind.tolist(), ties.ids.tolist(), strict=True))
    meters = set(part.meters.rows.number.tolist())

    def is_here(finding: Finding) -> bool:
        if finding.kind is Kind.METER:
            return finding.meter in meters
        return finding.bus in buses or (finding.element_type, finding.element) in tie_names

    groups = {finding.group for finding in findings if is_here(finding)}
    return [finding for finding in findings if finding.group in groups]


def meter_values(
    findings: Sequence[Finding], outcomes: Sequence[AreaResult], tables: Sequence[Table] = ()
) -> dict[int, float]:
    """What the meters among the findings read, as far as these areas and meter tables know."""
    wanted = [finding.meter for finding in findings if finding.kind is Kind.METER]
    if not wanted:
        return {}
    sources = [(table["order"], table["value"]) for table in tables]
    for outcome in outcomes:
        if isinstance(outcome, Outcome):
            sources.append((outcome.part.meters.rows.number, outcome.scan.row_values))
    known: dict[int, float] = {}
    for numbers, values in sources:
        is_wanted = np.isin(numbers, wanted)
        known.update(zip(numbers[is_wanted].tolist(), values[is_wanted].tolist(), strict=True))
    return known


def finding_table(
    findings: Sequence[Finding], values: Mapping[int, float], is_huber: bool = False
) -> Table:
    """A meter's `given` and `estimated` are blank unless `values` has its reading."""
    rows = []
    for finding, text in zip(findings, in_words(findings, is_huber), strict=True):
        row = finding._asdict() | {"kind": finding.kind.value, "text": text}
        if finding.kind is Kind.METER:
            value = values.get(finding.meter, np.nan)
            row |= {"given": value, "estimated": value + finding.estimated}
        for name in ("element", "bus", "meter"):
            if row[name] == -1:
                row[name] = None
        rows.append(row)
    return {
        name: np.array([row[name] for row in rows], _TYPES.get(name, object)) for name in COLUMNS
    }


def as_records(table: Table) -> list[dict[str, Any]]:
    """A table's rows as JSON can hold them, with None for a number that is not known."""
    columns = [[_plain(cell) for cell in column.tolist()] for column in table.values()]
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.generic):
        cell = cell.item()
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
