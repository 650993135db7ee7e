"""What distribution costs: rounds, latency, many areas, and a projection to many hosts."""

import time
from collections import defaultdict

import numpy as np
from common import (
    case,
    header,
    moving_scans,
    ms,
    peak_memory,
    race,
    row,
    voltages,
)

import gridest
from gridest.power.equations.system import System
from gridest.power.inputs.simulate import simulate
from gridest.power.linalg.factor import Factor


def rounds():
    """Rounds to the centralized estimate with 8 areas, everything counted."""
    header(rounds.__doc__, "Case", "Method", "AC", "DC", "AC, 30% of links down", "AC bytes", "gap")
    for name in ("case118", "case300", "case1354pegase", "case9241pegase"):
        loaded = case(name)
        for method in ("ci", "sweep"):
            runs = [
                gridest.estimate(loaded, method=method, **options)
                for options in ({}, {"model": "dc"}, {"link_failure": 0.3})
            ]
            gap = max(max(run.gaps.worst()) for run in runs)
            counts = [run.rounds for run in runs]
            row(name, method, *counts, f"{runs[0].bytes_sent / 1e6:.2f} MB", f"{gap:.0e}")


def delay(name="case118"):
    """Time for each scan of a stream on case118 with 8 areas in one process, by link delay."""
    header(delay.__doc__, "Method", "rounds a scan", "0 ms", "10 ms", "50 ms")
    loaded = case(name)
    table = simulate(loaded).table
    first, *later = moving_scans(name, table, 48)[:4]
    for method in ("central", "sweep", "ci", "online"):
        times = []
        for seconds in (0, 0.01, 0.05):
            estimator = gridest.Estimator(loaded, table, method=method, delay=seconds)
            estimator.solve(first, True, variances=False)
            start = time.perf_counter()
            results = [estimator.solve(values, True, variances=False) for values in later]
            times.append(ms((time.perf_counter() - start) / len(later)))
        row(method, f"{np.mean([result.rounds for result in results]):.0f}", *times)


def later_scans(name="case118"):
    """A later scan by `sweep` on case118 with 8 areas, by the tolerance."""
    header(later_scans.__doc__, "tol", "rounds", "most", "largest error", "in standard deviations")
    loaded = case(name)
    table = simulate(loaded).table
    first, *later = moving_scans(name, table, 24)
    central = gridest.Estimator(loaded, table, method="central", tol=1e-12)
    optima = [central.solve(values) for values in later]
    smallest = min(optimum.bus.vm_std_pu.min() for optimum in optima)
    for tol in (1e-9, smallest / 100):
        estimator = gridest.Estimator(loaded, table, method="sweep", tol=tol)
        estimator.solve(first)
        results = [estimator.solve(values, True) for values in later]
        counts = [result.rounds for result in results]
        pairs = zip(results, optima, strict=True)
        error = max(abs(voltages(found) - voltages(optimum)).max() for found, optimum in pairs)
        cells = f"{np.mean(counts):.1f}", max(counts), f"{error:.0e}", f"{error / smallest:.0e}"
        row(f"{tol:.0e}", *cells)


def slow_rounds():
    """A cold `sweep` with variances on ACTIVSg70k in its 52 areas, by the stated latency."""
    header(slow_rounds.__doc__, "Latency", "rounds", "bytes", "processor time")
    loaded = case("case_ACTIVSg70k.m")
    for seconds in (0, 0.01):
        estimator = gridest.Estimator(loaded, method="sweep", areas="case", latency=seconds)
        start = time.process_time()
        result = estimator.solve()
        spent = time.process_time() - start
        assert result.trusted
        row(ms(seconds), result.rounds, f"{result.bytes_sent / 1e6:.0f} MB", ms(spent))


def many_areas():
    """Cutting, setting up and a cold solve in one process: processor time, the best of two."""
    header(many_areas.__doc__, "Case", "Method", "256 areas", "1,024 areas", "ratio")
    for name in ("case2869pegase.m", "case9241pegase.m"):
        table = simulate(loaded := case(name)).table
        for method in ("sweep", None):
            times = defaultdict(list)
            for areas in (256, 1024) * 2:
                start = time.process_time()
                assert gridest.Estimator(loaded, table, method=method, areas=areas).solve().trusted
                times[areas].append(time.process_time() - start)
            few, many = map(min, times.values())
            row(name[:-2], method or "default", ms(few), ms(many), f"{many / few:.1f}x")


def _critical_path(name, areas):
    """One cold sweep's time with a core for each area and no latency; its parts; its result."""
    estimator = gridest.Estimator(case(name), method="sweep", areas=areas)
    estimator.solve(variances=False)
    team = estimator._runner._pipelines[0].team
    spent, originals, runs = defaultdict(float), {}, []
    for owner, method in ((System, "evaluate"), (System, "_factorize"), *_FACTOR_METHODS):
        original = originals[owner, method] = getattr(owner, method)

        def timed(self, *arguments, original=original, **options):
            pattern = getattr(self, "factor", self).pattern
            before, start = spent[pattern], time.perf_counter()
            result = original(self, *arguments, **options)
            spent[pattern] = before + time.perf_counter() - start  # an inner call counts once
            return result

        setattr(owner, method, timed)
    for _ in range(5):
        spent.clear()
        result = estimator.solve(variances=False)
        runs.append(dict(spent))
    spent = {pattern: min(run[pattern] for run in runs) for pattern in spent}
    for (owner, method), original in originals.items():
        setattr(owner, method, original)

    def climb(agent):
        below = map(climb, team.relay.tree.children[agent])
        return spent[team.sweep.fronts[agent].pattern] + max(below, default=0)

    interior = max(spent[area.sites.pattern] for area in team.areas)
    return interior + climb(team.relay.tree.root), interior, result


_FACTOR_METHODS = [(Factor, method) for method in ("factorize", "forward", "backward")]


def projection():
    """Projected, not measured: a cold `sweep` with one host for each area and 1 Gbit/s links."""
    parts = "slowest area", "fronts on the longest path", "rounds", "busiest area sends"
    header(projection.__doc__, "Case", "areas", *parts, "at 1 ms", "at 10 ms", "at 50 ms")
    for size in ("10k", "25k", "70k"):
        work, interior, result = _critical_path(f"case_ACTIVSg{size}.m", "case")
        sent = max(result.gathered.bytes_sent.values())
        totals = [ms(work + sent / 125e6 + result.rounds * wait) for wait in (1e-3, 1e-2, 5e-2)]
        cells = ms(interior), ms(work - interior), result.rounds, f"{sent / 1e6:.1f} MB"
        row(f"ACTIVSg{size}", len(result.context.layout.names), *cells, *totals)


def diagnosis(name="case9241pegase"):
    """Diagnosis on case9241pegase, in multiples of the estimate."""
    columns = "estimate", "variances and residuals", "20 gross errors", "memory that they add"
    header(diagnosis.__doc__, "Method", *columns)
    table = simulate(loaded := case(name)).table
    rows = np.random.default_rng(0).choice(len(table), 20, replace=False)
    spoilt = table.value + 40 * table.std_dev * table.index.isin(rows)
    for method in ("central", "sweep", "ci"):
        solve = gridest.Estimator(loaded, table, method=method).solve
        assert solve(spoilt).removed_meters == sorted(rows)
        plain, judged, cleaned = race(
            lambda solve=solve: solve(variances=False),
            lambda solve=solve: [outcome.judged() for outcome in solve().gathered.outcomes],
            lambda solve=solve: solve(spoilt),
        )
        added = f"{peak_memory(lambda solve=solve: solve(spoilt)):.0f} MB"
        row(method, ms(plain), f"{judged / plain - 1:+z.1f}x", f"{cleaned / plain:.1f}x", added)
