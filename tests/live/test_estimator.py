"""Live estimators against the centralized estimate of the same simulated frames."""

import copy

import numpy as np
import pandapower as pp
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gridest
from gridest.core.errors import BadMessage
from gridest.core.transport.schema import decode, encode
from gridest.live.estimator import LiveEstimator
from gridest.live.joint.messages import Message
from gridest.power.model.controls import Control
from tests.live.clockwork import Clockwork, Meters
from tests.power import operators
from tests.power.common import case

pytestmark = pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")
JOINING = 22  # frames at 30 a second, after which the deviations are exact too


@pytest.fixture(scope="module")
def ieee118(tmp_path_factory):
    meters = Meters(case("case118"))
    return meters, gridest.split(meters.case, tmp_path_factory.mktemp("a"), meters.table, areas=4)


@pytest.fixture
def joined(ieee118):
    work = Clockwork(*ieee118)
    work.run(JOINING)
    return work


def assert_centralized(work, numbers, names=None):
    work.finish()
    for number in numbers:
        gaps, ratios = work.gaps(number, names)
        assert gaps.max() < 0.1
        # Beside a small current, the centralized deviations jitter with its noisy direction.
        assert np.quantile(abs(ratios - 1), 0.99) < 0.15
        for name in names or work.results:
            result = work.results[name][number]
            assert result.trusted and not len(result.findings()["kind"]), result.problems


def states(work, name):
    return {each.name: each.state for each in work.services[name].neighbours(work.now)}


def errors(work, name, number):
    """Of the trusted magnitudes from the truth, in their stated deviations."""
    bus, grid = work.bus(number, [name]).query("trusted"), work.meters.case.grid
    truth = abs(work.meters.truth(number))[grid.buses.node[bus.index]]
    return abs(bus.vm_pu - truth) / bus.vm_std_pu


def rewriting(sender, change, receiver=None):
    def carry(source, target, payload):
        is_chosen = source == sender and receiver in (None, target)
        return encode(change(decode(payload, Message))) if is_chosen else payload

    return carry


def test_pmu_frames_reach_the_centralized_estimate_in_time(joined):
    numbers = joined.run(6)
    assert_centralized(joined, numbers)
    assert all(joined.published_at[name, n] - n / 30 < 0.2 for name in "1234" for n in numbers)
    assert sorted(joined.bus(numbers[0]).index) == list(range(118))
    assert set(states(joined, "2").values()) == {"joined"}
    assert not joined.results["2"][numbers[0]].notes


def test_without_angle_meters_one_area_holds_the_slack(tmp_path):
    meters = Meters(case("case118"), "scada", rate=2)
    work = Clockwork(meters, gridest.split(meters.case, tmp_path, meters.table, areas=5))
    work.run(5)
    assert_centralized(work, work.run(2))
    assert work.bus(6).angle_reference.str.fullmatch(r"slack|bus 68 of area \d").all()


def test_operators_that_prepared_apart_and_only_one_has_pmus(tmp_path):
    net, table, operator = operators.whole()
    angles = gridest.simulate(gridest.load_case(net), plan="pmu").table
    angles = angles[(angles.measurement_type == "va") & (angles.element.map(operator) == "west")]
    table = pd.concat([table, angles.assign(operator="west")], ignore_index=True)
    rows = {name: np.flatnonzero(table.operator == name) for name in ("north", "south", "west")}
    for name, own in rows.items():
        model, _, ties = operators.own_model("case30", name)
        gridest.prepare(model, tmp_path / f"{name}.npz", table.iloc[own, :-1], ties=ties)
    meters = Meters(gridest.load_case(net), rate=2, table=table.iloc[:, :-1])
    neighbours = {name: dict.fromkeys(set(rows) - {name}) for name in rows}
    work = Clockwork(meters, tmp_path.iterdir(), rows=rows, neighbours=neighbours)
    work.run(5)
    assert_centralized(work, work.run(2))


def test_the_microgrids_meet_at_their_boundary_points(tmp_path):
    from pypowsybl import network

    models = {
        "BE": network.create_micro_grid_be_network,
        "NL": network.create_micro_grid_nl_network,
    }
    merged = models["BE"]()
    merged.merge(models["NL"]())
    meters, rows = Meters(gridest.load_case(merged), "full", rate=2), {}
    for name, create in models.items():
        model = create()
        own = model.get_identifiables().index.union(model.get_bus_breaker_view_buses().index)
        rows[name] = np.flatnonzero(meters.table.element.isin(own))
        gridest.prepare(model, tmp_path / f"{name}.npz", meters.table.iloc[rows[name]])
    neighbours = {"BE": {"NL": None}, "NL": {"BE": None}}
    work = Clockwork(meters, tmp_path.iterdir(), rows=rows, neighbours=neighbours)
    work.run(4)
    assert_centralized(work, work.run(2))


def test_with_no_neighbours_it_is_a_plain_estimator(ieee118, tmp_path):
    meters = ieee118[0]
    gridest.prepare(meters.case, tmp_path / "all.npz", meters.table)
    work = Clockwork(meters, [tmp_path / "all.npz"])
    assert_centralized(work, work.run(3))
    assert work.published_at["all", 2] == 2 / 30


@pytest.mark.parametrize("size", [0.3, 2])
def test_a_current_within_noise_of_zero_is_no_finding(ieee118, tmp_path, size):
    """It is `size` deviations large. As in a real PMU, the noise turns it too."""
    grid, table = ieee118[0].case, ieee118[0].table.copy()
    magnitude, angle = (np.flatnonzero(table.measurement_type == kind)[3] for kind in ("i", "ia"))
    std_dev = table.value[magnitude] / size
    table.loc[[magnitude, angle], "std_dev"] = std_dev, 0.3
    table = pd.concat([table, gridest.simulate(grid).table], ignore_index=True)
    gridest.prepare(grid, tmp_path / "all.npz", table)
    work = Clockwork(Meters(grid, table=table), [tmp_path / "all.npz"])

    def with_noise(number, values):
        noise = np.random.default_rng([number, 1]).normal(size=2) @ (1, 1j)
        phasor = std_dev * (size * np.exp(1j * np.radians(values[angle])) + noise)
        values[[magnitude, angle]] = abs(phasor), np.angle(phasor, deg=True)
        return values

    work.spoil = with_noise
    for number in work.run(10):
        result = work.results["all"][number]
        assert result.trusted and not len(result.findings()["kind"])
        assert errors(work, "all", number).max() < 5


@pytest.mark.parametrize("name", ["2", "3"])
def test_the_others_go_on_without_an_area_and_take_it_back(joined, name):
    del joined.services[name]
    numbers = joined.run(35)
    joined.finish()
    for other in joined.services:
        assert set(numbers) <= set(joined.results[other])
        assert all(errors(joined, other, n).max() < 5 for n in numbers[::3])
    assert states(joined, "1")[name] == "silent"
    assert joined.results["1"][numbers[-1]].notes == [f"the estimate is without area {name}"]
    assert joined.published_at["1", numbers[-1]] - numbers[-1] / 30 < 0.2  # it waits no more

    joined.number += 10
    joined.start(name)
    joined.run(JOINING)
    assert_centralized(joined, joined.run(3))


def test_a_bus_that_a_neighbour_no_longer_sees_is_blank_from_that_frame_on(joined):
    table, rows = joined.meters.table, joined.rows["2"]
    is_lost = np.isin(np.arange(len(table)), rows) & (table.element_type != "bus")
    joined.spoil = lambda number, values: np.where(is_lost, np.nan, values)
    numbers = joined.run(4)
    joined.finish()
    for number in numbers:
        assert not any((errors(joined, name, number) > 5).any() for name in "134")
        assert not joined.bus(number, "4").trusted[81]


def test_a_slow_neighbour_is_not_waited_for(joined):
    joined.carry = rewriting("4", lambda message: message._replace(letters=[]))
    numbers = joined.run(20)
    joined.finish()
    assert all(joined.published_at["2", n] - n / 30 < 0.25 for n in numbers)
    assert joined.results["2"][numbers[-1]].notes == ["the estimate is without area 4"]
    assert errors(joined, "2", numbers[-1]).max() < 5


@pytest.mark.parametrize("size", [0.03, 1e20])
def test_a_neighbour_that_contradicts_our_meters_is_named_and_left_out(joined, size):
    def lie(message):
        letters = []
        for letter in message.letters:
            numbers = letter.numbers.copy()
            numbers[: len(numbers) // 2] += size * np.cos(np.arange(len(numbers) // 2))
            letters.append(letter._replace(numbers=numbers))
        return message._replace(letters=letters)

    joined.carry = rewriting("1", lie)
    numbers = joined.run(15)
    joined.finish()
    assert states(joined, "2") == {"1": "contradicts", "3": "joined", "4": "joined"}
    assert "area 1 contradicts our own meters" in joined.results["2"][numbers[-1]].notes[0]
    for name in "234":
        assert all(errors(joined, name, number).max() < 5 for number in numbers[::2])
    assert joined.bus(numbers[-1], "2").trusted.mean() > 0.9

    joined.carry, joined.number = lambda *message: message[-1], joined.number + 10
    joined.run(JOINING)
    assert_centralized(joined, joined.run(2))


@pytest.mark.parametrize(("kind", "size"), [("v", 0.1), ("va", 3)])
def test_a_lasting_error_is_found_once_and_ends_with_the_error(joined, monkeypatch, kind, size):
    from gridest.power.diagnosis import diagnose

    searches, search = [], diagnose._corrected
    monkeypatch.setattr(diagnose, "_corrected", lambda *a: searches.append(1) or search(*a))
    table, rows = joined.meters.table, joined.rows["2"]
    row = rows[table.measurement_type.iloc[rows] == kind][1]
    joined.spoil = lambda number, values: values + size * (np.arange(len(values)) == row)
    numbers = joined.run(10)
    joined.spoil = lambda number, values: values
    later = joined.run(12)
    assert_centralized(joined, later[-2:])
    assert len(searches) == 1
    for number in numbers:
        assert joined.results["2"][number].findings()["element"].tolist() == [table.element[row]]
        assert errors(joined, "2", number).max() < 5


def test_an_error_that_only_a_neighbour_can_show_is_settled_between_the_two(joined):
    row, error = 185, 60 * joined.meters.table.std_dev.to_numpy()
    joined.spoil = lambda number, values: values + error * (np.arange(len(error)) == row)
    numbers = joined.run(22)
    joined.spoil = lambda number, values: values
    joined.run(14)
    assert_centralized(joined, joined.run(2))
    for number in numbers:
        assert not any((errors(joined, name, number) > 6).any() for name in "1234")
    last = [joined.results[name][numbers[-1]] for name in "1234"]
    assert all(result.trusted and not result.notes for result in last)
    assert [meter for result in last for meter in result.findings()["meter"]] == [row]


def test_two_areas_whose_meters_cannot_be_told_apart_both_leave_theirs_out(joined):
    row, error = 257, 60 * joined.meters.table.std_dev.to_numpy()
    joined.spoil = lambda number, values: values + error * (np.arange(len(error)) == row)
    last = joined.run(12)[-1]
    joined.finish()
    first, second = (joined.results[name][last].findings() for name in "12")
    assert first["meter"].tolist() == [row] and 258 in second["meter"]
    assert not first["certain"].any() and not second["certain"].any()
    assert joined.results["2"][last].problems == ["unobservable: bus 112"]


def test_no_meter_is_accused_while_a_neighbours_equivalent_is_late(tmp_path):
    meters = Meters(case("case89pegase"))
    work = Clockwork(meters, gridest.split(meters.case, tmp_path, meters.table, areas=4))
    work.carry = rewriting("1", lambda message: message._replace(equivalent=None))
    work.run(15)
    work.finish()
    assert not any(results[14].notes for results in work.results.values())
    for results in work.results.values():
        assert not any(len(result.findings()["kind"]) for result in results.values())


def test_a_tie_that_one_end_opens_is_open_in_both(tmp_path):
    net = operators.whole()[0]
    meters = Meters(gridest.load_case(net), "full", rate=2)
    work = Clockwork(meters, gridest.split(meters.case, tmp_path, meters.table, areas=2))
    branches = work.stored["1"].part.grid.branches
    line = int(branches.index[work.stored["1"].part.is_tie & (branches.kind == "line")][0])
    opened = pp.from_json_string(pp.to_json(net))
    opened.line.loc[line, "in_service"] = False
    table = meters.table
    on_line = (table.element_type == "line") & (table.element == line)
    work.meters = Meters(gridest.load_case(opened), rate=2, table=table)
    work.spoil = lambda number, values: np.where(on_line, np.nan, values)
    stated = {Control("line", line, "in_service"): 0.0}
    work.controls = lambda number, name: stated if name == "1" else {}
    work.run(5)
    assert_centralized(work, work.run(2))


def test_a_busbar_that_splits_under_a_tie_is_followed(tmp_path):
    net, _, operator = operators.whole()
    net, ends = copy.deepcopy(net), net.line[["from_bus", "to_bus"]]
    is_tie = ends.from_bus.map(operator) != ends.to_bus.map(operator)
    degree = ends.stack().value_counts()
    tie = ends.from_bus[is_tie].map(degree).idxmax()
    bus = ends.from_bus[tie]
    section = pp.create_bus(net, net.bus.vn_kv[bus])
    net.line.loc[[tie, ends.index[(ends.from_bus == bus) & ~is_tie][0]], "from_bus"] = section
    pp.create_switch(net, bus, section, "b")
    table = gridest.simulate(gridest.load_case(net)).table
    table = table[(table.element_type != "bus") | (table.measurement_type == "v")]
    meters = Meters(gridest.load_case(net), rate=2, table=table.reset_index(drop=True))
    areas = {**operator, section: operator[bus]}
    work = Clockwork(meters, gridest.split(meters.case, tmp_path, meters.table, areas=areas))
    work.run(4)

    net.switch["closed"] = False
    work.meters = Meters(gridest.load_case(net), rate=2, table=meters.table)
    opened = {Control("switch", 0, "in_service"): 0.0}
    work.controls = lambda number, name: opened if name == operator[bus] else {}
    during = work.run(4)
    assert_centralized(work, work.run(2))
    for name in work.results:
        assert not any((errors(work, name, number) > 5).any() for number in during)


def test_held_values_count_with_their_wider_deviations(joined):
    table = joined.meters.table
    widening = np.where(table.measurement_type.isin(["v", "va"]), 4.0, 1.0)
    wider = table.assign(std_dev=table.std_dev * widening)
    joined.meters = Meters(joined.meters.case, table=wider)
    joined.widening = lambda name: widening[joined.rows[name]]
    joined.run(15)
    assert_centralized(joined, joined.run(2))


def test_a_neighbour_cannot_claim_the_ties_of_another(tmp_path):
    operators.prepare_all(tmp_path)
    net, table, _ = operators.whole()
    model, own, ties = operators.own_model("case30", "south")
    gridest.prepare(model, tmp_path / "twin.npz", own, ties=ties)
    names = {"north": "north", "south": "south", "twin": "south"}
    rows = {name: np.flatnonzero(table.operator == operator) for name, operator in names.items()}
    meters = Meters(gridest.load_case(net), rate=2, table=table.drop(columns="operator"))
    paths = [tmp_path / f"{name}.npz" for name in names]
    for allowed, expected in ((None, "refused"), (list(ties.name), "joined")):
        neighbours = {name: {"north": None} for name in names}
        neighbours["north"] = {"south": allowed, "twin": None}
        work = Clockwork(meters, paths, rows=rows, neighbours=neighbours)
        work.run(3)
        assert states(work, "north") == {"south": expected, "twin": "refused"}


def test_a_neighbour_that_keeps_changing_its_boundary_is_heard_ever_more_seldom(
    joined, monkeypatch
):
    from gridest.live.joint import handshake

    built, build = [], handshake.Border
    monkeypatch.setattr(handshake, "Border", lambda *a: built.append(joined.now) or build(*a))
    hello = joined.services["2"]._neighbours["1"].hello

    def restless(message):
        ports = [port._replace(near_piece=len(built) + 1) for port in hello.ports]
        return message._replace(hello=(len(built) + 1, hello._replace(ports=ports)))

    joined.carry = rewriting("1", restless, "2")
    joined.run(45)
    assert 3 < len(built) < 13


def test_another_rate_or_name_is_refused_in_words(ieee118):
    work = Clockwork(*ieee118)
    work.services["2"] = LiveEstimator(work.stored["2"], 25, work.neighbours["2"])
    work.carry = rewriting(
        "3", lambda m: m._replace(hello=m.hello and (m.hello[0], m.hello[1]._replace(area="2")))
    )
    work.run(10)
    remarks = [each.remark for each in work.services["1"].neighbours(work.now)]
    assert sorted(remarks) == ["its area is called 2", "its rate is 25, and ours is 30"]


@pytest.fixture(scope="module")
def overheard(ieee118):
    """A service, and messages to it of every kind."""
    work, messages = Clockwork(*ieee118), []

    def overhear(sender, receiver, payload):
        if (sender, receiver) == ("1", "2"):
            messages.append(payload)
        return payload

    work.carry = overhear
    work.run(JOINING)
    return work, tuple(messages)


@pytest.mark.parametrize(
    "change",
    [
        lambda letter: letter._replace(numbers=letter.numbers * np.nan),
        lambda letter: letter._replace(numbers=letter.numbers[1:]),
        lambda letter: letter._replace(weight=-letter.weight),
        lambda letter: letter._replace(weight=letter.weight * np.inf),
        lambda letter: letter._replace(origin=("1", np.nan)),
        lambda letter: letter._replace(noise_scale=np.nan),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_malformed_letter_is_refused(overheard, change):
    work, payloads = overheard
    messages = (decode(payload, Message) for payload in payloads)
    message = next(m for m in messages if m.letters and m.letters[0].weight is not None)
    message = message._replace(letters=[change(message.letters[0])])
    with pytest.raises(BadMessage):
        work.services["2"].receive("1", encode(message), work.now)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_no_damage_to_a_message_stops_a_service(overheard, data):
    work, payloads = overheard
    payload = bytearray(data.draw(st.sampled_from(payloads[:4] + payloads[-12:])))
    for _ in range(data.draw(st.integers(1, 4))):
        payload[data.draw(st.integers(0, len(payload) - 1))] = data.draw(st.integers(0, 255))
    try:
        work.services["2"].receive("1", bytes(payload), work.now)
    except BadMessage:
        return
    (number,) = work.run(1)
    assert max(work.results["2"]) >= number - 8
