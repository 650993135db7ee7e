"""The command line: parses options and calls the library."""

import gc
import os
import signal
import sys
from importlib import import_module

# Nothing slow is imported here: until `main` runs, Ctrl-C gives a traceback.
from gridest.cli.interrupt import Interrupt
from gridest.cli.standard_streams import StandardStreams
from gridest.cli.startup import on_roomy_stack

# Anything else is a case to estimate.
COMMANDS = ("prepare", "split", "compare", "cases", "learn", "demo", "keygen", "serve")
_INTERRUPTED = 130, "gridest: interrupted"


@on_roomy_stack
def main() -> None:
    """Run a command, and end every rank with one message and one status."""
    interrupt = Interrupt()
    streams = StandardStreams()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy starts its threads
    gc.set_threshold(50_000)  # importing numba and pandapower makes many objects, and no garbage
    from gridest.core.errors import InputError
    from gridest.core.transport import world
    from gridest.core.transport.launcher import launched

    try:
        transport = world()
    except InputError as error:
        if launched().rank == 0:
            print(f"gridest: {error}", file=sys.stderr)
        sys.exit(2)

    try:
        with interrupt.allowed():
            status, words = _run(sys.argv[1:] or ["--help"], transport.leads)
            failure = streams.failure()
        if failure and not words:
            status, words = 2, f"gridest: {failure}"
    except KeyboardInterrupt:
        status, words = _INTERRUPTED
    if interrupt.happened:  # a library may have turned it into an error of its own
        status, words = _INTERRUPTED
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # nor need they be visited on the way out
    sys.exit(transport.leave(status, words))


def _run(arguments: list[str], leads: bool) -> tuple[int, str]:
    import traceback

    import click

    from gridest.core.errors import GridestError, InputError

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
        return 2 if isinstance(error, InputError) else 1, f"gridest: {_printable_lines(str(error))}"
    except click.Abort:
        return _INTERRUPTED
    except Exception:
        return 1, traceback.format_exc().rstrip()


def _printable_lines(message: str) -> str:
    """A table's bad rows come one to a line."""
    from gridest.report.text import printable

    return "\n".join(map(printable, message.split("\n")))
