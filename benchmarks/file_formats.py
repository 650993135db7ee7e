"""The time to read and write each kind of file: `python benchmarks/file_formats.py [CASE ...]`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandapower
import pandas as pd
import pypowsybl
from common import header, ms, row, source
from scipy.io import loadmat

import gridest
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.scans import read_scans

CASES = ("case300.m", "case2869pegase.m")
SCANS = 20
LOADERS = {
    ".json": lambda path: pandapower.from_json(str(path)),
    ".m": None,
    ".mat": loadmat,
    ".xiidm": pypowsybl.network.load,
    ".zip": pypowsybl.network.load,
}


def best(work, seconds=1.0):
    """The least processor time, of as many runs as begin within `seconds`."""
    times = []
    while sum(times) < seconds:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def grid_jobs(case, meters, folder):
    """Each job is its name, our work, and what the format's usual library takes to load it."""
    estimate = gridest.estimate(case, meters, method="central")
    for suffix, load in LOADERS.items():
        path = folder / f"solved{suffix}"
        yield f"Export as {suffix}", lambda path=path: estimate.export(path), None
        peer = load and (lambda load=load, path=path: load(path))
        yield f"Read the grid from {suffix}", lambda path=path: gridest.load_case(path), peer


def meter_jobs(case, meters, folder):
    text, book = folder / "meters.csv", folder / "meters.xlsx"
    meters.to_csv(text, index=False)
    meters.to_excel(book, index=False)
    yield "Meters from CSV", lambda: resolve(text, case.grid), lambda: pd.read_csv(text)
    yield "Meters from .xlsx", lambda: resolve(book, case.grid), lambda: pd.read_excel(book)


def scan_jobs(case, meters, folder):
    rows, grid = resolve(meters, case.grid).rows, case.grid
    values = np.random.default_rng(0).normal(meters.value, meters.std_dev, (SCANS, len(meters)))
    wide = pd.DataFrame(values.round(6), columns=gridest.scan_columns(rows)).rename_axis("time")
    statuses = pd.DataFrame(1, wide.index, [f"branch.{each}.closed" for each in grid.branches.ids])
    long = wide.rename_axis(columns="name").stack().to_frame("value").assign(quality="good")
    tables = {"wide": wide, "wide, with all statuses": wide.join(statuses), "long": long}
    path = folder / "scans.csv"
    for form, table in tables.items():
        table.to_csv(path)
        ours = lambda: list(read_scans(path, rows, grid))  # noqa: E731
        yield f"{SCANS} scans, {form}", ours, lambda: pd.read_csv(path)


def area_jobs(case, meters, folder):
    areas = folder / "areas"
    yield "Prepare one area file", lambda: gridest.prepare(case, folder / "a.npz", meters), None
    yield "Split into 8 area files", lambda: gridest.split(case, areas, meters, areas=8), None
    yield "Estimate from those files", lambda: gridest.estimate(areas), None
    yield (
        "The same with a meter table",
        lambda: gridest.estimate(areas, folder / "meters.csv"),
        None,
    )
    yield "Estimate from memory", lambda: gridest.estimate(case, meters, areas=8), None


def timings(names=CASES):
    """Reading and writing files, beside what pandas, pandapower, SciPy or PowSyBl takes to load."""
    header(timings.__doc__, "Case", "Meters", "Work", "gridest", "The library")
    for name in names:
        case = gridest.load_case(source(name))
        meters = gridest.simulate(case, plan="full").table
        with tempfile.TemporaryDirectory() as folder:
            for jobs in (grid_jobs, meter_jobs, scan_jobs, area_jobs):
                for work, ours, peer in jobs(case, meters, Path(folder)):
                    times = ms(best(ours)), ms(best(peer)) if peer else ""
                    row(name, f"{len(meters):,}", work, *times)


if __name__ == "__main__":
    timings(sys.argv[1:] or CASES)
