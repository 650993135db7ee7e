"""Options that several commands share, and help that shows them in groups."""

import logging
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from gridest.core.transport import world
from gridest.core.weights import RULES
from gridest.power.methods import METHODS
from gridest.power.settings import Settings

Decorator = Callable[[Any], Any]


class GroupedOption(click.Option):
    def __init__(self, *arguments: Any, section: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.section = section


class GroupedCommand(click.Command):
    """Lists options under the headings of their sections."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Other"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def option(section: str, name: str, metavar: str | None, text: str, **more: Any) -> Decorator:
    """An option in a section of the help. With no `metavar` it is a flag."""
    more |= (
        {"metavar": metavar, "show_default": "default" in more} if metavar else {"is_flag": True}
    )
    return click.option(*name.split(), cls=GroupedOption, section=section, help=text, **more)


def _all(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _lower(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return text and text.lower()


def _zero_injections(context: click.Context, parameter: click.Parameter, text: str) -> Any:
    return text.split(",") if re.fullmatch(r"\d+(,\d+)*", text) else text


_NUMBER_PAIR = re.compile(r"\s*(\d+)\s*-\s*(\d+)\s*")
_TEXT_PAIR = re.compile(r"([^:]+):([^:]+)")


def _log_iterations(context: click.Context, parameter: click.Parameter, verbose: bool) -> None:
    if verbose and world().leads:
        logger = logging.getLogger("gridest")
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)


def _pairs(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    pairs = [_NUMBER_PAIR.fullmatch(pair) or _TEXT_PAIR.fullmatch(pair) for pair in text.split(",")]
    if not all(pairs):
        raise click.BadParameter("write pairs of buses as in 0-1,22-68 or north:south")
    return [(_bus(pair[1].strip()), _bus(pair[2].strip())) for pair in pairs if pair]


def _bus(text: str) -> int | str:
    """007 stays text, since a grid with text identifiers may also have a bus 7."""
    return int(text) if re.fullmatch(r"0|[1-9]\d{0,17}", text) else text


_CASE, _METHOD, _LINKS, OUTPUT = "Grid and meters", "Method", "Communication", "Output"

# Each of these gives keyword arguments of `gridest.Estimator`; `case_options` also CASE.
own_case_options = _all(
    click.argument("case"),
    option(_CASE, "--measurements", "FILE", "A measurement table, as CSV or Excel. By default the "
           "net's own, or else simulated from a power flow."),
    option(_CASE, "--model", "ac|dc", "The measurement model.", default="ac", callback=_lower),
    option(_CASE, "--zero-injections", "WHICH", "Where the injection is exactly zero: auxiliary, "
           "empty (buses with nothing attached too) or buses such as 4,9.",
           default="auxiliary", callback=_zero_injections),
    option(_CASE, "--retain", "SWITCHES", "The switches of a node-breaker model that scans and "
           "meters may name: all, or identifiers with commas between."),
    option(_CASE, "--plan", "full|scada|pmu", "Simulated meters. By default full.",
           callback=_lower),
    option(_CASE, "--noise", "X", "Simulated errors, in standard deviations. By default 1.",
           type=float),
    option(_CASE, "--seed", "N", "For every random draw.", type=int, default=0),
)  # fmt: skip
case_options = _all(
    own_case_options,
    option(_CASE, "--areas", "N|case|FILE", "Partition automatically, by the case's own areas, or "
           "by a bus,area table. By default one for each rank, or 8."),
    option(_CASE, "--links", "FILE", "Pairs of areas that talk. By default those with ties."),
)  # fmt: skip
internal_option = option(
    _CASE, "--internal", "AREAS|FILE", "The areas, such as 1,3, or a table of the buses that the "
    "verdict and the exit status answer for. By default all.",
)  # fmt: skip
method_option = option(
    _METHOD, "--method", "NAME", f"One of {', '.join(METHODS)}. By default ci, which hands over "
    "to sweep where it is slow or fails.", callback=_lower,
)  # fmt: skip
solver_options = _all(
    option(_METHOD, "--tol", "X", "The error that may remain, in rad and pu.",
           default=Settings.tol),
    option(_METHOD, "--max-rounds", "N", "Stop short after so many rounds.", type=int),
    option(_METHOD, "--bad-data", "remove|keep|huber", "Correct errors in the meters and the "
           "model, only list them, or correct the model and use Huber's estimator.",
           default=Settings.bad_data, callback=_lower),
    option(_METHOD, "--step", "X", "The step size of exact-diffusion to aug-dgm, where 1 is the "
           "inverse of the largest curvature. By default derived from the weights.", type=float),
    option(_METHOD, "--weights", "RULE", "How those methods and textbook weigh their neighbours: "
           f"one of {', '.join(RULES)}.", callback=_lower),
    option(_METHOD, "--penalty", "X", "The penalty of admm, in 1/rad². By default chosen from the "
           "areas' curvatures.", type=float),
    option(_LINKS, "--link-failure", "P", "The chance that a link is down in a round.",
           default=0.0),
    option(_LINKS, "--latency", "SECONDS", "What a message takes between your hosts. Sweeps then "
           "spend more arithmetic to save rounds.", default=0.0),
    option(_LINKS, "--delay", "SECONDS", "Simulate slow links: every round waits so long.",
           default=0.0),
    option(_LINKS, "--lag", "N", "Each message arrives up to N rounds late.", default=0),
    option(_LINKS, "--bits", "N", "Quantize consensus messages to N bits a number.", type=int),
)  # fmt: skip
failure_options = _all(
    option(_LINKS, "--timeout", "SECONDS", "Go on without a rank that is silent for so long.",
           default=30.0),
    option(_LINKS, "--outage outages", "AREA[:FIRST-LAST]", "Simulate an area falling silent, for "
           "those scans (from 0) or for all. May be repeated.", multiple=True),
)  # fmt: skip
pairs_option = option(
    OUTPUT, "--pairs", "A-B,...", "The bus pairs whose phase-angle gaps are shown.", callback=_pairs
)
export_options = _all(
    option(OUTPUT, "--export", "FILE", "Write the solved case, of a stream's last scan: .json for "
           "pandapower, .m or .mat for MATPOWER, .xiidm, or .zip for CGMES.",
           type=click.Path(path_type=Path)),
    option(OUTPUT, "--trusted-part", None, "Export the trusted buses of an estimate that is not "
           "trusted as a whole."),
)  # fmt: skip
verbose_option = option(
    OUTPUT, "--verbose", None, "Log each iteration.", callback=_log_iterations, expose_value=False
)
json_option = option(OUTPUT, "--json as_json", None, "Print the summary as JSON.")
overwrite_option = option(
    OUTPUT, "--overwrite", None, "Replace the history of a stream that is in the --out folder."
)


def out_option(text: str, **more: Any) -> Decorator:
    folder = click.Path(file_okay=False, path_type=Path)
    return option(OUTPUT, "--out", "DIR", text, type=folder, **more)


def command_line(arguments: Sequence[str] | None = None) -> str:
    """The command that would repeat this run."""
    launcher = ["mpirun", "-n", str(world().size)] if world().size > 1 else []
    return shlex.join([*launcher, "gridest", *(sys.argv[1:] if arguments is None else arguments)])
