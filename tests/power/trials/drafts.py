"""A trial, and how its meters are placed and read."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

import gridest
from gridest.power.inputs.case import Case
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.simulate import exact_values, simulate
from tests.power.trials.worlds import (
    World,
    base_case,
    base_world,
)

DETECTABLE, FAINT, INVISIBLE = "detectable", "faint", "invisible"
DETECTABLE_OBJECTIVE, INVISIBLE_OBJECTIVE = 50, 1
FAR = 6  # deviations
AREAS = 8
PMU_SHARE, PMU_STD_PU, PMU_STD_DEGREE = 0.2, 0.002, 0.1


class Fault(NamedTuple):
    """One error that the findings should name."""

    names: tuple = ()  # each (kind, element_type, element) that would do
    meters: tuple = ()  # or most of these rows of the table


@dataclass(frozen=True)
class Trial:
    """What the estimator is given, and what is really so."""

    grid_name: str
    kind: str
    plan: str
    seed: int
    description: str
    case: Case
    meters: pd.DataFrame
    options: dict
    noise_free: np.ndarray  # the meters' values with the error, but with no noise
    truth: np.ndarray  # the complex voltage of each of the model's buses
    other_section: np.ndarray  # the same, except at a split busbar
    real: World
    faults: tuple[Fault, ...]
    bad_meters: frozenset[int]
    is_evident: bool  # detectable, whatever least squares leaves

    def estimate(self, **options):
        options = {"method": "central"} | self.options | options
        return gridest.estimate(self.case, self.meters, **options)

    @cached_property
    def objective(self):
        """What least squares leaves of the error with no noise. Infinite if it finds no fit."""
        meters = self.meters.assign(value=self.noise_free)
        fit = gridest.estimate(self.case, meters, method="central", bad_data="keep")
        has_failed = any(problem.startswith("not converged") for problem in fit.problems)
        return np.inf if has_failed else fit.objective

    @property
    def visibility(self):
        if self.is_evident or self.objective > DETECTABLE_OBJECTIVE:
            return DETECTABLE
        return INVISIBLE if self.objective < INVISIBLE_OBJECTIVE else FAINT

    @property
    def detectable(self):
        return self.visibility == DETECTABLE


def _plan(grid_name, world, plan, seed):
    case = replace(base_case(grid_name), grid=world.grid, _solve=lambda model: world.state)
    table = simulate(case, plan=plan, noise=0, seed=seed).table
    # In a sparse plan, a meter may cover only one section of a busbar, and then has no value.
    return table.dropna(subset="value").reset_index(drop=True)


@cache
def _full_plan(grid_name):
    return _plan(grid_name, base_world(grid_name), "full", 0)


@cache
def _phasors(grid_name):
    """The rows of a PMU at every bus, and the bus of each. A small current has no angle."""
    grid, full = base_world(grid_name).grid, _full_plan(grid_name)
    resolved = resolve(full, grid)
    node = resolved.readings.node[resolved.rows.reading]
    full = full.assign(bus=resolved.rows.bus, kv=grid.nodes.base_kv[node])
    voltage = full[full.measurement_type == "v"]
    flows = full[full.element_type != "bus"]
    active, reactive = flows[flows.measurement_type == "p"], flows[flows.measurement_type == "q"]
    ends = active.assign(mva=np.hypot(active.value.to_numpy(), reactive.value.to_numpy()))
    ends = ends[ends.mva > 5 * ends.std_dev]
    angle_std = np.maximum(np.degrees(ends.std_dev / ends.mva), PMU_STD_DEGREE)
    rows = pd.concat(
        [
            voltage.assign(std_dev=PMU_STD_PU),
            voltage.assign(measurement_type="va", std_dev=PMU_STD_DEGREE),
            ends.assign(measurement_type="i", std_dev=ends.std_dev / (np.sqrt(3) * ends.kv)),
            ends.assign(measurement_type="ia", std_dev=angle_std),
        ]
    )
    return rows[_full_plan(grid_name).columns], rows.bus.to_numpy()


@cache
def areas_of(grid_name):
    """Each bus's area, as gridest divides the grid."""
    estimate = gridest.estimate(
        base_case(grid_name), _full_plan(grid_name), areas=AREAS, method="sweep", bad_data="keep"
    )
    bus = estimate.table("bus")
    return dict(zip(bus["bus"].tolist(), map(str, bus["area"]), strict=True))


@dataclass
class Draft:
    """A trial in the making. The grid's errors come first, then `read`, then the meters' errors."""

    grid_name: str
    plan: str
    random: np.random.Generator
    options: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    words: list = field(default_factory=list)
    is_evident: bool = False
    split_bus: int | None = None

    def __post_init__(self):
        self.model = self.real = base_world(self.grid_name)

    def read(self, *, placed_on=None, pmus=False):
        """Place the meters, and let them read the real grid."""
        seed = int(self.random.integers(2**31))
        if self.plan == "full" and placed_on is None:
            table = _full_plan(self.grid_name)
        else:
            table = _plan(self.grid_name, placed_on or base_world(self.grid_name), self.plan, seed)
        if pmus:
            rows, at = _phasors(self.grid_name)
            buses = self.model.grid.buses.index
            sites = self.random.choice(buses, round(PMU_SHARE * len(buses)), replace=False)
            table = pd.concat([table, rows[np.isin(at, sites)]], ignore_index=True)
        resolved = resolve(table, self.real.grid)
        self.table, self.bus = table, resolved.rows.bus
        self.exact = exact_values(resolved, self.real.grid, self.real.state)
        self.values = self.exact.copy()
        self.std_dev = table.std_dev.to_numpy()
        self.is_power = table.measurement_type.isin(["p", "q"]).to_numpy()
        self.is_angle = table.measurement_type.isin(["va", "ia"]).to_numpy()
        self.is_dead = np.zeros(len(table), bool)
        self.is_bad = np.zeros(len(table), bool)

    def signed(self, least, most, size=None):
        return self.random.uniform(least, most, size) * self.random.choice([-1, 1], size)

    def pick(self, mask):
        return int(self.random.choice(np.flatnonzero(mask)))

    def pick_branch(self, *kinds):
        """Its row, and its type and index."""
        branches = self.real.grid.branches
        is_as_given = (branches.admittance == self.model.grid.branches.admittance).all(axis=(1, 2))
        row = self.pick(np.isin(branches.kind, kinds) & branches.in_service & is_as_given)
        return row, (str(branches.kind[row]), int(branches.index[row]))

    def rows_on(self, element_type, element):
        table = self.table
        return np.flatnonzero((table.element_type == element_type) & (table.element == element))

    def meter_name(self, row):
        meter = self.table.iloc[row]
        place = f"{meter.element_type} {meter.element}"
        side = "" if pd.isna(meter.side) else f" {meter.side}"
        return f"meter {row} ({meter.measurement_type}, {place}{side})"

    def record(self, words, *names):
        self.words.append(words)
        self.faults.append(Fault(names))

    def misread(self, rows, values, *names):
        """These meters read wrong values. Of a group, those that are far off should be named."""
        rows = np.atleast_1d(rows)
        self.values[rows], self.is_bad[rows] = values, True
        is_far = abs(self.values - self.exact)[rows] > FAR * self.std_dev[rows]
        self.faults.append(Fault(names, tuple((rows[is_far] if is_far.any() else rows).tolist())))

    def finish(self, kind, seed, noise):
        errors = noise * self.std_dev * self.random.standard_normal(len(self.table))
        values = self.values + np.where(self.is_dead, 0, errors)
        buses = self.model.grid.buses
        voltages = self.real.state[self.real.grid.buses.node]
        truth = voltages[: len(buses)]
        return Trial(
            grid_name=self.grid_name,
            kind=kind,
            plan=self.plan,
            seed=seed,
            description="; ".join(self.words),
            case=replace(base_case(self.grid_name), grid=self.model.grid),
            meters=self.table.assign(value=np.where(self.is_angle, wrapped(values), values)),
            options=self.options,
            noise_free=np.where(self.is_angle, wrapped(self.values), self.values),
            truth=truth,
            other_section=np.where(buses.index == self.split_bus, voltages[-1], truth),
            real=self.real,
            faults=tuple(self.faults),
            bad_meters=frozenset(np.flatnonzero(self.is_bad).tolist()),
            is_evident=self.is_evident,
        )


def wrapped(degrees):
    return (degrees + 180) % 360 - 180
