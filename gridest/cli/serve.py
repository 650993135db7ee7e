"""`gridest serve`."""

import logging
import signal
import sys
import time
from pathlib import Path

import click

from gridest.cli.startup import lasting_objects
from gridest.live.extra import require_extra


@click.command(epilog="Example: gridest serve BE.toml")
@click.argument("config", type=click.Path(dir_okay=False, path_type=Path))
def serve(config: Path) -> None:
    """Estimate one operator's area from live feeds, together with its neighbours' services.

    CONFIG is a TOML file that names the area, the feeds and the neighbours. SIGTERM or Ctrl-C
    stops the service.
    """
    for number in (signal.SIGINT, signal.SIGTERM):  # until the service runs, and takes them over
        signal.signal(number, lambda *_: sys.exit(0))
    require_extra()
    with lasting_objects():
        from gridest.live.service import serve as run_service

    logging.Formatter.converter = time.gmtime
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ"
    )
    logging.getLogger("gridest.live").setLevel(logging.INFO)
    run_service(config)
