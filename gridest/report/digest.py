"""What there is to say about an estimate: once, for the terminal, the page and the notebook."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridest.core.errors import listed
from gridest.power.findings import Finding, Kind, describe, doubts, in_words, treatment
from gridest.power.problems import Trouble
from gridest.power.results.estimate import Estimate
from gridest.power.results.gaps import Distance, Gaps, Pair
from gridest.power.results.meter_table import off_by
from gridest.power.results.tables import Table
from gridest.power.results.trust import Trust
from gridest.report.text import (
    byte_size,
    counted,
    meter_name,
    noise_text,
    number,
    percent,
    shortened,
)

GAP_FLOOR = 1e-16  # a gap of exactly zero has no place on a logarithmic axis
SUSPICIOUS = 4.0  # the normalized residual above which a meter is shown after a failed test


class Suspect(NamedTuple):
    """A meter that is bad, or may be."""

    meter: int
    what: str
    bus: int
    area: str
    value: float
    estimate: float
    status: str
    finding: str


class WatchedPair(NamedTuple):
    """Two buses, and how well their areas know the angle between them."""

    buses: str
    areas: str
    across: bool
    centralized_degree: float
    gap_rad: float
    column: str  # in `Digest.gaps_by_round`


class Digest:
    """Reads the estimate's arrays, so that an untrusted one raises no warning."""

    def __init__(self, estimate: Estimate, pairs: Sequence[Pair] | None = None) -> None:
        self.estimate, self.context, self._pairs = estimate, estimate.context, pairs

    def table(self, name: str) -> Table | None:
        """Whatever this rank knows of a table."""
        return self.estimate.known_table(name)

    def is_whole(self, name: str) -> bool:
        """Whether the table has the rows of every area that took part."""
        return self.estimate.gathered.is_whole(name, len(self.context.layout.names))

    @property
    def is_centralized(self) -> bool:
        return self.context.settings.is_centralized

    @property
    def case(self) -> str:
        return shortened(self.context.case, 40)

    @property
    def run(self) -> str:
        context, method = self.context, self.estimate.method
        areas = counted(len(context.layout.names), "area")
        ranks = counted(context.ranks, "rank")
        return f"{context.settings.model.upper()} estimate by {method}, {areas} on {ranks}"

    @property
    def cost(self) -> str:
        estimate = self.estimate
        return f"{counted(estimate.rounds, 'round')}, {byte_size(estimate.bytes_sent)} sent"

    @property
    def verdict(self) -> str:
        if self.estimate.trusted:
            return "Trusted"
        return "Not trusted" if self.estimate.problems else "Tracking"

    @property
    def fit(self) -> str:
        estimate = self.estimate
        if estimate.tracking:
            return "one step of the online method, which need not have converged"
        if not estimate.converged:
            return "no estimate that fits the meters was reached"
        freedom = counted(estimate.degrees_of_freedom, "degree")
        return f"converged, objective {estimate.objective:,.1f} with {freedom} of freedom"

    @property
    def meter_counts(self) -> str:
        counts = self.estimate.meter_counts
        said = [f"{counts.get(status, 0):,} {status}" for status in ("used", "merged", "ignored")]
        said[-1] += f" ({counts.get('dropped_out', 0):,} dropped out)"
        said.append(f"{counts.get('bad', 0):,} bad")
        meters = self.table("meters") if self.is_whole("meters") else None
        # Without variances there are no normalized residuals, and no meter is marked critical.
        if meters and (meters["critical"] | np.isfinite(meters["normalized_residual"])).any():
            said.append(f"{meters['critical'].sum():,} critical")
        return ", ".join(said)

    @property
    def noise(self) -> str:
        return noise_text(self.estimate.noise_scale) if self.estimate.converged else ""

    @property
    def trust(self) -> str:
        """The share of buses that can be relied on, and where the rest lies."""
        whole, internal = self.estimate.trust, self.estimate.internal_trust
        if whole is None or not whole.buses or self.estimate.tracking:
            return ""
        text = f"Buses trusted: {_share(whole)}"
        if internal and internal.buses:
            text += f", and of the internal ones {_share(internal)}"
        rest = [f"{n:,} in area {shortened(a, 20)}" for a, n in whole.untrusted_by_area.items()]
        if rest and whole.trusted:
            text += f"; not trusted: {listed(rest, 4)}"
        return text

    @cached_property
    def findings(self) -> list[tuple[Finding, str]]:
        """Each with its text. Errors of the model come first, as they outlast the scan."""
        records = self.estimate.finding_records
        worded = zip(records, in_words(records, self.estimate.is_huber), strict=True)
        return sorted(worded, key=lambda pair: pair[0].group not in self._model_groups)

    @cached_property
    def _model_groups(self) -> set[int]:
        return {each.group for each in self.estimate.finding_records if each.kind is not Kind.METER}

    @cached_property
    def model_findings(self) -> list[str]:
        """One text for each error that may be more than a bad meter. It names the rivals."""
        records = self.estimate.finding_records
        corrected = {each.group for each in records if each.applied and each.kind is not Kind.METER}
        texts = []
        told: set[int] = set()
        for each, doubt in zip(records, doubts(records), strict=True):
            if each.kind is Kind.METER:
                continue
            if each.applied:
                texts.append("; ".join(filter(None, (describe(each), doubt))))
            elif each.group not in corrected | told:  # the rival of a meter that was removed
                texts.append("; ".join(filter(None, (describe(each), doubt, treatment(each)))))
                told.add(each.group)
        return texts

    @property
    def corrects_model(self) -> bool:
        records = self.estimate.finding_records
        others = (Kind.METER, Kind.UNIT, Kind.SIGN)
        return any(each.applied and each.kind not in others for each in records)

    @cached_property
    def _meter_doubts(self) -> dict[int, str]:
        """For each meter among the findings that is in doubt, its rivals."""
        records = self.estimate.finding_records
        worded = zip(records, doubts(records), strict=True)
        return {each.meter: doubt for each, doubt in worded if each.kind is Kind.METER and doubt}

    @cached_property
    def suspect_rows(self) -> np.ndarray:
        """Places in the meter table: the bad ones first, and then by the size of their errors."""
        if (meters := self.table("meters")) is None:
            return np.empty(0, int)
        bad = meters["status"] == "bad"
        doubted = np.isin(meters["order"], list(self._meter_doubts))
        untreated = not self.estimate.converged or self.context.settings.bad_data == "keep"
        large = abs(meters["normalized_residual"]) > SUSPICIOUS
        rows = np.flatnonzero(bad | doubted | (large & untreated & self.estimate.alarm))
        error = abs(meters["value"] - meters["estimate"])[rows] / meters["std_dev"][rows]
        return rows[np.lexsort((-error, ~bad[rows]))]

    def meters(self, rows: np.ndarray) -> list[Suspect]:
        """Those rows of the meter table, in words."""
        table = self.table("meters")
        return [_suspect(table, row, self._meter_doubts) for row in rows] if table else []

    @property
    def removed_elsewhere(self) -> list[int]:
        """Meters that were removed by areas whose tables stayed with them."""
        meters = self.table("meters")
        known = meters["order"].tolist() if meters else []
        return sorted(set(self.estimate.removed_meters).difference(known))

    @property
    def lost_buses(self) -> str:
        """The buses that a silent area took with it, unless a problem names them already."""
        bus = self.table("bus")
        if bus is None or any(
            each.trouble is Trouble.UNOBSERVABLE for each in self.estimate.reasons
        ):
            return ""
        is_blank = bus["energized"] & ~bus["observable"]
        if internal := self.estimate.gathered.internal:  # the notes tell of the others
            is_blank &= internal.choice.covers(bus["bus"], bus["area"])
        blank = bus["bus"][is_blank].tolist()
        return f"Unobservable: bus {listed(blank)}" if blank else ""

    @property
    def dead_buses(self) -> str:
        """The buses that are not energized, among those known here."""
        bus = self.table("bus")
        dead = [] if bus is None else bus["bus"][~bus["energized"]].tolist()
        if not dead:
            return ""
        where = "" if self.is_whole("bus") else " in this rank's areas"
        return f"Not energized{where}: {counted(len(dead), 'bus', 'buses')} ({listed(dead, 5)})"

    @property
    def remedy(self) -> str:
        """The meters that would make the grid observable, if it is not."""
        wanted = self.estimate.suggested_meters if self.table("bus") else []
        meters = [f"{kind} at bus {bus}" for kind, bus in wanted]
        return f"To see every bus, add meters: {listed(meters, 6)}" if meters else ""

    @property
    def sees_buses(self) -> bool:
        bus = self.table("bus")
        return bus is not None and bool(bus["observable"].any())

    @property
    def gaps(self) -> Gaps | None:
        return self.estimate.gaps

    @cached_property
    def pairs(self) -> list[Pair]:
        if (gaps := self.gaps) is None:
            return []
        pairs = gaps.default_pairs() if self._pairs is None else self._pairs
        return list(dict.fromkeys(map(gaps.spelt, pairs)))

    @cached_property
    def gaps_by_round(self) -> Table | None:
        return self.gaps.round_table(self.pairs) if self.gaps else None

    @cached_property
    def watched(self) -> list[WatchedPair]:
        gaps, rounds, bus = self.gaps, self.gaps_by_round, self.table("bus")
        if gaps is None or rounds is None or bus is None:
            return []
        watched = []
        for pair in self.pairs:
            one, other = (bus["area"][bus["bus"] == end][0] for end in pair)
            column = f"gap_{pair[0]}_{pair[1]}_rad"
            areas = f"within {shortened(one, 20)}"
            if one != other:
                areas = f"across {shortened(one, 12)}, {shortened(other, 12)}"
            angle, gap = np.degrees(gaps.reference_difference(pair)), rounds[column][-1]
            joint = ":" if isinstance(pair[0], str) else "-"  # text may have hyphens of its own
            buses = joint.join(shortened(str(end), 18) for end in pair)
            watched.append(WatchedPair(buses, areas, one != other, angle, gap, column))
        return watched

    @property
    def distances(self) -> dict[str, str]:
        """The worst gap and the worst error, under their names, where they are known."""
        estimate, known = self.estimate, {}
        if self.gaps and not self.is_centralized:
            known["Worst gap to the centralized estimate"] = self._apart(self.gaps.worst())
        if estimate.true_error:
            known["Worst error against the true state"] = self._apart(estimate.true_error)
        return known

    @property
    def why_no_gaps(self) -> str:
        if self.is_centralized:
            return "This is the centralized estimate, so there are no gaps to it."
        if self.gaps:
            return ""
        if self.context.study is None:
            return "No gaps: separate areas have no centralized estimate to compare with."
        return "No gaps: there is no centralized estimate to compare this run with."

    def _apart(self, distance: Distance) -> str:
        angle = f"{number(distance.angle_rad, '.1e')} rad"
        is_ac = self.context.settings.grid_model.has_magnitudes
        return f"{angle}, {number(distance.vm_pu, '.1e')} pu" if is_ac else angle


def _share(trust: Trust) -> str:
    return f"{trust.trusted:,} of {trust.buses:,} ({percent(trust.trusted / trust.buses)})"


def _suspect(meters: Table, row: int, doubts: Mapping[int, str]) -> Suspect:
    cell = {key: column[row] for key, column in meters.items()}
    what = meter_name(cell)
    finding = cell["reason"] or f"normalized residual {cell['normalized_residual']:+.1f}"
    if doubt := doubts.get(cell["order"]):
        # The meter table knows only of rivals that are meters, and the findings know all.
        size = off_by(cell["value"] - cell["estimate"], cell["measurement_type"])
        finding = f"{size}; {doubt}" if cell["status"] == "bad" else doubt
    plain = (cell[key] for key in ("bus", "area", "value", "estimate", "status"))
    return Suspect(cell["order"], what, *plain, finding)  # type: ignore[call-arg]
