"""What became of each row of an area's measurement table."""

from collections.abc import Iterator, Sequence

import numpy as np

from gridest.core.errors import listed
from gridest.power.diagnosis.noise import CRITICAL
from gridest.power.equations.scan import Scan
from gridest.power.equations.weights import is_stiff
from gridest.power.findings import Finding
from gridest.power.model.arrays import positions
from gridest.power.model.meter_types import METER_TYPES, Quantity
from gridest.power.observability.analysis import Coverage
from gridest.power.problems import MeterStatus, Reason
from gridest.power.results.tables import Table

_STATUSES = np.array([status.value for status in MeterStatus], object)
_USED, _MERGED, _IGNORED, _BAD = range(len(_STATUSES))
_UNITS = {meter_type.name: meter_type.unit for meter_type in METER_TYPES.values()}


def off_by(error: float, measurement_type: str) -> str:
    """The reason that is given for a bad meter."""
    if not np.isfinite(error):
        return Reason.OFF.value
    return Reason.OFF_BY.format(error, _UNITS[measurement_type])


class MeterTable:
    """Turns what is known of channels into columns over rows."""

    def __init__(
        self, scan: Scan, coverage: Coverage | None, is_bad: np.ndarray, typical_weight: float
    ) -> None:
        """With no `coverage`, the area fell silent."""
        self._scan, self._coverage, self._typical_weight = scan, coverage, typical_weight
        self._channels, self._rows = scan.area.channels, scan.area.part.meters.rows
        of_row = self._channels.of_row
        status = np.where(np.bincount(of_row)[of_row] > 1, _MERGED, _USED)
        status[~self._by_row(coverage.usable, False) if coverage else slice(None)] = _IGNORED
        status[self._by_row(is_bad, False)] = _BAD
        self._status = status
        self._fixes_share = self._find_shares()
        status[self._fixes_share] = _USED

    @classmethod
    def silent(cls, scan: Scan) -> "MeterTable":
        return cls(scan, None, np.zeros(len(scan.value), bool), 1.0)

    def counts(self) -> dict[str, int]:
        """How many rows have each status, and how many of the ignored ones dropped out."""
        counts = np.bincount(self._status, minlength=len(_STATUSES)).tolist()
        dropped_out = int(np.isnan(self._scan.row_values).sum())
        return dict(zip(_STATUSES, counts, strict=True), dropped_out=dropped_out)

    def good_rows(self) -> np.ndarray:
        """The rows that have a value and a deviation, and were not found bad."""
        has_numbers = np.isfinite(self._scan.row_values + self._rows.std_dev)
        return has_numbers & (self._status != _BAD)

    def _find_shares(self) -> np.ndarray:
        """The power meters that cover only a part of their node's injection in this scan."""
        rows, scan, coverage = self._rows, self._scan, self._coverage
        found = np.flatnonzero(self._status == _IGNORED)
        if coverage is None or not len(found):
            return found[:0]
        is_lone = self._by_row(scan.missing & self._channels.is_injection, False)[found]
        found = found[is_lone | (rows.reason[found] == Reason.PARTIAL.value)]
        found = found[self.good_rows()[found]]
        if not scan.area.model.has_magnitudes:
            found = found[rows.measurement_type[found] == "p"]
        if coverage.islands and len(found):
            buses = scan.area.part.grid.buses
            node = buses.node[positions(buses.index, rows.bus[found])]
            found = found[~coverage.islands.is_dead[scan.area.part.position[node]]]
        return found

    def blank_columns(self) -> Table:
        unknown = np.full(len(self._channels), np.nan)
        return self.columns(unknown, unknown, unknown, ())

    def columns(
        self,
        residual: np.ndarray,
        normalized: np.ndarray,
        share: np.ndarray,
        findings: Sequence[Finding],
    ) -> Table:
        """`share` is how much of each channel's own error shows in its residual."""
        rows, values, part = self._rows, self._scan.row_values, self._scan.area.part
        std_dev, is_counted = self._scan.row_std_dev, self._status != _IGNORED
        # The rows of one reading share its residual in proportion to their variances.
        with np.errstate(divide="ignore", invalid="ignore"):
            error = self._by_row(residual / self._scan.variance) * rows.scale * std_dev**2
        error = np.where(is_counted, error, np.nan)
        is_unchecked = (share < CRITICAL) & ~is_stiff(self._scan, self._typical_weight)
        is_critical = self._by_row(is_unchecked, False) & is_counted
        normalized = np.where(is_counted, self._by_row(normalized), np.nan) * np.sign(rows.scale)
        shares = self._fixes_share
        error[shares], normalized[shares], is_critical[shares] = 0, np.nan, True
        return {
            "order": rows.number,
            "name": rows.name,
            "measurement_type": rows.measurement_type,
            "element_type": rows.element_type,
            "element": rows.element_label,
            "value": values,
            "std_dev": std_dev,
            "side": rows.side,
            "status": _STATUSES[self._status],
            "reason": self._reasons(error, is_critical, findings),
            "estimate": values - error,
            "normalized_residual": normalized,
            "critical": is_critical,
            "bus": rows.bus_label,
            "area": np.full(len(rows), part.name, object),
        }

    def _reasons(
        self, error: np.ndarray, is_critical: np.ndarray, findings: Sequence[Finding]
    ) -> np.ndarray:
        rows = self._rows
        reason = np.full(len(rows), "", object)
        reason[self._status == _MERGED] = Reason.MERGED.value
        reason[is_critical] = Reason.CRITICAL.value
        if (self._status == _IGNORED).any():
            for why, applies in self._why_ignored():
                reason[applies] = why.value
            reason[rows.reading < 0] = rows.reason[rows.reading < 0]
        reason[self._fixes_share] = Reason.FIXES_SHARE.value
        for row in np.flatnonzero(self._status == _BAD):
            reason[row] = off_by(error[row], rows.measurement_type[row])
        for meter, other in _alike(findings):
            for row in np.flatnonzero(rows.number == meter):
                note = Reason.ALIKE.format(other)
                reason[row] = f"{reason[row]}; {note}" if reason[row] else note
        return reason

    def _why_ignored(self) -> list[tuple[Reason, np.ndarray]]:
        """Where several reasons apply to a row, the last one counts."""
        scan, channels, coverage = self._scan, self._channels, self._coverage
        is_dead = np.zeros(len(channels), bool)
        if coverage and coverage.islands:
            is_dead = coverage.islands.is_dead[channels.at]
        quantity = np.append(scan.area.part.meters.readings.quantity, Quantity.P)
        can_use = np.array([scan.area.model.can_use(each) for each in METER_TYPES.values()])
        return [
            (Reason.UNOBSERVABLE if coverage else Reason.SILENT_AREA, self._status == _IGNORED),
            (Reason.DEAD_BUS, self._by_row(is_dead, False)),
            (Reason.DEAD_BRANCH, self._by_row(scan.on_dead_branch, False)),
            (Reason.NO_DEVIATION, ~self._by_row(channels.modelled, True)),
            (Reason.NOT_IN_MODEL, ~can_use[quantity[self._rows.reading]]),
            (Reason.DROPPED_OUT, np.isnan(scan.row_values)),
        ]

    def _by_row(self, by_channel: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
        filler = np.array(otherwise, by_channel.dtype)
        return np.append(by_channel, filler)[self._channels.of_row]


def _alike(findings: Sequence[Finding]) -> Iterator[tuple[int, str]]:
    """Each meter that may or may not be bad, and the meters that may be bad in its place."""
    groups: dict[int, list[Finding]] = {}
    for finding in findings:
        if finding.meter >= 0 and not finding.certain:
            groups.setdefault(finding.group, []).append(finding)
    for group in groups.values():
        for finding in group:
            if others := [other.meter for other in group if other.applied != finding.applied]:
                yield finding.meter, listed(others, 4)
