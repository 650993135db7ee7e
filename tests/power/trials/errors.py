"""Each kind of error, and the trials that are drawn with it."""

import zlib
from contextlib import suppress

import numpy as np

from gridest.power.inputs.simulate import exact_values
from tests.power.trials.drafts import FAR, Draft, areas_of
from tests.power.trials.worlds import (
    NoPowerFlowError,
    base_world,
    injections,
)

TAP_STEP = 0.0125
COUPLERS = 4  # in the model, of which one is really open
MAX_DRAWS = 200


# Errors of meters


def _gross_meter(draft):
    draft.read()
    row, size = int(draft.random.integers(len(draft.table))), draft.signed(10, 100)
    draft.misread(row, draft.exact[row] + size * draft.std_dev[row])
    draft.words.append(f"{draft.meter_name(row)} is {size:+.0f}σ off")


def _dead_meter(draft):
    draft.read()
    row = int(draft.random.integers(len(draft.table)))
    draft.misread(row, 0)
    draft.is_dead[row] = True
    draft.words.append(f"{draft.meter_name(row)} reads 0 for {draft.exact[row]:.3g}")


def _substation(draft):
    """A bus that has power meters, and their rows."""
    draft.read()
    bus = int(draft.random.choice(np.unique(draft.bus[draft.is_power])))
    return bus, np.flatnonzero(draft.is_power & (draft.bus == bus))


def _dead_substation(draft):
    bus, rows = _substation(draft)
    draft.misread(rows, 0, ("meter", "bus", bus))
    draft.is_dead[rows] = True
    draft.words.append(f"the {len(rows)} power meters at bus {bus} read 0")


def _reversed_substation(draft):
    bus, rows = _substation(draft)
    draft.misread(rows, -draft.exact[rows], ("meter", "bus", bus), ("sign", "bus", bus))
    draft.words.append(f"the {len(rows)} power meters at bus {bus} are reversed")


def _line_meters(draft):
    """Half of the time both ends tell the same wrong story, which is harder to see through."""
    draft.read()
    table = draft.table
    line = int(draft.random.choice(table.element[table.element_type == "line"].unique()))
    rows = draft.rows_on("line", line)
    sizes, how = draft.signed(10, 100, len(rows)), "each in its own way"
    if draft.random.random() < 0.5:
        sizes = np.where(table.measurement_type.iloc[rows] == "p", *draft.signed(10, 100, 2))
        sizes, how = np.where(table.side.iloc[rows] == "from", sizes, -sizes), "in agreement"
    draft.misread(rows, draft.exact[rows] + sizes * draft.std_dev[rows], ("meter", "line", line))
    draft.words.append(f"the {len(rows)} meters of line {line} are wrong, {how}")


def _clock(draft):
    draft.read(pmus=True)
    bus = int(draft.random.choice(np.unique(draft.bus[draft.is_angle])))
    rows, degrees = draft.is_angle & (draft.bus == bus), draft.signed(1, 10)
    draft.values[rows] += degrees
    draft.is_bad[rows] = True
    draft.record(f"the PMU at bus {bus} is {degrees:+.1f}° ahead", ("clock", "bus", bus))


def _offset(draft):
    """No error at all, so there is nothing to name, and no excuse for a wrong state."""
    draft.read(pmus=True)
    degrees = draft.random.uniform(-180, 180)
    draft.values[draft.is_angle] += degrees
    draft.is_evident = True
    draft.words.append(f"all angles are {degrees:+.1f}° ahead")


def _area_scale(draft):
    draft.read()
    areas = draft.options["areas"] = areas_of(draft.grid_name)
    area, error = str(draft.random.choice(sorted(set(areas.values())))), draft.signed(0.03, 0.08)
    rows = draft.is_power & np.isin(draft.bus, [bus for bus in areas if areas[bus] == area])
    draft.values[rows] *= 1 + error
    draft.is_bad[rows] = True
    draft.record(f"the powers of area {area} read {error:+.1%}", ("scale", "area", area))


# Errors of the model


def _move_tap(draft):
    row, trafo = draft.pick_branch("trafo")
    steps = int(draft.random.choice([-4, -3, -2, -1, 1, 2, 3, 4]))
    draft.real = draft.real.with_ratio(row, 1 + steps * TAP_STEP)
    draft.record(f"trafo {trafo[1]} is {steps:+d} tap steps off", ("tap", *trafo))


def _open_line(draft):
    row, line = draft.pick_branch("line")
    draft.real = draft.real.with_branch(row, in_service=False)
    draft.record(f"line {line[1]} is really open", ("status", *line))


def _close_line(draft):
    row, line = draft.pick_branch("line")
    draft.model = draft.model.with_branch(row, in_service=False)
    _ = draft.model.state  # the operator's model has a power flow too, so this is no bridge
    draft.record(f"line {line[1]} is really closed", ("status", *line))
    return line


def _tap(draft):
    _move_tap(draft)
    draft.read()


def _phase_shift(draft):
    row, trafo = draft.pick_branch("trafo")
    degrees = draft.signed(1, 5)
    draft.real = draft.real.with_ratio(row, np.exp(1j * np.radians(degrees)))
    draft.record(f"trafo {trafo[1]} shifts {degrees:+.1f}° more", ("phase_shift", *trafo))
    draft.read()


def _reactance(draft):
    row, branch = draft.pick_branch("line", "trafo")
    error = draft.signed(0.3, 0.5)
    draft.real = draft.real.with_reactance(row, 1 + error)
    words = f"the reactance of {branch[0]} {branch[1]} is {error:+.0%} off"
    draft.record(words, ("reactance", *branch), ("resistance", *branch))
    draft.read()


def _shunt(draft):
    grid = draft.real.grid
    row, factor = draft.pick(grid.elements.shunt != 0), draft.random.choice([0, 2])
    shunt, bus = int(grid.elements.index[row]), int(grid.elements.bus[row])
    draft.real = draft.real.with_shunt(row, factor)
    size, how = abs(grid.elements.shunt[row]) * grid.base_mva, "doubled" if factor else "off"
    words = f"shunt {shunt} at bus {bus}, of {size:.3g} MVA, is {how}"
    draft.record(words, ("shunt", "shunt", shunt), ("shunt", "bus", bus))
    draft.read()


def _open(draft):
    _open_line(draft)
    draft.read()


def _closed(draft):
    line = _close_line(draft)
    draft.read()
    rows = draft.rows_on(*line)
    draft.is_evident = bool((abs(draft.exact[rows]) > FAR * draft.std_dev[rows]).any())


def _sectioned(draft, world):
    """Divide a busbar, with two connections or more on each section. Returns its bus too."""
    grid = world.grid
    buses, degree = np.unique(grid.branches.bus, return_counts=True)
    feeders = grid.elements.bus[grid.elements.injects]
    is_whole = np.bincount(grid.buses.node)[grid.buses.node] == 1
    candidates = (degree + np.isin(buses, feeders) >= 4) & np.isin(
        buses, grid.buses.index[is_whole]
    )
    bus = int(buses[draft.pick(candidates)])
    rows = np.flatnonzero((grid.branches.bus == bus).any(axis=1))
    is_load = grid.elements.kind[grid.elements.injects & (grid.elements.bus == bus)] == "load"
    while True:
        moves = draft.random.random(len(rows)) < 0.5
        takes_loads = is_load.any() and draft.random.random() < 0.5
        keeps_feeder = (~is_load).any() if takes_loads else len(is_load) > 0
        if min(moves.sum() + takes_loads, (~moves).sum() + keeps_feeder) >= 2:
            return world.with_section(bus, rows[moves], takes_loads), bus


def _coupler(draft):
    pairs = []
    for _ in range(COUPLERS):
        draft.model, bus = _sectioned(draft, draft.model)
        pairs.append((bus, draft.model.grid.buses.index[-1]))
    draft.real = draft.model.with_last_coupler_open()
    switch = COUPLERS - 1
    draft.record(f"switch {switch} at bus {bus} is really open", ("status", "switch", switch))
    draft.read(placed_on=draft.real)
    for bus, section in pairs[:-1]:
        _apportion(draft, bus, section)


def _apportion(draft, bus, section):
    """Voltages do not say what each of two coupled buses draws, but the place of the loads does."""
    real, node = draft.real, draft.real.node_of(bus)
    total = -injections(real.grid, real.state)[node]
    moved = real.load[node] if section in real.grid.elements.bus else 0j
    for place, power in ((bus, total - moved), (section, moved)):
        rows = draft.rows_on("bus", place)
        rows = rows[draft.is_power[rows]]
        is_active = draft.table.measurement_type.iloc[rows] == "p"
        draft.values[rows] = np.where(is_active, power.real, power.imag) * real.grid.base_mva


def _split(draft):
    """The bus's voltage meter is on the first section. Its injection is the sum of both."""
    coupled, bus = _sectioned(draft, draft.real)
    draft.real, draft.split_bus = coupled.with_last_coupler_open(), bus
    draft.record(f"the busbar of bus {bus} is split", ("split_busbar", "bus", bus))
    draft.read()
    rows = draft.rows_on("bus", bus)
    rows = rows[draft.is_power[rows]]
    if len(rows):
        second = draft.table.iloc[rows].assign(element=draft.real.grid.buses.index[-1])
        draft.values[rows] += exact_values(second, draft.real.grid, draft.real.state)


KINDS = {
    "meter": _gross_meter,
    "dead_meter": _dead_meter,
    "dead_substation": _dead_substation,
    "reversed_substation": _reversed_substation,
    "line_meters": _line_meters,
    "tap": _tap,
    "phase_shift": _phase_shift,
    "reactance": _reactance,
    "shunt": _shunt,
    "open": _open,
    "closed": _closed,
    "coupler": _coupler,
    "split": _split,
    "clock": _clock,
    "offset": _offset,
    "scale": _area_scale,
}


def _clean(draft):
    draft.read()
    draft.words.append("no error")


def _real(draft):
    for _ in range(3):
        _move_tap(draft)
    (_open_line if draft.random.random() < 0.5 else _close_line)(draft)
    draft.read()
    order = draft.random.permutation(len(draft.table))
    gross, missing = round(0.005 * len(order)), round(0.02 * len(order))
    for row in order[:gross]:
        draft.misread(row, draft.exact[row] + draft.signed(10, 100) * draft.std_dev[row])
    draft.values[order[gross : gross + missing]] = np.nan
    draft.is_evident = True
    draft.words.append(f"{gross} gross errors; {missing} drop-outs")


def _drawn(spoil, grid_name, kind, plan, seed, noise):
    """The first draw that has a power flow."""
    random = np.random.default_rng([seed, zlib.crc32(f"{grid_name} {kind} {plan}".encode())])
    for _ in range(MAX_DRAWS):
        with suppress(NoPowerFlowError):
            draft = Draft(grid_name, plan, random)
            spoil(draft)
            return draft.finish(kind, seed, noise)
    raise NoPowerFlowError(f"{grid_name} has no power flow with an error of the kind {kind}")


def kinds_of(grid_name):
    """The kinds of error that a grid can have: not all have shunts."""
    has_shunts = base_world(grid_name).grid.elements.shunt.any()
    return [kind for kind in KINDS if has_shunts or kind != "shunt"]


def make_trial(grid_name, kind, plan, seed, noise=1.0):
    """A scan with one error. `noise` is the real noise, as a multiple of the stated `std_dev`."""
    return _drawn(KINDS[kind], grid_name, kind, plan, seed, noise)


def clean_trial(grid_name, plan, noise, seed):
    return _drawn(_clean, grid_name, "clean", plan, seed, noise)


def real_scan(grid_name, plan, seed):
    """Noise of 1.5, 0.5% gross errors, 2% drop-outs, three wrong taps and one wrong status."""
    return _drawn(_real, grid_name, "real", plan, seed, 1.5)
