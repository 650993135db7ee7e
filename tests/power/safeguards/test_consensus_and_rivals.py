"""One input for each safeguard of consensus, and the search for rival solutions."""

import pytest

from tests.power.common import apart
from tests.power.safeguards.hard_scans import (
    assert_converges,
    assert_meets_tolerance,
    grid,
    scan,
    solve,
    weak,
)

pytestmark = pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")


# Consensus


def test_ci_damps_slow_progress():
    assert_converges(weak("case30", 1000, "scada", 36), method="ci", areas=4)


def test_ci_relearns_its_gain():
    assert_converges(weak("case14", 100, "scada", 120), method="ci", areas=4)


def test_ci_relearns_at_every_step_beside_stiff_readings():
    problem = weak("case14", 30, "scada", 250)
    by_ci = solve(problem, "ci", areas=4, zero_injections="empty")
    assert by_ci.converged and apart(by_ci, solve(problem, zero_injections="empty")) < 1e-8


def test_ci_tightens_its_tolerance_beside_stiff_readings():
    assert_meets_tolerance(scan(grid("case57"), "pmu", 71, keep=0.8), 1e-9, method="ci", areas=6)


def test_ci_goes_on_if_its_closing_check_fails():
    assert_converges(weak("case14", 1000, "full", 121), method="ci", areas=4, tol=1e-3)


# Rival solutions


def test_a_sparse_plan_is_searched_for_a_better_solution():
    result = solve(weak("case14", 30, "full", 790, keep=0.4))
    assert result.converged and result.objective < 25


def test_there_is_no_search_where_no_loss_would_show():
    result = solve(scan(grid("case30"), "full", 0, keep=0.9), "sweep", areas=3)
    assert result.trusted and result.rounds < 35


def test_the_search_uses_soft_weights():
    result = solve(weak("case14", 30, "full", 137, keep=0.5), zero_injections="empty")
    assert result.converged and result.objective < 45.5


def test_the_search_turns_each_part_of_the_halves_and_keeps_the_best():
    result = solve(weak("case14", 30, "full", 163, keep=0.4), zero_injections="empty")
    assert result.converged and result.objective < 21


def test_the_search_stays_among_usual_voltage_drops():
    assert_converges(weak("case14", 30, "scada", 74, keep=0.8))


def test_a_tie_is_reported_as_a_rival():
    result = solve(weak("case14", 30, "full", 246, keep=0.4, noise=0))
    assert result.converged and result.problems[0].startswith("ambiguous")


def test_a_fit_that_wanders_off_is_held_near_the_best_solution():
    assert_converges(scan(grid("case1888rte"), "full", 3, keep=0.6))
