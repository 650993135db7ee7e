"""Running a stream to its end, and what it came to."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gridest.core.errors import InputError
from gridest.core.progress import progress
from gridest.core.transport import Transport
from gridest.power.estimator import Estimator
from gridest.power.findings import Kind, describe, subject
from gridest.power.methods import METHODS
from gridest.power.problems import Trouble
from gridest.power.results.estimate import Estimate
from gridest.power.results.gaps import Pair
from gridest.report.folder import write_together
from gridest.report.health import HealthDigest
from gridest.report.recorder import Recorder
from gridest.report.stream_gaps import StreamGaps
from gridest.report.text import (
    SIMULATED_METERS,
    SIMULATED_SCANS,
    counted,
    noise_text,
    percent,
    printable,
)

_SHOWN = 8  # distinct problems, and notes
_MOST_FINDINGS = 200  # distinct errors of the model that are counted
_LINES = 4  # for findings, and for meters, in the terminal


@dataclass
class Mean:
    """Over the scans in which a number was known."""

    total: float = 0.0
    count: int = 0

    def add(self, number: float | None) -> None:
        if number is not None and math.isfinite(number):
            self.total += number
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class Tally:
    """What a stream came to. Only the gaps of simulated scans take more memory as it goes on."""

    about: dict[str, Any] = field(default_factory=dict)
    scans: int = 0
    sound: int = 0
    seen: int = 0  # the scans that this rank took part in
    rounds: int = 0
    bytes_sent: int = 0
    bad_readings: int = 0
    dropped_out: int = 0
    problems: dict[str, str] = field(default_factory=dict)  # each with the time it first showed
    notes: dict[str, str] = field(default_factory=dict)  # likewise
    scans_with_notes: int = 0
    cut_short: str = ""  # the error in the scans that ended the stream
    findings: int = 0
    model_findings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by kind and element
    bad_meters: dict[str, dict[str, Any]] = field(default_factory=dict)  # if health cannot tell
    noise_scale: Mean = field(default_factory=Mean)
    trusted_share: Mean = field(default_factory=Mean)
    health: HealthDigest | None = None
    gaps: StreamGaps = field(default_factory=StreamGaps)
    has_files: bool = False
    last: Estimate | None = None
    simulation: str = ""  # what is simulated, in words

    @property
    def troubled(self) -> int:
        """Scans that cannot be trusted, or that this rank missed."""
        return self.scans - self.sound

    def add(self, estimate: Estimate, per_area: bool = False) -> None:
        """With `per_area` the bus table is not read."""
        context = estimate.context
        self.about = {"case": context.case, "method": estimate.method}
        self.about |= {"model": context.settings.model, "areas": len(context.layout.names)}
        self.about |= {"ranks": context.ranks, "simulated": context.simulated}
        if context.simulated:
            self.simulation = SIMULATED_SCANS if context.simulates_scans else SIMULATED_METERS
        if estimate.number > self.scans:
            own = ", ".join(outcome.part.name for outcome in estimate.gathered.outcomes)
            self.problems[f"area {own} was silent, and is back"] = str(estimate.time)
        self.scans = estimate.number + 1
        self.seen += 1
        self.sound += not estimate.problems
        self.rounds += estimate.rounds
        self.bytes_sent += estimate.bytes_sent
        self.bad_readings += estimate.bad_readings
        self.dropped_out += estimate.meter_counts.get("dropped_out", 0)
        for reason in estimate.reasons:
            if len(self.problems) < _SHOWN or reason.trouble is Trouble.SILENT_AREAS:
                self.problems.setdefault(str(reason), str(estimate.time))
        self.scans_with_notes += bool(estimate.notes)
        for note in estimate.notes:
            if len(self.notes) < _SHOWN:
                self.notes.setdefault(note, str(estimate.time))
        if estimate.converged:
            self.noise_scale.add(estimate.noise_scale)
        if not (per_area or context.settings.tracks):
            self.trusted_share.add(estimate.trusted_share)
        self._add_findings(estimate)
        self.gaps.add(estimate, self.rounds, self.bytes_sent)

    def _add_findings(self, estimate: Estimate) -> None:
        """An error of the model comes back in scan after scan, and is told once."""
        self.findings += len(estimate.finding_records)
        for finding in estimate.finding_records:
            is_meter = finding.kind is Kind.METER
            # The method online leaves no residuals from which meter health could name it.
            if not finding.applied or (is_meter and not estimate.context.settings.tracks):
                continue
            entries = self.bad_meters if is_meter else self.model_findings
            key = f"{finding.kind} of {subject(finding)}"
            if key in entries or len(entries) < _MOST_FINDINGS:
                entry = entries.setdefault(key, {"first": estimate.time, "scans": 0})
                entry["scans"] += 1
                entry["last"] = estimate.time
                entry["text"] = describe(finding) + ("" if finding.certain else "; not certain")

    @property
    def recurring(self) -> list[dict[str, Any]]:
        """The errors of the model in their latest words, the most frequent first."""
        return sorted(self.model_findings.values(), key=lambda entry: -entry["scans"])

    @property
    def remarks(self) -> list[str]:
        """On the trusted share and the noise, where there is something to say."""
        share, noise = self.trusted_share.value, self.noise_scale.value
        trust = "" if share is None else f"Buses trusted: {percent(share)} on average"
        return [text for text in (trust, noise_text(noise or math.nan)) if text]

    def summary(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("scans", "rounds", "bytes_sent")}
        return {
            "version": 1,
            **self.about,
            "converged": not (
                self.troubled or self.cut_short or METHODS[self.about["method"]]().tracks
            ),
            **counts,
            "scans_with_problems": self.troubled,
            "bad_readings": self.bad_readings,
            "dropped_out": self.dropped_out,
            "problems": [f"at {time}: {problem}" for problem, time in self.problems.items()],
            "cut_short": self.cut_short or None,
            "scans_with_notes": self.scans_with_notes,
            "notes": [f"at {time}: {note}" for note, time in self.notes.items()],
            "noise_scale": self.noise_scale.value,
            "trusted_share": self.trusted_share.value,
            "finding_count": self.findings,
            "model_findings": self.recurring,
            **({"bad_meters": list(self.bad_meters.values())} if self.bad_meters else {}),
            "unhealthy_meters": self.health.unhealthy if self.health else [],
            **(self.gaps.summary() if self.gaps else {}),
        }

    def text(self) -> str:
        about = self.about
        lines = [
            f"{about['case']}: {self.scans} scans, {about['model'].upper()} by {about['method']}, "
            f"{counted(about['areas'], 'area')} on {counted(about['ranks'], 'rank')}",
            f"{self.rounds / self.scans:.1f} rounds and {self.bytes_sent / self.scans:,.0f} bytes "
            f"a scan; in all {self.bad_readings} bad readings and {self.dropped_out} blank values",
            self._verdict,
            *(f"  {problem}" for problem in self.summary()["problems"]),
        ]
        lines += [
            *self.remarks,
            *self._finding_lines(),
            *self._bad_meter_lines(),
            *self._health_lines(),
        ]
        if self.notes:
            lines.append(f"Notes on {counted(self.scans_with_notes, 'scan')}:")
            lines += [f"  {note}" for note in self.summary()["notes"]]
        if self.gaps:
            lines += self.gaps.lines()
            lines += [] if self.has_files else ["With --out DIR these are drawn in gaps.png."]
        if self.simulation:
            lines.append(self.simulation)
        return "\n".join(map(printable, lines))

    @property
    def _verdict(self) -> str:
        if self.troubled:
            return f"NOT TRUSTED: {self.troubled} scans"
        if self.bad_meters:
            return "Bad readings were found and left out. No scan had any other problem."
        return "No scan had a problem."

    def _bad_meter_lines(self) -> list[str]:
        texts = [
            f"in {counted(each['scans'], 'scan')} from {each['first']}: {each['text']}"
            for each in sorted(self.bad_meters.values(), key=lambda entry: -entry["scans"])
        ]
        return ["Bad meters:", *_first(texts, "findings.csv")] if texts else []

    def _finding_lines(self) -> list[str]:
        texts = [f"in {counted(each['scans'], 'scan')}: {each['text']}" for each in self.recurring]
        return ["Findings in the model:", *_first(texts, "findings.csv")] if texts else []

    def _health_lines(self) -> list[str]:
        if self.health is None:
            return []
        if not self.health.unhealthy:
            return ["No meter is biased, noisy or frozen."] if self.health.checked else []
        texts = []
        for each in self.health.unhealthy:
            name = ", ".join(filter(None, (f"meter {each['meter']}", each["measures"])))
            texts.append(f"{each['status']}: {name}: {each['text']}")
        return [f"Unhealthy meters: {len(texts):,}", *_first(texts, "meter_health.csv")]


def _first(texts: list[str], file: str) -> list[str]:
    lines = [f"  {text}" for text in texts[:_LINES]]
    if len(texts) > _LINES:
        lines.append(f"  and {len(texts) - _LINES:,} more: see {file} under --out")
    return lines


def record_stream(
    estimates: Iterable[Estimate],
    transport: Transport,
    out: Path | None,
    per_area: bool,
    command: str,
    estimator: Estimator | None = None,
    pairs: Sequence[Pair] | None = None,
    flows: bool = False,
) -> Tally:
    """Run the stream. Whichever rank leads at the time appends to the common files.

    The `estimator` that gives the estimates knows the health of its meters.
    """
    tally = Tally(gaps=StreamGaps(pairs), has_files=out is not None)
    is_split = estimator is not None and estimator.is_split
    recorder = Recorder(out, per_area, is_split, flows) if out else None
    scans = iter(estimates)
    with progress(None, "scans") as bar:
        while True:
            try:
                estimate = next(scans)
            except StopIteration:
                break
            except InputError as error:  # the scans before it still get their summary and report
                tally.cut_short = str(error)
                break
            tally.add(estimate, per_area)
            tally.last = estimate
            bar.update()
            if recorder:
                recorder.record(estimate, transport.leads)
    if tally.scans and estimator and estimator.monitor:
        tally.health = HealthDigest(estimator.monitor)
        if out and (per_area or is_split):
            tally.health.write_own(out)
        elif out and transport.leads:
            tally.health.write_common(out)
    if out and tally.scans and transport.leads:
        _conclude(out, tally, command)
    return tally


def _conclude(out: Path, tally: Tally, command: str) -> None:
    from gridest.report.stream_page import Found, write_stream_report  # matplotlib, on one rank

    summary = json.dumps(tally.summary(), indent=2) + "\n"
    files = {"summary.json": summary.encode()} | (tally.gaps.files() if tally.gaps else {})
    write_together({out / name: content for name, content in files.items()})
    assert tally.last is not None
    context, gaps = tally.last.context, tally.gaps.digest() if tally.gaps else None
    found = Found(tally.remarks, tally.recurring, tally.health, gaps)
    has_magnitudes = context.settings.grid_model.has_magnitudes
    write_stream_report(
        out, context.case, command, tally.simulation, tally.cut_short, found, has_magnitudes
    )
