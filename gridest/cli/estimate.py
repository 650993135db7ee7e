"""`gridest CASE`."""

import json
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gridest.cli import options
from gridest.cli.export import Exporter
from gridest.cli.output import holding
from gridest.cli.startup import defer_unused_parts_of_numpy, lasting_objects
from gridest.core.errors import InputError
from gridest.core.transport import world
from gridest.core.transport.membership import RankLost
from gridest.power.settings import Settings
from gridest.report.folder import spare_inputs

if TYPE_CHECKING:
    from gridest.power.estimator import Estimator
    from gridest.power.results.estimate import Estimate

_EXAMPLES = """\b
Examples:
  mpirun -n 8 gridest case118
  mpirun -n 8 gridest case118 --model dc --method online --scans 400 --out results
  gridest grid.json --measurements meters.csv --areas areas.csv --out results
  gridest model.zip --measurements meters.csv --export solved.zip
  gridest case300 --model dc --plan scada --link-failure 0.3
  mpirun -n 8 gridest areas/ --scans 'scans-{area}.csv' --out results

\b
Other commands, each with its own --help:
  gridest prepare CASE --out F   an operator's area file, from its own model
  gridest split CASE --out DIR   one file for each operator
  gridest serve FILE.toml        one operator's live service
  gridest keygen NAME            the keys for that service
  gridest compare CASE           several methods on the same measurements
  gridest demo CASE              live services with simulated PMUs
  gridest cases                  the bundled cases
  gridest learn DATASET          decentralized federated learning

\b
Exit status: 0 for an estimate that can be trusted, 1 for one that cannot,
2 for bad input."""


@click.command(cls=options.GroupedCommand, epilog=_EXAMPLES)
@options.case_options
@options.internal_option
@options.method_option
@options.solver_options
@options.failure_options
@options.option(
    "Streams",
    "--scans",
    "FILE|N",
    "A time series of values for the meters, or a number of scans to simulate.",
)
@options.option(
    "Streams", "--hold", "SECONDS", "How long a blank means the meter's last value.", type=float
)
@options.option("Streams", "--memory", "N", "Scans that the method online remembers.", type=int)
@options.option("Streams", "--flows", None, "Also write each scan's branch flows, to flows.csv.")
@options.out_option("Write the result files and report.html.")
@options.overwrite_option
@options.option(options.OUTPUT, "--per-area", None, "Each area writes its own; none is gathered.")
@options.export_options
@options.pairs_option
@options.json_option
@options.verbose_option
@click.version_option(package_name="gridest")
def estimate(
    case: str,
    outages: Sequence[str],
    scans: str | None,
    hold: float | None,
    out: Path | None,
    overwrite: bool,
    per_area: bool,
    flows: bool,
    export: Path | None,
    trusted_part: bool,
    pairs: list[tuple[int | str, int | str]] | None,
    as_json: bool,
    **chosen: Any,
) -> int:
    """Estimate the state of a grid whose areas talk only to their neighbours.

    CASE is the name of a pandapower.networks case, a pandapower .json, a MATPOWER .m or .mat, a
    CGMES .zip, a PSS/E .raw, a UCTE .uct, an .xiidm, or a folder of area files.
    """
    settings = Settings(**{name: chosen[name] for name in Settings.__dataclass_fields__})
    silent = dict(map(_outage, outages))
    if per_area and out is None:
        raise InputError("--per-area needs --out")
    if overwrite and out is None:
        raise InputError("--overwrite needs --out")
    if flows and (out is None or scans is None):
        raise InputError("--flows needs --scans and --out")
    if hold is not None and scans is None:
        raise InputError("--hold needs --scans")
    if settings.tracks and scans is None:
        raise InputError(f"the method {settings.method} needs --scans")
    source = int(scans) if scans and re.fullmatch(r"-?[0-9]{1,18}", scans) else scans
    if out:
        spare_inputs(out, chosen | {"scans": source})
    inputs = [case, scans, *chosen.values()]
    exporter = Exporter(export, trusted_part)
    exporter.check(case, settings, inputs, out, per_area)
    defer_unused_parts_of_numpy()
    with lasting_objects():
        from gridest.power.estimator import Estimator

    collect = ("counts",) if per_area else None
    estimator = Estimator(case, collect=collect, leader_only=True, **chosen)
    exporter.check_model(estimator.context.study)
    with holding(out, may_have_history=overwrite):
        if scans is None:
            result = estimator.solve(silent=[a for a, during in silent.items() if 0 in during])
            status = _report(estimator, result, out, per_area, pairs, as_json, chosen)
            status = max(status, exporter.write(result))
            return _wait_for_all(status, chosen["timeout"])
        from gridest.report.stream import record_stream

        estimates = estimator.stream(
            source, outages=silent, collect=exporter.tables + ("branches",) * flows, hold=hold
        )
        command = options.command_line()
        tally = record_stream(estimates, world(), out, per_area, command, estimator, pairs, flows)
        if world().leads and not tally.cut_short:
            print(json.dumps(tally.summary(), indent=2) if as_json else tally.text(), flush=True)
        # The scans that an outside rank missed are judged by the ranks that had them.
        troubled = tally.troubled if estimator.holds_internal else tally.seen - tally.sound
        status = max(1 if troubled else 0, exporter.write(tally.last))
        status = _wait_for_all(status, chosen["timeout"])
        if tally.cut_short:
            raise InputError(tally.cut_short)
        return status


def _wait_for_all(status: int, timeout: float) -> int:
    """The worst status, once the ranks that write have done so."""
    with world().watching(20 * timeout):
        try:
            return max(world().allgather(status, int))
        except RankLost:
            world().regroup(sys.maxsize)  # tells a rank that wakes only now that all is done
            return 1


def _report(
    estimator: "Estimator",
    result: "Estimate",
    out: Path | None,
    per_area: bool,
    pairs: list[tuple[int | str, int | str]] | None,
    as_json: bool,
    chosen: dict[str, Any],
) -> int:
    if result.gathered.missed:  # the others have written and printed their result
        return 1 if estimator.holds_internal else 0
    # A stream's history is in `out` by now only if it is to be replaced.
    if out and (per_area or estimator.is_split):
        from gridest.report.files import write_own

        write_own(result, out, overwrite=True)
    if not world().leads:
        return 0
    from gridest.report.terminal import summary_text

    text = json.dumps(result.summary(), indent=2) if as_json else summary_text(result, pairs)
    if out:
        from gridest.report.files import write_results

        write_results(result, out, pairs, chosen, options.command_line(), overwrite=True)
    print(text, flush=True)
    return 0 if result.trusted else 1


def _outage(text: str) -> tuple[str, range]:
    if during := re.fullmatch(r"(.+):(\d+)(-(\d*))?", text):
        area, first, is_span, last = during.groups()
        return area, range(int(first), int(last or sys.maxsize - 1 if is_span else first) + 1)
    return text, range(sys.maxsize)
