"""Two live services on simulated PMUs, for long: `python benchmarks/live_long.py [FRAMES]`."""

import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import header, row
from live_common import await_joining, cpu_seconds, disorder, frames_of

from gridest.live.demo.deployment import Deployment

RATE = 120
LOOKS = 20  # at the memory


def resident(child):
    status = Path(f"/proc/{child.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1e3


def long_run(folder, count):
    """Two services on the loopback, with a faulty channel a quarter of the time."""
    deployment = Deployment("case14", folder, 2, rate=RATE, results=True)
    sites = deployment.sites
    with ExitStack() as stack:
        stack.enter_context(deployment.start_pmus())
        services = {area: stack.enter_context(deployment.start_service(area)) for area in sites}
        await_joining(deployment, services)
        memory = {area: [] for area in sites}
        before = {area: cpu_seconds(service) for area, service in services.items()}
        for _ in range(LOOKS):
            time.sleep(count / RATE / LOOKS)
            for area, service in services.items():
                memory[area].append(resident(service))
        used = {area: cpu_seconds(service) - before[area] for area, service in services.items()}
    header(
        f"Two services of case14 at {RATE} frames a second",
        "Area",
        "frames written",
        "joint and trusted",
        "skipped",
        "twice or out of order",
        "share of a core",
        "MB after a quarter",
        "a half",
        "three quarters",
        "all",
    )
    for area, site in sites.items():
        frames = frames_of(site)
        skipped = np.ptp(frames.number) + 1 - frames.number.nunique()
        quarters = [f"{part[-1]:.1f}" for part in np.array_split(memory[area], 4)]
        shares = f"{len(frames):,}", f"{frames.joint.mean():.1%}", f"{skipped:,}"
        row(area, *shares, disorder(frames), f"{used[area] * RATE / count:.2f}", *quarters)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        long_run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 100_000)
