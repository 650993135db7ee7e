"""Findings are the same with several errors at once, on ties, on ranks and by every method."""

import copy
import json

import numpy as np
import pandapower as pp
import pandapower.networks
import pandas as pd
import pytest

import gridest
from gridest.core import Network
from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import exact_values, simulate
from tests.launch import launch
from tests.power.common import ALL, DISTRIBUTED, apart, named, voltages
from tests.power.inputs.text_ids import with_text_ids
from tests.power.scenes import (
    BUS,
    LINE,
    NAME,
    SHUNT,
    TRAFO,
    assert_same,
    assert_true_state,
    changed,
    disagreeing_duplicates,
    edited,
    mistaken,
    names,
    only_finding,
    open_coupler,
    power_meters_at,
    several,
    shared_net,
    sound,
    split_busbar,
    standard_net,
    wrong_clock,
    wrong_scale,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)


def test_several_errors_are_found_at_once():
    result = several().estimate()
    of_model = {name for name in names(result) if name[0] != "meter"}
    assert of_model == {
        ("tap", "trafo", TRAFO),
        ("status", "line", LINE),
        ("reactance", "line", 126),
    }
    assert result.removed_meters == [650, 900] and result.findings.certain.all()
    assert_true_state(result, several())


def areas_across(kind, index):
    """Three areas, of which one is the first bus of this branch with all buses below it."""
    ends = shared_net()[kind].loc[index].filter(like="_bus")
    return {bus: int(bus > ends.min()) + int(bus > 80) for bus in range(118)}


@pytest.mark.parametrize(
    ("finding", "kind", "index", "values"),
    [
        ("tap", "trafo", TRAFO, {"tap_pos": 4}),
        ("phase_shift", "trafo", TRAFO, {"shift_degree": -3.0}),
        ("reactance", "line", LINE, {"x_ohm_per_km": 45.0}),
        ("status", "line", LINE, {"in_service": False}),
    ],
)
def test_an_error_on_a_tie_is_found_alike_by_all_methods(finding, kind, index, values):
    given, areas = changed(kind, index, **values), areas_across(kind, index)
    central = given.estimate(areas=areas)
    for method in DISTRIBUTED:
        result = given.estimate(method, areas=areas)
        assert result.branches.set_index(["element_type", "element"]).tie[kind, index]
        only_finding(result, finding, kind, index)
        assert_true_state(result, given)
        assert_same(result, central)


SCENES = {
    "several": several,
    "closed": lambda: sound()._replace(net=edited(standard_net(), "line", LINE, in_service=False)),
    "shunt": lambda: changed("shunt", SHUNT, step=0),
    "coupler": open_coupler,
    "coupler in dc": lambda: open_coupler("dc"),
    "split": split_busbar,
    "clock": lambda: wrong_clock()[0],
    "scale": wrong_scale,
    "substation": lambda: sound().with_values(power_meters_at(BUS), 0.0),
    "duplicates": disagreeing_duplicates,
    "sign": lambda: mistaken("opposite"),
}


@pytest.mark.parametrize("name", SCENES)
def test_all_methods_reach_the_same_findings_and_estimate(name):
    given = SCENES[name]()
    given = given._replace(net=load_case(given.net))
    central = given.estimate(areas=8)
    assert len(central.findings)
    for method in DISTRIBUTED:
        assert_same(given.estimate(method, areas=8), central)


@pytest.mark.parametrize("method", DISTRIBUTED)
def test_ranks_reach_the_same_from_a_split_folder(method, tmp_path):
    given, out = several(), tmp_path / "out"
    gridest.split(given.net, tmp_path / "areas", given.meters, areas=4)
    run = launch("gridest", tmp_path / "areas", "--method", method, "--out", out, ranks=2)
    assert run.returncode == 0, run.stdout + run.stderr
    central, findings = given.estimate(), pd.read_csv(out / "findings.csv")
    assert findings[NAME].to_numpy().tolist() == central.findings[NAME].to_numpy().tolist()
    of_model = findings.kind != "meter"
    expected = central.findings.estimated[of_model]
    np.testing.assert_allclose(findings.estimated[of_model], expected, rtol=1e-6)
    buses = pd.read_csv(out / "buses.csv")
    found = buses.vm_pu * np.exp(1j * np.radians(buses.va_degree))
    assert abs(found - voltages(central)).max() < 1e-8
    summary = json.loads((out / "summary.json").read_text())
    assert summary["noise_scale"] == pytest.approx(central.noise_scale)


@pytest.mark.parametrize("name", ["several", "clock", "substation", "duplicates", "sign"])
def test_no_meters_value_is_in_any_message_of_a_diagnosis(name, monkeypatch):
    given, sent, deliver = SCENES[name](), [], Network.deliver

    def spy(network, links, messages):
        sent.extend(np.ravel(message).view(np.uint8).copy() for message in messages.values())
        return deliver(network, links, messages)

    monkeypatch.setattr(Network, "deliver", spy)
    result = given.estimate("sweep", areas=4)
    assert len(result.findings)
    assert sum(message.nbytes for message in sent) == result.bytes_sent

    values = given.meters.value[given.meters.value != 0].to_numpy()
    secrets = abs(np.concatenate([values, values / 100, np.radians(values)]))
    stream = np.concatenate(sent).tobytes()
    for start in range(8):  # a record's numbers may begin at any byte
        numbers = np.frombuffer(stream, float, (len(stream) - start) // 8, start)
        assert not pd.Series(abs(numbers)).isin(secrets).any()


@pytest.mark.parametrize("method", ALL)
def test_a_warm_stream_finds_an_error_as_it_comes_and_forgets_it_as_it_goes(method):
    moved, opened = changed("trafo", TRAFO, tap_pos=3), changed("line", LINE, in_service=False)
    scenes = [sound(), moved, moved, sound(), opened, sound()]
    meters = named(sound().meters)
    frame = pd.DataFrame([each.meters.value.to_numpy() for each in scenes], columns=meters.name)
    estimator = gridest.Estimator(sound().net, meters, method=method, areas=4)
    results = list(estimator.stream(frame.assign(time=range(len(frame)))))
    tap, status = {("tap", "trafo", TRAFO)}, {("status", "line", LINE)}
    assert [names(result) for result in results] == [set(), tap, tap, set(), status, set()]
    cold = gridest.Estimator(sound().net, meters, method="central")
    for result, given in zip(results, scenes, strict=True):
        assert result.trusted
        assert apart(result, cold.solve(given.meters.value)) < 1e-8


def test_findings_bear_text_identifiers():
    net = with_text_ids(pandapower.networks.case9(), ["bus", "line"])
    line = net.line.index[4]
    meters, real = (
        simulate(load_case(net)).table,
        load_case(edited(net, "line", line, in_service=False)),
    )
    meters["value"] = exact_values(meters, real.grid, real.power_flow())
    for method in ALL:
        result = gridest.estimate(net, meters, method=method, areas=2)
        finding = only_finding(result, "status", "line", line)
        assert isinstance(line, str) and f"line {line}: open" in finding.text
        assert finding.bus == net.line.from_bus[line]


def test_the_users_net_and_table_stay_as_they_are():
    given = several()
    net, meters = copy.deepcopy(given.net), given.meters.copy()
    estimator = gridest.Estimator(given.net, given.meters, method="central")
    assert len(estimator.solve().findings) == 5
    assert pp.toolbox.nets_equal(given.net, net) and given.meters.equals(meters)
    after = estimator.solve(sound().meters.value)
    assert after.findings.empty and apart(after, sound().estimate()) < 1e-8


@pytest.mark.parametrize("method", DISTRIBUTED)
def test_a_limit_on_rounds_ends_a_diagnosis_cleanly(method):
    loaded, meters = load_case(several().net), several().meters
    needed = gridest.estimate(loaded, meters, method=method, areas=4).rounds
    for limit in np.linspace(0.2 * needed, 0.9 * needed, 5).astype(int).tolist():
        result = gridest.estimate(loaded, meters, method=method, areas=4, max_rounds=limit)
        assert result.rounds <= limit and "stopped short" in result.problems[0]
        assert not result.bus.trusted.any() and result.findings.empty
        assert len(result.meters) == len(meters) and not result.branches.trusted.any()
