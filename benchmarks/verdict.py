"""How often the verdict is wrong, and the error named: a seeded Monte Carlo.

With no options it prints every table. With --grids, --kinds, --plans or --noise it prints the
tables of single errors for that slice, or those that --tables names.
"""

import argparse
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product, starmap
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
sys.path.append(str(Path(__file__).resolve().parents[1]))

import numpy as np
import pandas as pd
from common import header, ms, row
from verdict_trials import METHODS, attempt, by_each_method, by_pandapower, costs

from tests.power import trials
from tests.power.trials import DETECTABLE, FAINT, GRIDS, INVISIBLE, KINDS, PLANS

SEEDS = dict(zip(GRIDS, (40, 40, 24, 10, 6), strict=True))  # for each kind and plan
NOISES = (1 / 3, 0.5, 1, 2, 3)
REAL_GRIDS = ("case1354pegase", "case2869pegase", "case9241pegase")
COLUMNS = (
    *("Trials", "Invisible", "Faint", "Detectable", "Wrong, of all but the invisible"),
    *("Wrong, of the invisible", "Named, of the detectable", "Buses trusted"),
    "Good meters removed in a trial",
)


class Run:
    """The command line's choices, and the processes that work through them."""

    def __init__(self, options):
        self.options = options
        self.plans = options.plans or PLANS
        self.pool = processes(options.jobs) if options.jobs > 1 else None

    def grids(self, default):
        return self.options.grids or default

    def seeds(self, default):
        first = self.options.first_seed
        return range(first, first + (self.options.seeds or default))

    def errors(self, grid, seeds, kinds=None):
        """(grid, kind, plan, seed) of each trial."""
        wanted = self.options.kinds or kinds or KINDS
        kinds = [kind for kind in trials.kinds_of(grid) if kind in wanted]
        return list(product([grid], kinds, self.plans, self.seeds(seeds)))

    def records(self, work, jobs):
        results = (
            self.pool.map(work, *zip(*jobs, strict=True)) if self.pool else starmap(work, jobs)
        )
        records = []
        for record in results:
            records.append(record)
            if self.options.verbose and "complaint" in record:
                print(record["complaint"], flush=True)
        return pd.DataFrame(records)

    def attempts(self, jobs, noises=(1.0,)):
        jobs = [(*job, noise, self.options.method) for job in jobs for noise in noises]
        return self.records(attempt, jobs)


def processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))


def count(flags):
    flags = flags.dropna().astype(bool)
    return f"{flags.sum()} of {len(flags)} ({flags.mean():.1%})" if len(flags) else "–"


def number(value):
    return "–" if np.isnan(value) else f"{value:.2f}"


def tally(records):
    """The cells under `COLUMNS`."""
    visibility = records.visibility
    return (
        len(records),
        *((visibility == each).sum() for each in (INVISIBLE, FAINT, DETECTABLE)),
        count(records.wrong[visibility != INVISIBLE]),
        count(records.wrong[visibility == INVISIBLE]),
        count(records.named[visibility == DETECTABLE]),
        f"{records.trusted_share.mean():.1%}",
        number(records.good_removed.mean()),
    )


def one_error(run):
    jobs = [job for grid in run.grids(GRIDS) for job in run.errors(grid, SEEDS.get(grid, 2))]
    records = run.attempts(jobs, run.options.noise or (1.0,))
    for plan, of_plan in records.groupby("plan"):
        header(f"One error, plan `{plan}`", "Error", *COLUMNS)
        for kind, some in of_plan.groupby("kind", sort=False):
            row(kind, *tally(some))
        row("all", *tally(of_plan))
    header("One error, by grid", "Case", "Plan", *COLUMNS, "Median time")
    for key, some in records.groupby(["grid", "plan"], sort=False):
        row(*key, *tally(some), ms(some.seconds.median()))


def clean(run):
    jobs = [
        job
        for grid in run.grids(GRIDS)
        for job in product([grid], ["clean"], run.plans, run.seeds(SEEDS.get(grid, 2)))
    ]
    records = run.attempts(jobs, run.options.noise or NOISES)
    header(
        "Clean data: trust, and the root mean square of error over stated deviation",
        *("Noise", "Plan", "Scans trusted", "Buses trusted", "Wrong", "Noise scale found"),
        *("Magnitudes", "Angles", "Flows", "Good meters removed in a trial"),
    )
    for (noise, plan), some in records.groupby(["noise", "plan"]):
        row(
            f"{noise:.2g}",
            plan,
            count(some.trusted),
            f"{some.trusted_share.mean():.1%}",
            count(some.wrong),
            number(some.noise_scale.mean()),
            *(number(some[name].mean() ** 0.5) for name in ("magnitude", "angle", "flow")),
            number(some.good_removed.mean()),
        )


def other_noise(run):
    jobs = [
        job
        for grid in run.grids(GRIDS)
        for job in run.errors(grid, SEEDS.get(grid, 2) // 2, ("meter", "tap"))
    ]
    records = run.attempts(jobs, run.options.noise or (1 / 3, 1, 3))
    title = "The same errors under other noise (sized and classed by the stated deviations)"
    header(title, "Error", "Plan", "Noise", *COLUMNS)
    for (kind, plan, noise), some in records.groupby(["kind", "plan", "noise"]):
        row(kind, plan, f"{noise:.2g}", *tally(some))


def real(run):
    jobs = [
        job
        for grid in run.grids(REAL_GRIDS)
        for job in product([grid], ["real"], run.plans, run.seeds(SEEDS.get(grid, 2)))
    ]
    records = run.attempts(jobs, (1.5,))
    header(
        "A real scan: noise 1.5, 0.5% gross errors, 2% drop-outs, three taps and a status wrong",
        *("Case", "Plan", "Scans", "Buses trusted", "At least", "Wrong, of those", "At most"),
        *("Gross errors named", "Taps and statuses named", "Good meters removed", "Median time"),
    )
    for key, some in records.groupby(["grid", "plan"], sort=False):
        trusted = some.trusted_share
        wrong = (some.wrong_share * trusted).sum() / trusted.sum() if trusted.any() else 0
        row(
            *key,
            len(some),
            f"{trusted.mean():.1%}",
            f"{trusted.min():.1%}",
            f"{wrong:.2%}",
            f"{some.wrong_share.max():.2%}",
            f"{some.meters_named.mean():.0%}",
            f"{some.model_named.mean():.0%}",
            number(some.good_removed.mean()),
            ms(some.seconds.median()),
        )


def cost(run):
    header(
        "The cost of a real scan",
        *("Case", "Plan", "Call", "Clean scan", "Real scan", "In clean estimates"),
        *("Resident peak before estimating", "Resident peak"),
    )
    for grid, plan in product(run.grids(REAL_GRIDS[-1:]), run.plans):
        with processes(1) as fresh:  # so that the peak is this scan's
            *times, peaks = fresh.submit(costs, grid, plan).result()
        for call, (usual, hard) in zip(("Estimator.solve", "gridest.estimate"), times, strict=True):
            ratio = f"{hard / usual:.1f}"
            row(
                grid,
                plan,
                f"`{call}`",
                ms(usual),
                ms(hard),
                ratio,
                *(f"{mb:.0f} MB" for mb in peaks),
            )


def methods(run):
    jobs = [job for grid in run.grids(GRIDS[1:3]) for job in run.errors(grid, 1)]
    records = run.records(by_each_method, jobs)
    columns = [f"{method} {what}" for method in METHODS[1:] for what in ("findings", "trust")]
    header(f"The same as `central`, in {trials.AREAS} areas", "Case", *columns)
    for grid, some in records.groupby("grid", sort=False):
        row(grid, *(count(some[column]) for column in columns))


def peer(run):
    jobs = [job for grid in run.grids(GRIDS[:2]) for job in run.errors(grid, 1)]
    ours, theirs = run.attempts(jobs), run.records(by_pandapower, jobs)
    header(
        "Beside pandapower's `remove_bad_data`, with its defaults: all buses trusted, or it fails",
        *("Case", "Plan", "Estimator", *COLUMNS, "No bus trusted", "Median time"),
    )
    for key, some in ours.groupby(["grid", "plan"], sort=False):
        for name, records in (("gridest", some), ("pandapower", theirs.loc[some.index])):
            failed = count(records.trusted_share == 0)
            row(*key, name, *tally(records), failed, ms(records.seconds.median()))


TABLES = {
    "errors": one_error,
    "clean": clean,
    "noise": other_noise,
    "real": real,
    "cost": cost,
    "methods": methods,
    "pandapower": peer,
}


def listed(choices=None, convert=str):
    def items(text):
        words = text.split(",")
        if choices and not set(words) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose from {', '.join(choices)}")
        return [convert(word) for word in words]

    return items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=listed(TABLES), help=", ".join(TABLES))
    parser.add_argument("--grids", type=listed(), help="pandapower's cases")
    parser.add_argument("--kinds", type=listed(KINDS), help=", ".join(KINDS))
    parser.add_argument("--plans", type=listed(PLANS), help=", ".join(PLANS))
    parser.add_argument("--noise", type=listed(convert=float), help="multiples of std_dev")
    parser.add_argument("--seeds", type=int, help="trials for each grid, kind and plan")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", choices=METHODS, default="central")
    parser.add_argument("--jobs", type=int, help="processes: 2 for all tables, and else 1")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the failed trials")
    options = parser.parse_args()
    is_slice = options.grids or options.kinds or options.plans or options.noise
    tables = options.tables or (["errors"] if is_slice else list(TABLES))
    options.jobs = options.jobs or (2 if len(tables) == len(TABLES) else 1)
    run = Run(options)
    for name in tables:
        TABLES[name](run)
    if run.pool:
        run.pool.shutdown()


if __name__ == "__main__":
    main()
