"""The result of one scan. Its tables are built when first read."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gridest.core.errors import GridestError, InputError
from gridest.power.export.targets import EXPORTED, NotExported, check_target
from gridest.power.findings import Finding
from gridest.power.model.metered_couplers import as_reported
from gridest.power.problems import Problem, Status
from gridest.power.results.context import Context
from gridest.power.results.finding_table import (
    as_records,
    concerning,
    finding_table,
    joined,
    meter_values,
)
from gridest.power.results.gaps import Distance, Gaps
from gridest.power.results.gathered import Gathered
from gridest.power.results.outcome import AreaResult
from gridest.power.results.tables import Table
from gridest.power.results.troubles import Troubles, internal_verdicts
from gridest.power.results.trust import Trust, count_trust
from gridest.power.results.whole_tables import as_frame, whole_table

if TYPE_CHECKING:
    import pandas as pd


class UntrustedEstimate(UserWarning):
    """A table was read from an estimate that has problems."""


class Estimate:
    """True only if it can be trusted. Otherwise `problems` says why not."""

    html_view: ClassVar[Callable[["Estimate"], str] | None] = None  # set by `gridest.api`

    def __init__(
        self,
        context: Context,
        gathered: Gathered,
        centralized: Callable[[], "Estimate"] | None = None,
        time: str | None = None,
        number: int = 0,
    ) -> None:
        """`time` and `number` are those of a stream's scan."""
        self.context, self.gathered, self.time, self.number = context, gathered, time, number
        self._centralized, self._verdicts = centralized, gathered.verdicts
        self._internal_verdicts = internal_verdicts(gathered)
        self._tables: dict[str, Table] = {}

    @property
    def method(self) -> str:
        """The method that ran: `sweep`, if the default handed over to it."""
        return "sweep" if self._hand_overs else self.context.settings.method_name

    @property
    def _hand_overs(self) -> list[str]:
        return sorted({str(each.handed_over) for each in self._verdicts if each.handed_over})

    @property
    def rounds(self) -> int:
        """Exchanges between neighbours, for every purpose."""
        return max((verdict.rounds for verdict in self._verdicts), default=0)

    @property
    def bytes_sent(self) -> int:
        return sum(self.gathered.bytes_sent.values())

    @property
    def iterations(self) -> int:
        """Linearisations in the last fit."""
        return max((verdict.iterations for verdict in self._verdicts), default=0)

    @property
    def objective(self) -> float:
        """The weighted sum of squared residuals."""
        return sum(verdict.objective for verdict in self._verdicts)

    @property
    def degrees_of_freedom(self) -> int:
        return sum(verdict.degrees_of_freedom for verdict in self._verdicts)

    @property
    def alarm(self) -> bool:
        """Whether the bad-data test went off, as it does for about 1% of clean scans."""
        return any(verdict.alarm for verdict in self._verdicts)

    @property
    def bad_readings(self) -> int:
        return len(self.removed_meters)

    @property
    def removed_meters(self) -> list[int]:
        """The position in the table of each removed reading's first row."""
        return sorted(row for verdict in self._verdicts for row in verdict.removed)

    @property
    def silent_areas(self) -> list[str]:
        return [self.context.layout.names[area] for area in self.gathered.silent]

    @property
    def reference_buses(self) -> list[int | str]:
        """Buses at angle 0 that stand in for a slack, where an island has none within reach."""
        return [bus for verdict in self._verdicts for bus in verdict.references]

    @property
    def tracking(self) -> bool:
        """Whether this is a step of the method `online`, which need not have converged."""
        return any(verdict.status is Status.TRACKING for verdict in self._verdicts)

    @property
    def is_huber(self) -> bool:
        """Whether bad meters keep a small weight. The method `online` removes them all the same."""
        return self.context.settings.bad_data == "huber" and not self.context.settings.tracks

    @property
    def converged(self) -> bool:
        """Whether the method reached an estimate that fits the meters, on the observable part."""
        return {verdict.status for verdict in self._internal_verdicts} == {Status.CONVERGED}

    @property
    def trusted(self) -> bool:
        """Converged, whole, and with no doubt about which meter was bad."""
        return self.converged and not self.problems

    def __bool__(self) -> bool:
        return self.trusted

    @cached_property
    def problems(self) -> list[str]:
        """Each reason not to trust the estimate, in words."""
        return [str(reason) for reason in self.reasons]

    @property
    def reasons(self) -> list[Problem]:
        """Each reason not to trust the estimate, with its kind."""
        return self._troubles.problems

    @cached_property
    def notes(self) -> list[str]:
        """Remarks that are no reason for distrust, such as trouble outside the internal buses."""
        return [*self.context.notes, *self._hand_overs, *self._troubles.notes]

    @cached_property
    def _troubles(self) -> Troubles:
        is_tested = self.tracking or self.converged
        names = self.context.layout.names
        return Troubles(self.gathered, names, is_tested, partial(self.known_table, "bus"))

    @property
    def noise_scale(self) -> float:
        """The real noise, as a multiple of the stated `std_dev`."""
        verdicts = self._internal_verdicts or self._verdicts
        if len(verdicts) <= 1:
            return verdicts[0].noise_scale if verdicts else math.nan
        freedom = [max(verdict.degrees_of_freedom, 1) for verdict in verdicts]
        squares = [verdict.noise_scale**2 for verdict in verdicts]
        return math.sqrt(np.average(squares, weights=freedom))

    @cached_property
    def trust(self) -> Trust | None:
        """How many energized buses are trusted, where the whole bus table is known."""
        if not self.gathered.is_whole("bus", len(self.context.layout.names)):
            return None
        return count_trust(self.table("bus"))

    @cached_property
    def internal_trust(self) -> Trust | None:
        """The same for the internal buses, if any were named."""
        if self.gathered.internal is None or self.trust is None:
            return None
        bus = self.table("bus")
        return count_trust(bus, self.gathered.internal.choice.covers(bus["bus"], bus["area"]))

    @property
    def trusted_share(self) -> float | None:
        return self.trust.share if self.trust else None

    @cached_property
    def finding_records(self) -> list[Finding]:
        """The findings as all areas know them, with no meter's value."""
        return joined(self._verdicts)

    @cached_property
    def findings(self) -> "pd.DataFrame":
        """A row for each error found, and for each rival that cannot be told apart from one."""
        import pandas as pd

        return pd.DataFrame(self.finding_table())

    def finding_table(self) -> Table:
        """The columns of `findings` as arrays."""
        records, gathered = self.finding_records, self.gathered
        values = meter_values(records, gathered.outcomes, gathered.received.get("meters", ()))
        return finding_table(records, values, self.is_huber)

    def area_finding_table(self, outcome: AreaResult) -> Table:
        """The findings that concern one area, with the values of no meters but its own."""
        own = concerning(outcome.part, self.finding_records)
        return finding_table(own, meter_values(own, [outcome]), self.is_huber)

    @cached_property
    def bus(self) -> "pd.DataFrame":
        """Indexed like `net.bus`, and blank where not observable."""
        return self._frame("bus", "bus")

    @cached_property
    def branches(self) -> "pd.DataFrame":
        """Flows into both ends of each branch."""
        return self._frame("branches", "order")

    @cached_property
    def elements(self) -> "pd.DataFrame":
        """The power of each load, generator and shunt, bus by bus, with its own meter's sign."""
        return self._frame("elements", "order").reset_index(drop=True)

    @cached_property
    def meters(self) -> "pd.DataFrame":
        """What became of each row of the measurement table, indexed by its position."""
        return self._frame("meters", "order", "meter")

    @cached_property
    def meter_counts(self) -> dict[str, int]:
        """How many rows have each status. Those that dropped out are among the ignored."""
        counts: Counter[str] = Counter()
        for piece in self.gathered.pieces("counts"):
            counts.update(piece)
        return dict(counts)

    @property
    def dead_buses(self) -> int:
        """How many buses are out of service, or cut off from every slack with no sign of life."""
        bus = self.known_table("bus")
        return 0 if bus is None else int(np.sum(~bus["energized"]))

    @cached_property
    def suggested_meters(self) -> list[tuple[str, int]]:
        """A smallest set of (measurement_type, bus) that would make every bus observable."""
        bus = self.table("bus")
        needy = (bus["needs_meter"] != "") & (not self.gathered.silent)
        pairs = zip(bus["needs_meter"][needy], bus["bus"][needy].tolist(), strict=True)
        return [(kind, number) for kinds, number in pairs for kind in kinds.split()]

    @cached_property
    def gaps(self) -> Gaps | None:
        """The areas' estimates against a centralized one, where the whole case is at hand."""
        if self._centralized is None or len(self._verdicts) != 1:
            return None
        assert self.context.study is not None
        central = self if self.context.settings.is_centralized else self._centralized()
        if (
            central._verdicts[0].status is Status.FAILED
            or not self.table("bus")["observable"].any()
        ):
            return None
        (trace,) = central.gathered.pieces("trace")
        state = np.full(len(self.context.study.grid.nodes), complex(np.nan, np.nan))
        state[trace.node_ids] = trace.states[-1]
        return Gaps(self.gathered.pieces("trace"), state, self.context.study.grid)

    @cached_property
    def true_error(self) -> Distance | None:
        """The largest error against the power flow that simulated measurements came from."""
        study = self.context.study
        if study is None or study.truth is None or self.reference_buses or not self._verdicts:
            return None
        if not self.gathered.as_simulated or not self.table("bus")["observable"].any():
            return None
        return Gaps(self.gathered.pieces("trace"), study.truth, study.grid).worst()

    def table(self, name: str) -> Table:
        """The columns of "bus", "branches", "elements" or "meters", for the areas known here."""
        if name not in self._tables:
            pieces = self.gathered.pieces(name)
            if not pieces:
                raise GridestError(f"this rank holds no part of the {name} table")
            if len(pieces) == 1 and not self.gathered.silent and name != "elements":
                self._tables[name] = pieces[0]
            else:
                self._tables[name] = whole_table(pieces, bool(self.gathered.silent))
        return self._tables[name]

    def known_table(self, name: str) -> Table | None:
        """As `table`, but None if this rank holds no part of it."""
        is_known = self.gathered.outcomes or self.gathered.received.get(name)
        return self.table(name) if is_known else None

    def _frame(self, name: str, index: str, index_name: str | None = None) -> "pd.DataFrame":
        if self.problems:
            warnings.warn("; ".join(self.problems), UntrustedEstimate, stacklevel=4)
        return as_frame(self.table(name), index, index_name)

    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds. What is not known is None."""
        context, gap = self.context, self.gaps.worst() if self.gaps else None
        numbers = {
            "objective": self.objective,
            "noise_scale": self.noise_scale,
            "trusted_share": self.trusted_share,
            "internal_trusted_share": self.internal_trust.share if self.internal_trust else None,
            "max_angle_gap_rad": gap and gap.angle_rad,
            "max_vm_gap_pu": gap and gap.vm_pu,
            "max_angle_error_rad": self.true_error and self.true_error.angle_rad,
            "max_vm_error_pu": self.true_error and self.true_error.vm_pu,
        }
        return {
            "version": 1,
            "case": context.case,
            "trusted": self.trusted,
            "converged": self.converged,
            "problems": self.problems,
            "method": self.method,
            "model": context.settings.model,
            "areas": len(context.layout.names),
            "ranks": context.ranks,
            "rounds": self.rounds,
            "bytes_sent": self.bytes_sent,
            "degrees_of_freedom": self.degrees_of_freedom,
            **{
                key: x if x is not None and math.isfinite(x) else None for key, x in numbers.items()
            },
            "simulated": context.simulated,
            "alarm": self.alarm,
            "dead_buses": self.dead_buses,
            "meters": self.meter_counts,
            "silent_areas": self.silent_areas,
            "reference_buses": self.reference_buses,
            "suggested_meters": self.suggested_meters,
            "notes": self.notes,
            "untrusted_buses_by_area": self.trust.untrusted_by_area if self.trust else None,
            "findings": as_records(self.finding_table()),
        }

    def write_to(self, net: Any, *, allow_untrusted: bool = False) -> None:
        """Fill the net's `res_bus_est`, `res_line_est` and their kin, as pandapower would.

        An estimate that is not trusted is refused, unless `allow_untrusted`.
        """
        from gridest.power.results.writeback import write_to_net

        if not (self.trusted or allow_untrusted):
            raise GridestError(
                f"the estimate is not trusted ({self._why_untrusted}): pass allow_untrusted=True "
                "to write it anyway"
            )
        study, model = self.context.study, self.context.settings.grid_model
        tables = self.table("bus"), self.table("branches"), self.gathered.pieces("trace")
        grid, switched = study.grid if study else None, list(self.gathered.switched)
        write_to_net(net, grid, model, *tables, self.finding_records, switched)

    def export(self, path: str | os.PathLike[str], *, trusted_part: bool = False) -> None:
        """Write a solved case with the corrections, in the format that the extension names.

        An estimate that is not trusted is refused. With `trusted_part`, its trusted buses are
        written, and the others are out of service. Under `mpirun` the leading rank alone writes.
        """
        from gridest.power.export.solved_case import check_pair, export_case

        context, path = self.context, Path(path)
        family = check_target(path, context.settings.model, context.is_split, context.input_files)
        if context.ranks > 1 and (missing := [t for t in EXPORTED if t not in context.collected]):
            raise InputError(
                f"an export needs tables that stayed on their ranks: collect {missing}"
            )
        why = self._why_untrusted
        if not (self.trusted or trusted_part):
            raise NotExported(f"{path} was not written: the estimate is not trusted ({why})")
        if context.study is None:
            return
        source, grid = context.study.source, as_reported(context.study.grid)
        check_pair(path, source, grid)
        if not self.table("bus")["trusted"].any():
            raise NotExported(f"{path} was not written: no bus is trusted ({why})")
        if len(self.table("branches")["order"]) < len(grid.branches):
            raise NotExported(f"{path} was not written: the results of a lost rank are missing")
        tables = {name: self.table(name) for name in ("bus", "branches", "elements")}
        controls = dict(pair for piece in self.gathered.pieces("controls") for pair in piece)
        export_case(path, family, source, grid, tables, controls, self.finding_records)

    @property
    def _why_untrusted(self) -> str:
        return "; ".join(self.problems) or "it is one step of the method online"

    def _repr_html_(self) -> str | None:
        return Estimate.html_view(self) if Estimate.html_view else None

    def __repr__(self) -> str:
        verdict = "trusted" if self.trusted else "NOT TRUSTED: " + "; ".join(self.problems)
        verdict = "tracking" if self.tracking and not self.problems else verdict
        case = self.context.case + (" (simulated meters)" if self.context.simulated else "")
        return f"<Estimate of {case} by {self.method}, {self.rounds} rounds, {verdict}>"
