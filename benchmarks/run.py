"""Every benchmark, as Markdown tables: `python benchmarks/run.py [SECTION ...]`."""

import os
import subprocess
import sys

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import against_peers
import distributed
import export
import holding
import methods
import moving
import online
import scale
import sparse_plans
from common import HERE


def script(name):
    """In a process of its own: these import PyTorch or peers under the GPL, or start workers."""
    return lambda: subprocess.run([sys.executable, HERE / name], check=True)


SECTIONS = {
    "solve": against_peers.solve,
    "defaults": against_peers.defaults,
    "stream": against_peers.stream,
    "tables": against_peers.tables,
    "command": against_peers.command,
    "rounds": distributed.rounds,
    "methods": methods.comparison,
    "penalty": methods.penalty,
    "delay": distributed.delay,
    "later-scans": distributed.later_scans,
    "slow-rounds": distributed.slow_rounds,
    "many-areas": distributed.many_areas,
    "online": online.tables,
    "moving": moving.tables,
    "holding": holding.tables,
    "file-formats": script("file_formats.py"),
    "export": export.round_trips,
    "diagnosis": distributed.diagnosis,
    "projection": distributed.projection,
    "large": scale.large,
    "stages": scale.stages,
    "plans": scale.plans,
    "imports": scale.imports,
    "command-sizes": scale.command_sizes,
    "files": scale.files,
    "growth": scale.growth,
    "long-stream": scale.long_stream,
    "convergence": scale.convergence,
    "sparse-plans": sparse_plans.counts,
    "models": script("operators_models.py"),
    "live-speed": script("live_speed.py"),
    "live-failures": script("live_failures.py"),
    "live-long": script("live_long.py"),
    "live-outputs": script("live_outputs.py"),
    "verdict": script("verdict.py"),
    "core": script("core.py"),
    "learn": script("learn_speed.py"),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"no section {', '.join(unknown)}: choose from {', '.join(SECTIONS)}")
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
