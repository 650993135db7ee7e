"""What the benchmarks of live services share: reading a running service's files and costs."""

import os
import sys
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd

LONGEST_START = 600  # seconds
DIRECT = build_opener(ProxyHandler({}))

# For the services, which inherit it.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def frames_of(site):
    """What a service has written so far, in the order of its files."""
    paths = [path for path in sorted(site.results.glob("*/frames.csv")) if path.stat().st_size]
    if not paths:
        return pd.DataFrame(columns=["time", "number", "trusted", "delay", "joint", "published"])
    frames = pd.concat([pd.read_csv(path, dtype={"notes": str}) for path in paths])
    is_without = frames.notes.fillna("").str.contains("without area|left out")
    frames["joint"] = frames.trusted.astype(bool) & ~is_without
    frames["published"] = frames.time + frames.delay
    return frames


def await_joining(deployment, services):
    deadline = time.monotonic() + LONGEST_START
    for area, site in deployment.sites.items():
        while frames_of(site).joint.tail(30).sum() < 30:
            if not services[area].is_running or time.monotonic() > deadline:
                sys.exit(f"area {area} did not join:\n{services[area].last_words()}")
            time.sleep(1)


def disorder(frames):
    """How many frames were written twice or out of order."""
    return int((np.diff(frames.number) <= 0).sum())


def missed(frames, start, end, rate):
    return len(set(range(int(start * rate), int(end * rate))) - set(frames.number))


def cpu_seconds(child):
    user, system = Path(f"/proc/{child.process.pid}/stat").read_text().rsplit(")")[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
