"""One input for each safeguard of the length of a step, damping, old factors and stopping."""

import pytest

import gridest
from tests.power.common import apart, voltages
from tests.power.safeguards.hard_scans import (
    assert_converges,
    assert_meets_tolerance,
    grid,
    scan,
    solve,
    weak,
)

pytestmark = pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")


# The length of a step


def test_a_step_that_raises_the_cost_is_halved():
    assert_converges(weak("case14", 1000, "scada", 262), tol=1e-3)


def test_a_short_step_is_never_halved():
    assert_converges(weak("case30", 100, "scada", 263), within=20, bad_data="huber")


def test_halving_lets_a_small_rise_pass_in_the_end():
    assert_converges(weak("case30", 1000, "scada", 75), zero_injections="empty")


def test_a_very_long_step_is_more_than_halved():
    assert_converges(weak("case14", 1000, "scada", 82), within=25, tol=1e-6)


def test_a_halved_step_renews_the_factor():
    assert_converges(weak("case30", 1000, "scada", 226), bad_data="huber")


def test_a_move_beyond_the_radius_follows_a_straight_line():
    assert_converges(weak("case30", 1000, "scada", 272), zero_injections="empty")


def test_the_radius_shrinks_under_damping():
    assert_converges(weak("case14", 100, "scada", 26), within=7, tol=1e-3)


def test_the_linear_start_has_no_radius():
    assert_converges(
        scan(grid("case57"), "scada", 6, wild=1e5), removing=1, zero_injections="empty"
    )


def test_a_move_is_capped():
    assert_converges(weak("case30", 1000, "scada", 142), within=40)


def test_a_move_is_straightened_only_as_far_as_the_magnitude_is_free():
    assert_converges(weak("case14", 100, "full", 85))


def test_voltages_stay_within_bounds():
    assert_converges(weak("case14", 1000, "scada", 108), method="sweep", areas=6)


# Damping


def test_slow_progress_brings_in_newtons_damped_matrix():
    assert_converges(weak("case14", 100, "full", 85))


def test_damping_waits_until_the_cost_settles():
    assert_converges(weak("case14", 100, "scada", 50), within=10)


def test_damping_waits_until_progress_is_slow():
    assert_converges(weak("case14", 30, "scada", 226), within=4, tol=1e-3)


def test_damping_vanishes_with_the_steps():
    assert_converges(weak("case14", 30, "scada", 47))


def test_damping_stops_growing_with_very_long_steps():
    assert_converges(weak("case30", 1000, "full", 179), within=12, tol=1e-3)


def test_damping_scales_with_the_voltage():
    assert_converges(weak("case30", 100, "scada", 192), within=19, tol=1e-3)


def test_caution_grows_when_a_step_is_halved():
    assert_converges(weak("case14", 1000, "full", 65), within=13, tol=1e-3)


def test_caution_grows_when_the_matrix_is_indefinite():
    assert_converges(weak("case14", 100, "full", 151), within=37)


def test_caution_fades_with_good_steps():
    assert_converges(weak("case30", 1000, "full", 222), within=17, tol=1e-6)


def test_an_indefinite_matrix_is_tried_again_with_more_damping():
    assert_converges(weak("case30", 1000, "scada", 105), tol=1e-3)


# Old factors


def test_an_old_factor_has_a_reach():
    assert_converges(weak("case30", 1000, "scada", 116))


def test_stiff_readings_shorten_the_reach():
    assert_converges(weak("case30", 1000, "scada", 75), within=2, zero_injections="empty")


def test_damping_shortens_the_reach():
    assert_converges(weak("case30", 100, "scada", 125), within=8, tol=1e-3)


def test_slow_progress_renews_the_factor():
    assert_converges(weak("case14", 100, "full", 15))


def test_the_factor_is_patched_under_buses_that_still_move():
    assert_converges(weak("case30", 30, "scada", 77), within=7, tol=1e-3)


def test_patching_waits_until_the_cost_settles():
    assert_converges(weak("case14", 30, "scada", 1), within=20)


def test_a_patch_covers_every_move_beyond_the_reach():
    assert_converges(weak("case30", 100, "scada", 224), within=9)


def test_a_stiff_factor_is_not_patched():
    assert_converges(weak("case14", 100, "scada", 249), within=6, zero_injections="empty")


def test_a_deep_tree_is_not_patched_in_the_last_steps():
    estimator = gridest.Estimator(*weak("case30", 30, "scada", 75), method="sweep", areas=10)
    result = estimator.solve(variances=False)
    assert result.converged and result.iterations <= 6


# Stopping


def test_heavy_damping_is_not_taken_for_convergence():
    assert_meets_tolerance(weak("case14", 1000, "scada", 249), 1e-9)


def test_a_fast_first_drop_is_not_taken_for_the_rate():
    assert_meets_tolerance(weak("case30", 10, "scada", 152), 1e-6)


def test_growing_steps_are_not_taken_for_convergence():
    result = solve(weak("case14", 1000, "scada", 66))
    limit = solve(weak("case14", 1000, "scada", 66), "ci", areas=2)
    assert result.converged and apart(result, limit) < 1e-7


def test_the_rate_follows_the_steps_as_well_as_the_cost():
    assert_meets_tolerance(weak("case30", 30, "scada", 77), 1e-3)


def test_areas_allow_for_the_steps_that_they_cannot_see():
    problem = weak("case14", 1000, "full", 168)
    assert_meets_tolerance(problem, 1e-9, bad_data="huber", method="sweep", areas=2)


def test_the_decrement_must_be_small_too():
    assert_converges(scan(grid("case39"), "pmu", 45, precise=0.1), tol=1e-3)


def test_a_step_lost_in_rounding_ends_the_iteration():
    case, meters = scan(grid("case14"), "full", 0, noise=0)
    result = solve((case, meters.assign(std_dev=meters.std_dev * 1e-15)), bad_data="keep")
    assert result.iterations < 20 and abs(voltages(result) - case.power_flow()).max() < 1e-12


@pytest.mark.parametrize("method", ["central", "ci"])
def test_an_overflow_ends_the_iteration(method):
    case, meters = scan(grid("case14"), "full", 0)
    meters.loc[20, "value"] = 1e200
    result = solve((case, meters), method, areas=2, bad_data="keep")
    assert not result.converged and "diverged" in result.problems[0]


def test_hubers_estimator_gets_more_iterations():
    result = solve(scan(grid("case30"), "scada", 626, wild=20), bad_data="huber")
    assert result.converged and result.iterations > 100
