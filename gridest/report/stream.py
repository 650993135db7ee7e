"""A stream's results, written as they come: one whole line a scan in each file."""

import csv
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gridest.core.errors import InputError
from gridest.core.files import replacing
from gridest.core.progress import progress
from gridest.core.transport import Transport
from gridest.power.estimate import Estimate
from gridest.power.tables import Table
from gridest.report.folder import area_folder, folder_names, remove_stale
from gridest.report.text import as_text, counted, printable

_SHOWN = 8  # distinct problems


@dataclass
class Tally:
    """What a stream came to, in constant memory."""

    about: dict[str, Any] = field(default_factory=dict)
    scans: int = 0
    sound: int = 0
    rounds: int = 0
    bytes_sent: int = 0
    bad_readings: int = 0
    dropped_out: int = 0
    problems: dict[str, str] = field(default_factory=dict)  # each with the time it first showed

    @property
    def troubled(self) -> int:
        """Scans that cannot be trusted, or that this rank missed."""
        return self.scans - self.sound

    def add(self, estimate: Estimate) -> None:
        context = estimate.context
        self.about = {"case": context.case, "method": estimate.method}
        self.about |= {"model": context.settings.model, "areas": len(context.layout.names)}
        self.about |= {"ranks": context.ranks}
        if estimate.number > self.scans:
            own = ", ".join(outcome.part.name for outcome in estimate.findings.outcomes)
            self.problems[f"area {own} was silent, and is back"] = str(estimate.time)
        self.scans = estimate.number + 1
        self.sound += not estimate.problems
        self.rounds += estimate.rounds
        self.bytes_sent += estimate.bytes_sent
        self.bad_readings += estimate.bad_readings
        self.dropped_out += estimate.meter_counts.get("dropped_out", 0)
        for problem in estimate.problems:
            if len(self.problems) < _SHOWN or "silent" in problem:
                self.problems.setdefault(problem, str(estimate.time))

    def summary(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("scans", "rounds", "bytes_sent")}
        return {
            "version": 1,
            **self.about,
            "converged": not self.troubled and self.about["method"] != "online",
            **counts,
            "scans_with_problems": self.troubled,
            "bad_readings": self.bad_readings,
            "dropped_out": self.dropped_out,
            "problems": [f"at {time}: {problem}" for problem, time in self.problems.items()],
        }

    def text(self) -> str:
        about = self.about
        lines = [
            f"{about['case']}: {self.scans} scans, {about['model'].upper()} by {about['method']}, "
            f"{counted(about['areas'], 'area')} on {counted(about['ranks'], 'rank')}",
            f"{self.rounds / self.scans:.1f} rounds and {self.bytes_sent / self.scans:,.0f} bytes "
            f"a scan; in all {self.bad_readings} bad readings and {self.dropped_out} blank values",
            f"NOT TRUSTED: {self.troubled} scans" if self.troubled else "No scan had a problem.",
            *(f"  {problem}" for problem in self.summary()["problems"]),
        ]
        return "\n".join(map(printable, lines))


def record_stream(
    estimates: Iterable[Estimate],
    transport: Transport,
    out: Path | None,
    per_area: bool,
    command: str,
) -> Tally:
    """Run the stream. Whichever rank leads at the time appends to the common files."""
    tally = Tally()
    with progress(None, "scans") as bar:
        for estimate in estimates:
            tally.add(estimate)
            bar.update()
            if out and per_area:
                for outcome in estimate.findings.outcomes:
                    _append_voltages(area_folder(out, outcome.part), estimate, outcome.bus())
            if out and transport.leads:
                bus = None if per_area else estimate.table("bus")
                if estimate.number == 0:
                    _clear(out, estimate, per_area)
                if bus is not None:
                    _append_voltages(out, estimate, bus)
                row = _scan_row(estimate, bus)
                _append(out / "scans.csv", estimate, _line(row), _line(row.values()))
    if not tally.scans:
        raise InputError("there are no scans")
    if out and transport.leads:
        with replacing(out / "summary.json") as scratch:
            scratch.write_text(json.dumps(tally.summary(), indent=2) + "\n")
        from gridest.report.stream_page import write_stream_report  # matplotlib, on one rank

        write_stream_report(out, tally.about["case"], command)
    return tally


def _scan_row(estimate: Estimate, bus: Table | None) -> dict[str, Any]:
    magnitudes = np.append([] if bus is None else bus["vm_pu"], np.nan)
    return {
        "time": estimate.time,
        "trusted": estimate.trusted,
        "converged": estimate.converged,
        "rounds": estimate.rounds,
        "bytes_sent": estimate.bytes_sent,
        "objective": estimate.objective,
        "degrees_of_freedom": estimate.degrees_of_freedom,
        "bad_readings": estimate.bad_readings,
        "dropped_out": estimate.meter_counts.get("dropped_out", 0),
        "bad_meters": " ".join(map(str, estimate.removed_meters)),
        "unobservable_buses": ""
        if bus is None
        else int((bus["energized"] & ~bus["observable"]).sum()),
        "min_vm_pu": float(np.fmin.reduce(magnitudes)),
        "max_vm_pu": float(np.fmax.reduce(magnitudes)),
        "silent_areas": " ".join(estimate.silent_areas),
        "problems": "; ".join(estimate.problems),
    }


def _append_voltages(folder: Path, estimate: Estimate, bus: Table) -> None:
    header = _line(["time", *bus["bus"].tolist()]) if estimate.number == 0 else ""
    for column in ("vm_pu", "va_degree"):
        numbers = (",%.10f" * len(bus[column]) % tuple(bus[column].tolist())).replace("nan", "")
        line = _line([estimate.time]).rstrip("\n") + numbers + "\n"
        _append(folder / f"{column}.csv", estimate, header, line)


def _line(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    safe = [as_text(c) if isinstance(c, str) else "" if c != c else c for c in cells]
    csv.writer(text, lineterminator="\n").writerow(safe)
    return text.getvalue()


def _append(path: Path, estimate: Estimate, header: str, line: str) -> None:
    """Scan 0 replaces the file. Each later one is a single write: a kill leaves whole lines."""
    if estimate.number == 0:
        with replacing(path) as scratch:
            scratch.write_text(header + line, "utf-8")
        return
    try:
        with path.open("ab", buffering=0) as file:
            file.write(line.encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _clear(out: Path, estimate: Estimate, per_area: bool) -> None:
    """What an earlier run concluded must not stand beside this run's scans."""
    for name in ("summary.json", "report.html"):
        (out / name).unlink(missing_ok=True)
    remove_stale(out, folder_names(estimate.context.layout.names) if per_area else ())
