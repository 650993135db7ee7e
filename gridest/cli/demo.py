"""`gridest demo`."""

import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from gridest.cli.startup import lasting_objects
from gridest.core.errors import InputError
from gridest.core.files import locked
from gridest.core.transport import world
from gridest.live.extra import require_extra

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(epilog="Example: gridest demo case118", context_settings={"show_default": True})
@click.argument("case")
@click.option(
    "--areas",
    metavar="N|case|FILE",
    default="4",
    help="Partition automatically, by the case's own areas, or by a bus,area table.",
)
@click.option(
    "--rate", metavar="N", type=click.IntRange(1, 240), default=30, help="Frames a second."
)
@click.option(
    "--transport", type=click.Choice(["tcp", "udp"]), default="tcp", help="Of the PMUs' streams."
)
@click.option("--seed", metavar="N", type=int, default=0, help="For every random draw.")
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the area files, keys, configurations, logs and results here. By default "
    "they are temporary, and no results are written.",
)
def demo(case: str, areas: str, rate: int, transport: str, seed: int, out: Path | None) -> None:
    """Run a service for each area of CASE on this machine, fed by simulated PMUs.

    It prints the address of each area's page, and each fault that it puts into the measurements.
    Ctrl-C ends it.
    """
    if world().size > 1:
        raise InputError("the demo starts its own processes: run it without mpirun")
    require_extra()
    with lasting_objects():
        from gridest.live.demo.deployment import Deployment
        from gridest.live.demo.show import show

    for number in _ENDINGS:
        signal.signal(number, _end)
    with ExitStack() as held:
        folder = out or Path(held.enter_context(TemporaryDirectory(prefix="gridest-demo-")))
        held.enter_context(locked(folder))
        click.echo("Starting the services ...")
        deployment = Deployment(
            case, folder, areas, rate=rate, seed=seed, transport=transport, results=bool(out)
        )
        show(deployment, click.echo)


def _end(*_: object) -> None:
    for number in _ENDINGS:  # a second one must not cut the cleaning up short
        signal.signal(number, signal.SIG_IGN)
    sys.exit(0)
