"""One input for each safeguard of the start, and the weights of the readings."""

import copy

import numpy as np
import pytest

from gridest.power.inputs.case import load_case
from gridest.power.inputs.simulate import simulate
from tests.power.common import apart, voltages
from tests.power.safeguards.hard_scans import (
    assert_converges,
    assert_first_fit_is_best,
    feeder,
    grid,
    scan,
    solve,
    standard_net,
    weak,
    with_rows,
)

pytestmark = pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")


# The start


def test_the_start_is_a_linear_estimate():
    assert_converges(scan(grid("case14", slack_degree=-170), "scada", 66, decades=6))


def test_the_start_bounds_its_voltages():
    assert_first_fit_is_best(scan(grid("case145"), "scada", 190, decades=6), objective=113)


def test_the_start_goes_as_far_as_the_voltage_meters_read():
    net = copy.deepcopy(standard_net("case57"))
    net.gen.vm_pu *= 1.4
    net.ext_grid.vm_pu *= 1.4
    assert_converges(scan(load_case(net), "scada", 0), within=5)


def test_the_start_weighs_stiff_readings_as_usual_ones():
    assert_converges(scan(grid("case30"), "full", 103, precise=0.1, wild=1e5), removing=1)


def test_the_start_gives_little_weight_to_injections_at_shunts():
    assert_first_fit_is_best(scan(grid("case145"), "scada", 190, decades=6), objective=113)


def test_the_start_gives_little_weight_to_measured_angles():
    assert_converges(scan(grid("case14", slack_degree=-170), "pmu", 121))


def test_the_start_gives_little_weight_to_unoriented_phasors():
    assert_converges(scan(grid("case300"), "pmu", 154, keep=0.8))


def test_the_start_gives_some_weight_to_unoriented_phasors():
    assert_converges(scan(grid("case300"), "scada", 286, also=["i", "ia"], keep=0.8))


def test_the_start_leaves_out_currents_with_no_angle():
    assert_converges(scan(grid("case300"), "scada", 227, also=["i"]))


# Values and weights


def test_a_negative_current_is_clipped_to_zero():
    case = load_case(feeder([15, 15, 0]))
    meters = simulate(case, seed=1).table
    negative, zero = (
        solve((case, with_rows(meters, ("i", "line", 2, value, 0.005, "from"))))
        for value in (-0.01, 0.0)
    )
    assert negative.trusted and apart(negative, zero) < 1e-9


@pytest.mark.parametrize(
    "row",
    [("p", "line", 2, 3.0, 1.0, "from"), ("v", "bus", 2, 0.2, 0.004, None)],
    ids=["noise", "induced voltage"],
)
def test_a_faint_reading_is_no_sign_of_life(row):
    net = feeder([15, 15, 15])
    net.line.loc[1, "in_service"] = False
    result = solve((net, with_rows(simulate(load_case(net)).table, row)))
    assert result.trusted and result.dead_buses == 2


def test_a_current_is_no_more_precise_than_its_angle_allows():
    assert_converges(
        scan(grid("case14", load=3.9), "pmu", 39, precise=0.5), zero_injections="empty"
    )


def test_the_lightest_weight_keeps_a_vague_meter_in_the_arithmetic():
    case = load_case(feeder([15, 15, 15]))
    meters = simulate(case, noise=0).table.query("element_type == 'line' or element == 0")
    is_vague = (meters.element_type == "line") & (meters.element == 1)
    result = solve((case, meters.assign(std_dev=meters.std_dev.mask(is_vague, 1e90))))
    assert result.trusted and abs(voltages(result) - case.power_flow()).max() < 1e-6


def test_the_lightest_weight_bounds_the_spread_of_weights():
    assert_converges(scan(grid("case14"), "pmu", 836, decades=24))


def test_the_heaviest_weight_holds_a_zero_injection():
    result = solve(scan(grid("case14"), "full", 0), zero_injections=[6])
    assert result.trusted and abs(result.bus.loc[6, ["p_mw", "q_mvar"]]).max() < 1e-6


def test_very_precise_meters_count_as_stiff():
    problem = weak("case14", 100, "scada", 190, precise=0.5, wild=100)
    assert_converges(problem, removing=1, zero_injections="empty")


def test_a_voltage_is_not_weighed_against_power_meters():
    case = load_case(feeder([1e-5, 1e-5]))
    meters = simulate(case, noise=0).table.query("measurement_type != 'v' or element == 0")
    result = solve((case, meters))
    assert result.trusted and result.bus.vm_std_pu[0] == pytest.approx(0.004, rel=1e-3)


def test_the_usual_weight_of_a_currents_angle_follows_its_size():
    result = solve(scan(grid("case14"), "pmu", 226, precise=0.5, wild=100))
    assert result.converged and result.objective < 30


def test_stiff_readings_are_approached_with_soft_weights():
    assert_converges(
        scan(grid("case14", load=3.9), "pmu", 181, decades=6),
        within=4,
        zero_injections="empty",
        tol=1e-3,
    )


def test_soft_weights_are_far_below_the_heaviest():
    assert_converges(scan(grid("case39"), "scada", 299, precise=0.1), zero_injections="empty")


def test_the_approach_leaves_no_damping_behind():
    assert_converges(weak("case14", 100, "full", 58, precise=0.1), within=20, tol=1e-3)


def test_a_fit_inherits_no_damping():
    problem = scan(grid("case39"), "pmu", 14, precise=0.5, wild=100)
    assert_converges(problem, removing=2, zero_injections="empty")  # both parts of one phasor


def test_bad_data_is_sought_with_soft_weights():
    problem = weak("case14", 100, "scada", 123, decades=12, wild=100)
    assert_converges(problem, removing=1, zero_injections="empty", tol=1e-3)


def test_the_ladder_of_weights_goes_down_to_soft():
    problem = scan(grid("case30"), "scada", 6, decades=12)
    assert_converges(problem, zero_injections="empty", tol=1e-3)


def test_a_wild_but_very_precise_meter_costs_no_good_one():
    # It is so precise that its error is still far below a usual deviation, and may stay in.
    problem = scan(grid("case30"), "scada", 224, decades=12, wild=1e5)
    result = solve(problem, zero_injections="empty", tol=1e-3)
    assert result.converged and set(result.removed_meters) <= {121}


def test_the_ladder_of_weights_starts_from_the_soft_estimate():
    problem = scan(grid("case39"), "scada", 54, precise=0.5, wild=100)
    assert_converges(problem, within=2, zero_injections="empty")


def test_a_wild_value_is_found_from_the_linear_start():
    assert_converges(scan(grid("case30"), "scada", 247, wild=1e5), removing=1, tol=1e-3)


def test_jumpers_are_eliminated_first():
    net = feeder([15] * 5)
    meters = simulate(load_case(net), noise=0).table
    meters = meters.query("element_type == 'bus' or element != 2")
    deviations = []
    for reactance in (1e-9, 1e-5):
        net.line.loc[2, ["r_ohm_per_km", "x_ohm_per_km"]] = 0, reactance * 121 / 10
        result = solve((net, meters))
        assert result.converged
        deviations.append(result.bus.vm_std_pu / result.noise_scale)
    np.testing.assert_allclose(*deviations, rtol=1e-4)
