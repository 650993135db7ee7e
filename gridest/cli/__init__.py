"""The command line: parses options and calls the library."""

import gc
import os
import signal
import sys
import traceback
from importlib import import_module

import click

from gridest.core.errors import GridestError, InputError
from gridest.report.text import printable

COMMANDS = ("split", "compare", "cases", "learn")  # anything else is a case to estimate


def main() -> None:
    """Run a command, and end every rank with one message and one status."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy starts its threads
    gc.set_threshold(50_000)  # importing numba and pandapower makes many objects, and no garbage
    from gridest.core.transport import launched, world

    try:
        transport = world()
    except InputError as error:
        if launched()[0] == 0:
            print(f"gridest: {error}", file=sys.stderr)
        sys.exit(2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    status, words = _run(sys.argv[1:] or ["--help"], transport.leads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # nor need they be visited on the way out
    sys.exit(transport.leave(status, words))


def _run(arguments: list[str], leads: bool) -> tuple[int, str]:
    name, program = "estimate", "gridest"
    if arguments[0] in COMMANDS:
        name, *arguments = arguments
        program += f" {name}"
    if not leads and {"--help", "-h", "--version"} & set(arguments):
        return 0, ""
    try:
        command = getattr(import_module(f"gridest.cli.{name}"), name)
        status = command.main(
            arguments, program, standalone_mode=False, help_option_names=["-h", "--help"]
        )
        return status or 0, ""
    except click.ClickException as error:
        return 2, f"gridest: {error.format_message()} (see {program} --help)"
    except GridestError as error:
        return 2 if isinstance(error, InputError) else 1, f"gridest: {printable(str(error))}"
    except (KeyboardInterrupt, click.Abort):
        return 130, "gridest: interrupted"
    except Exception:
        return 1, traceback.format_exc().rstrip()
