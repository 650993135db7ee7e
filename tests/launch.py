"""Start real processes and ranks from tests."""

import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def launch(*command, ranks=1, timeout=180, **options):
    """Run a program of this environment, such as "python" or "gridest", on `ranks` ranks."""
    program = [str(BIN / command[0]), *map(str, command[1:])]
    if ranks > 1:
        program = [str(BIN / "mpirun"), "-n", str(ranks), *program]
    return subprocess.run(program, capture_output=True, text=True, timeout=timeout, **options)
