"""Live services on real sockets, with simulated PMUs: `python benchmarks/live_speed.py [PART]`."""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from urllib.error import URLError

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from common import BIN, header, ms, row
from live_common import DIRECT, LONGEST_START, await_joining, cpu_seconds, frames_of, missed

import gridest
from gridest.live.demo.deployment import Deployment

SECONDS, ALONE_SECONDS = 60, 30
DELAY = 0.02


class Relays:
    """Each carries one service's connection to another, `DELAY` late in both directions."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def route(self, caller, callee, address):
        async def connect(reader, writer):
            try:
                far_reader, far_writer = await asyncio.open_connection(*address)
                await asyncio.gather(
                    self._carry(reader, far_writer), self._carry(far_reader, writer)
                )
            except OSError:
                writer.close()

        opening = asyncio.start_server(connect, address[0], 0)
        server = asyncio.run_coroutine_threadsafe(opening, self._loop).result()
        return server.sockets[0].getsockname()

    async def _carry(self, reader, writer):
        while data := await reader.read(1 << 20):
            self._loop.call_later(DELAY, writer.write, data)
        self._loop.call_later(DELAY, writer.close)


def column(deployment, name, times):
    """One quantity of all areas' result files, by frame and bus."""
    areas = [
        pd.concat(
            pd.read_csv(path, index_col="time") for path in site.results.glob(f"*/{name}.csv")
        )
        for site in deployment.sites.values()
    ]
    return pd.concat([area.reindex(times) for area in areas], axis=1).rename(columns=int)


def neighbours(folder):
    """Four services of case1354pegase, 30 frames a second, 20 ms each way between them."""
    route = Relays().route
    deployment = Deployment("case1354pegase", folder, 4, faults=False, results=True, route=route)
    simulation, sites = deployment.simulation, deployment.sites
    with ExitStack() as stack:
        stack.enter_context(deployment.start_pmus())
        services = {area: stack.enter_context(deployment.start_service(area)) for area in sites}
        await_joining(deployment, services)
        start, before = time.time(), sum(map(cpu_seconds, services.values()))
        time.sleep(SECONDS)
        cores = (sum(map(cpu_seconds, services.values())) - before) / SECONDS / len(sites)
        time.sleep(1)

    written = [frames_of(site) for site in sites.values()]
    lost = sum(missed(frames, start, start + SECONDS, simulation.rate) for frames in written)
    frames = pd.concat(written).query("@start <= time < @start + @SECONDS")
    delay = frames.groupby("number").delay.max()
    times = frames.groupby("number").time.first()
    names = ["vm_pu", "va_degree", "vm_std_pu", "va_std_degree"]
    ours = np.stack([column(deployment, name, times).sort_index(axis=1) for name in names], axis=2)

    case = deployment.case
    central = gridest.Estimator(case, deployment.meters, method="central", bad_data="keep")
    slack = np.nanargmax(case.grid.nodes.slack_angle)
    gaps, errors = [], []
    for number, own in zip(times.index, ours, strict=True):
        expected = central.solve(simulation.values(number)).bus.sort_index()
        std_devs = expected[names[2:]].to_numpy().clip(min=1e-9)
        gaps.append(
            np.nan_to_num(abs(own[:, :2] - expected[names[:2]]) / std_devs, nan=np.inf).max()
        )
        truth = simulation.truth(number)
        truth *= np.exp(1j * (case.grid.nodes.slack_angle[slack] - np.angle(truth[slack])))
        truth = truth[case.grid.buses.node[np.argsort(case.grid.buses.index)]]
        error = own[:, :2] - np.column_stack([abs(truth), np.degrees(np.angle(truth))])
        errors.append(error / np.where(own[:, 2:] > 1e-7, own[:, 2:], np.nan))
    by_bus = np.sqrt(np.nanmean(np.square(errors), axis=0))

    header(neighbours.__doc__, "Measure", "result")
    row(
        "Frames not estimated, in any area", f"{lost} of {len(sites) * SECONDS * simulation.rate:,}"
    )
    is_good = (np.array(gaps) <= 0.1) & (delay <= 0.3)
    row("Frames with every bus within 0.1 deviations, in 300 ms", f"{is_good.mean():.2%}")
    row(
        "A frame's largest gap: median, 99%",
        "{:.3f}, {:.3f}".format(*np.quantile(gaps, [0.5, 0.99])),
    )
    row(
        "Delay of the last area: median, 99%",
        "{:.0f} ms, {:.0f} ms".format(*1e3 * delay.quantile([0.5, 0.99])),
    )
    for name, ratios in zip(("magnitudes", "angles"), by_bus.T, strict=True):
        span = f"{np.nanmin(ratios):.2f} to {np.nanmax(ratios):.2f}"
        row(f"Error over stated deviation, bus by bus: {name}", span)
    row("Frames with a finding, all of them false", f"{(frames.findings > 0).sum()}")
    row("Each service's share of a core", f"{cores:.2f}")


def metric(url, name):
    """From a service's `/metrics`. It is 0 until the service answers."""
    try:
        with DIRECT.open(f"{url}metrics") as answer:
            return float(re.search(rf"^gridest_{name}{{.*}} (.*)", answer.read().decode(), re.M)[1])
    except URLError:
        return 0.0


def await_estimate(url):
    deadline = time.monotonic() + LONGEST_START
    while not metric(url, "frames_estimated_total"):
        if time.monotonic() > deadline:
            sys.exit(f"the service at {url} gave no estimate")
        time.sleep(0.02)


def alone(folder):
    """One service of case9241pegase, 60 frames a second."""
    columns = "frames estimated", "skipped", "share of a core"
    header(alone.__doc__, "Result files", "A bad meter every 20 s", *columns)
    for results, faults in ((False, False), (False, True), (True, False)):
        deployment = Deployment(
            "case9241pegase", folder, 1, rate=60, faults=faults, results=results
        )
        (site,) = deployment.sites.values()

        def counts(url=site.url):
            return np.array([metric(url, f"frames_{n}_total") for n in ("estimated", "skipped")])

        with deployment.start_pmus(), deployment.start_service(site.name) as service:
            await_estimate(site.url)
            time.sleep(2)
            before, used = counts(), cpu_seconds(service)
            time.sleep(ALONE_SECONDS)
            cores = (cpu_seconds(service) - used) / ALONE_SECONDS
            choices = ("yes" if choice else "no" for choice in (results, faults))
            row(*choices, *(f"{n:,.0f}" for n in counts() - before), f"{cores:.2f}")


def demo_seconds(case):
    began = time.perf_counter()
    with subprocess.Popen(
        [BIN / "gridest", "demo", case], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            said = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            urls = re.findall(r"http://\S+", said)
            assert urls, said
            for url in urls:
                await_estimate(url)
            return time.perf_counter() - began
        finally:
            demo.terminate()


def serve_seconds(case, folder):
    deployment = Deployment(case, folder / case, 1)
    (site,) = deployment.sites.values()
    with deployment.start_pmus():
        time.sleep(2)
        began = time.perf_counter()
        with deployment.start_service(site.name):
            await_estimate(site.url)
            return time.perf_counter() - began


def start(folder):
    """From the command to the first estimate, best of two."""
    header(start.__doc__, "Case", "`gridest serve`, one area", "`gridest demo`, all of four areas")
    for case in ("case118", "case9241pegase"):
        serving = min(serve_seconds(case, folder) for _ in range(2))
        row(case, ms(serving), ms(min(demo_seconds(case) for _ in range(2))))


if __name__ == "__main__":
    parts = {"neighbours": neighbours, "alone": alone, "start": start}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
