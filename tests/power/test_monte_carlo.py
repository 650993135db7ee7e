"""A slice of the Monte Carlo in `benchmarks/verdict.py`."""

import numpy as np
import pytest

from tests.power import trials

pytestmark = pytest.mark.filterwarnings(
    "ignore::gridest.UntrustedEstimate", "ignore::DeprecationWarning"
)


def test_sections_that_lie_far_apart_still_rival_two_bad_meters():
    trial = trials.make_trial("case118", "coupler", "scada", 8)
    judgement = trials.judge(trial, trial.estimate())
    assert judgement.named and not judgement.wrong


@pytest.mark.parametrize(("plan", "most_wrong"), [("full", 0.02), ("scada", 0.06)])
def test_one_error_of_each_kind_is_seldom_wrong_and_mostly_named(plan, most_wrong):
    wrong, found = [], []
    for grid in ("case39", "case118"):
        for kind in trials.kinds_of(grid):
            for seed in range(2):
                trial = trials.make_trial(grid, kind, plan, seed)
                verdict = trials.judge(trial, trial.estimate())
                if trial.visibility != trials.INVISIBLE:
                    wrong.append(verdict.wrong)
                if trial.detectable and verdict.named is not None:
                    found.append(verdict.named)
    assert len(found) > 30
    assert np.mean(wrong) <= most_wrong
    assert np.mean(found) >= 0.9


@pytest.mark.parametrize("plan", trials.PLANS)
def test_clean_data_is_trusted_and_its_deviations_are_calibrated(plan):
    trusted = []
    for noise in (0.5, 1, 2):
        errors = []
        for seed in range(17):
            trial = trials.clean_trial("case118", plan, noise, seed)
            result = trial.estimate()
            trusted.append(result.trusted)
            errors.append(trials.flow_errors(trial, result.table("branches")))
        assert np.sqrt(np.nanmean(np.square(errors))) == pytest.approx(1, abs=0.2)
    assert np.mean(trusted) >= 0.98


def test_a_real_scan_is_mostly_trusted_and_hardly_wrong():
    trial = trials.real_scan("case1354pegase", "full", 0)
    result = trial.estimate()
    verdict = trials.judge(trial, result)
    assert verdict.trusted_share >= 0.9 and verdict.wrong_share <= 0.005
    assert result.noise_scale == pytest.approx(1.5, rel=0.05)
