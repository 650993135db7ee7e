"""A power flow on an exported case, by pandapower or PowSyBl, gives the estimate back."""

import copy
from functools import cache

import numpy as np
import pandapower as pp
import pypowsybl
import pytest
from scipy.io import savemat

import gridest
from gridest.power.export import solved_case
from gridest.power.export.targets import NotExported
from gridest.power.inputs.formats.matpower import SHIFT, TAP
from tests.power import substations
from tests.power.common import touching
from tests.power.inputs import grids
from tests.power.inputs.operators_models import belgium, boundary_set, cgmes, zipped
from tests.power.inputs.text_ids import with_text_ids
from tests.power.round_trip import gap, open_network, solve
from tests.power.scenes import LINE, TRAFO, changed, scene, sectioned

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)
SUFFIXES = (".json", ".mat", ".xiidm", ".zip")
WITHIN = 1e-6  # pu


def noisy(case):
    return gridest.estimate(case, gridest.simulate(gridest.load_case(case)).table, method="central")


def exported(result, path, **options):
    result.export(path, **options)
    assert gap(result, path) < WITHIN
    return path


@cache
def matpower_case(folder):
    path = folder / "ring.m"
    noisy(grids.shifters()).export(path)
    return path


@pytest.mark.parametrize("name", grids.NETS)
def test_a_net_keeps_its_own_buses(name, tmp_path):
    net = grids.built(name)
    before = pp.to_json(net)
    result = noisy(net)
    result.export(tmp_path / "a.json", trusted_part=True)
    bus = result.bus[result.bus.trusted & result.bus.energized]
    found = solve(tmp_path / "a.json")[bus.index]
    assert abs(found - grids.phasors(bus.vm_pu, bus.va_degree)).max(skipna=False) < WITHIN
    assert pp.to_json(net) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("source", ["pandapower", "MATPOWER", "PowSyBl"])
def test_each_format_goes_to_each(source, suffix, tmp_path, tmp_path_factory):
    case = {
        "pandapower": grids.wards,
        "MATPOWER": lambda: matpower_case(tmp_path_factory.getbasetemp()),
        "PowSyBl": pypowsybl.network.create_eurostag_tutorial_example1_network,
    }[source]()
    exported(noisy(case), tmp_path / f"a{suffix}")


def test_matpower_s_text_holds_what_its_binary_file_does(tmp_path):
    result = noisy(with_text_ids(grids.ring()))
    for name in ("1 a.m", "a.mat"):
        result.export(tmp_path / name)
    text, binary = (gridest.load_case(tmp_path / name).source for name in ("1 a.m", "a.mat"))
    for table in ("bus", "gen", "branch"):
        np.testing.assert_array_equal(text[table], binary[table])


@pytest.mark.parametrize(
    ("kind", "index", "values"),
    [
        ("trafo", TRAFO, {"tap_pos": 4}),
        ("line", LINE, {"in_service": False}),
    ],
)
def test_a_correction_is_in_the_case(kind, index, values, tmp_path):
    result = changed(kind, index, **values).estimate()
    assert result.findings.applied.sum() == 1
    exported(result, tmp_path / "a.xiidm")
    net = pp.from_json(str(exported(result, tmp_path / "a.json")))
    assert net[kind].loc[index, list(values)].tolist() == list(values.values())


def test_a_coupler_that_was_found_open_is_open(tmp_path):
    result = scene(sectioned(closed=True), sectioned(closed=False)).estimate()
    assert not pp.from_json(str(exported(result, tmp_path / "a.json"))).switch.closed[0]


def test_a_case_has_the_scan_s_own_settings(tmp_path):
    net, real = grids.shifters(), grids.shifters()
    real.trafo.loc[0, "tap_pos"], real.line.loc[6, "in_service"] = -2, False
    estimator = gridest.Estimator(
        net, gridest.simulate(gridest.load_case(real)).table, method="central"
    )
    result = estimator.solve(controls={"trafo.0.tap_pos": -2, "line.6.in_service": 0})
    solved = pp.from_json(str(exported(result, tmp_path / "a.json")))
    assert (solved.trafo.tap_pos[0], solved.line.in_service[6]) == (-2, False)


def test_a_matpower_case_has_the_scan_s_own_taps(tmp_path, tmp_path_factory):
    path = matpower_case(tmp_path_factory.getbasetemp())
    real = gridest.load_case(path).source
    row = np.flatnonzero(real["branch"][:, TAP])[0]
    real["branch"][row, [TAP, SHIFT]] += 0.02, 1.5
    savemat(tmp_path / "real.mat", {"mpc": real})
    meters = gridest.simulate(gridest.load_case(tmp_path / "real.mat")).table
    labels = f"branch.{row + 1}.tap_pos", f"branch.{row + 1}.tap2_pos"
    controls = dict(zip(labels, real["branch"][row, [TAP, SHIFT]], strict=True))
    result = gridest.Estimator(path, meters, method="central").solve(controls=controls)
    solved = gridest.load_case(exported(result, tmp_path / "a.mat")).source
    np.testing.assert_array_equal(solved["branch"], real["branch"])


def test_a_status_that_repeats_the_model_leaves_an_open_end_open(tmp_path):
    network = pypowsybl.network.create_ieee14()
    network.update_lines(id="L2-4-1", connected2=False)
    result = gridest.Estimator(network, method="central").solve(
        controls={"line.L2-4-1.in_service": 1}
    )
    assert not open_network(exported(result, tmp_path / "a.xiidm")).get_lines().connected2["L2-4-1"]


@pytest.mark.parametrize("suffix", [".json", ".xiidm"])
def test_a_case_has_the_scan_s_own_busbars(suffix, tmp_path):
    net, states = substations.substations(), {substations.SPLIT: False, substations.SPARE: True}
    meters = substations.readings(substations.flow(net, states))
    values = np.random.default_rng(0).normal(meters.value, meters.std_dev)
    switches = {("switch", switch): closed for switch, closed in states.items()}
    result = gridest.Estimator(net, meters, method="central").solve(values, switches=switches)
    path = exported(result, tmp_path / f"a{suffix}")
    if suffix == ".json":
        assert pp.from_json(str(path)).switch.closed[list(states)].to_dict() == states


def moved(network):
    """The first two-winding ratio changer goes down five steps."""
    changers = network.get_ratio_tap_changers()
    name = changers.index[(changers.side == "") & (changers.tap - changers.low_tap >= 5)][0]
    real, tap = copy.deepcopy(network), changers.tap[name] - 5
    real.update_ratio_tap_changers(id=name, tap=tap)
    return real, name, tap


@pytest.mark.parametrize("is_stated", [True, False])
def test_a_network_has_the_tap_that_was_stated_or_found(is_stated, tmp_path):
    real, name, tap = moved(belgium())
    estimator = gridest.Estimator(
        belgium(), gridest.simulate(gridest.load_case(real)).table, method="central"
    )
    result = estimator.solve(controls={f"trafo.{name}.tap_pos": tap} if is_stated else None)
    assert len(result.findings) == (not is_stated)
    network = open_network(exported(result, tmp_path / "a.xiidm"))
    assert network.get_ratio_tap_changers().tap[name] == tap


def test_a_network_has_the_status_that_was_found(tmp_path):
    network, real = pypowsybl.network.create_ieee14(), pypowsybl.network.create_ieee14()
    real.update_lines(id="L2-4-1", connected1=False, connected2=False)
    meters, real = gridest.simulate(gridest.load_case(network)).table, gridest.load_case(real)
    values = np.random.default_rng(0).normal(
        gridest.exact_values(meters, real.grid, real.power_flow()), meters.std_dev
    )
    result = gridest.estimate(network, meters.assign(value=values), method="central")
    assert not open_network(exported(result, tmp_path / "a.xiidm")).get_lines().connected1["L2-4-1"]


def test_converters_and_compensators_are_set(tmp_path):
    network = pypowsybl.network.create_four_substations_node_breaker_network()
    result = noisy(network)
    result.export(tmp_path / "a.xiidm")
    found = abs(solve(tmp_path / "a.xiidm")[result.bus.index])
    assert abs(found - result.bus.vm_pu).max() < WITHIN


def test_cgmes_takes_its_boundary_set_along(tmp_path):
    profiles = cgmes(belgium())
    source = zipped(tmp_path / "model.zip", profiles | boundary_set(profiles))
    again = gridest.load_case(exported(noisy(source), tmp_path / "a.zip"))
    assert set(again.grid.branches.ids) == set(gridest.load_case(source).grid.branches.ids)


def test_an_untrusted_bus_does_not_keep_the_model_s_stored_voltage(tmp_path):
    network = pypowsybl.network.create_ieee14()
    case = gridest.load_case(network)
    meters, state = gridest.simulate(case).table, case.power_flow()
    other = state.copy()
    other[case.grid.buses.node[case.grid.buses.is_called("B8")]] *= 1.01 + 0.01j
    before, after = (gridest.exact_values(meters, case.grid, each) for each in (state, other))
    result = gridest.estimate(network, meters[before == after], method="central")
    path = exported(result, tmp_path / "a.xiidm", trusted_part=True)
    stored = open_network(path).get_bus_breaker_view_buses().v_mag
    assert stored.index[stored.isna()].tolist() == ["B8"]


def test_cgmes_without_its_boundary_set_is_refused(tmp_path):
    with pytest.raises(gridest.InputError, match=r"boundary set.*\.xiidm, \.json"):
        noisy(belgium()).export(tmp_path / "a.zip")


def test_cgmes_is_refused_for_a_line_with_uneven_shunts(tmp_path):
    with pytest.raises(gridest.InputError, match=r"L7-8-1 has another shunt at each end.*\.xiidm"):
        noisy(pypowsybl.network.create_ieee14()).export(tmp_path / "a.zip")


def test_a_format_that_cannot_hold_the_model_is_refused(tmp_path):
    with pytest.raises(gridest.InputError, match=r"impedance 0 differs by direction.*\.json"):
        noisy(grids.impedances()).export(tmp_path / "a.m")


@cache
def partly_seen():
    """No meter sees bus 25 of case30, which hangs on one line."""
    meters = gridest.simulate(gridest.load_case("case30")).table
    return gridest.estimate("case30", meters[~touching("case30", meters, [25])], method="central")


def test_an_untrusted_estimate_is_refused(tmp_path):
    with pytest.raises(NotExported, match="not trusted"):
        partly_seen().export(tmp_path / "a.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_trusted_part_has_no_voltage_at_the_other_buses(suffix, tmp_path):
    path = exported(partly_seen(), tmp_path / f"a{suffix}", trusted_part=True)
    assert solve(path).count() == partly_seen().bus.trusted.sum() == 29


def test_a_case_that_would_not_give_the_estimate_back_leaves_the_older_file(tmp_path, monkeypatch):
    result, path = noisy(grids.ring()), tmp_path / "a.json"
    path.write_text("older")
    monkeypatch.setattr("gridest.power.export.pandapower_editor.set_elements", lambda *_: None)
    with pytest.raises(NotExported, match="pu from the estimate"):
        result.export(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_added_loads_cannot_hide_a_correction_that_was_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(solved_case, "correct", lambda *_: np.empty(0, int))
    with pytest.raises(NotExported, match="out of balance"):
        changed("trafo", TRAFO, tap_pos=4).estimate().export(tmp_path / "a.json")


def test_the_input_is_never_replaced(tmp_path):
    path, link = tmp_path / "grid.json", tmp_path / "link.json"
    pp.to_json(grids.ring(), str(path))
    link.symlink_to(path)
    result = noisy(path)
    for target in (path, link):
        with pytest.raises(gridest.InputError, match="an input of this estimate"):
            result.export(target)
