"""`--scans N`: simulated scans of one state, and their gaps to the centralized estimate."""

import json

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.cli.estimate import estimate
from gridest.power.streams.simulated import Pool
from tests.launch import launch
from tests.power.common import case, named, scans, table


def values(results):
    return np.array([result.table("meters")["value"] for result in results])


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_scans_are_the_true_values_with_fresh_noise_of_the_stated_size(model):
    exact = table("case14", model=model, noise=0)
    estimator = gridest.Estimator(case("case14"), method="central", model=model, noise=2)
    errors = (values(estimator.stream(100)) - exact.value.to_numpy()) / exact.std_dev.to_numpy()
    assert errors.std() == pytest.approx(2, rel=0.04)
    assert abs(errors.mean(0)).max() < 4 * 2 / np.sqrt(100)
    assert abs(np.mean(errors[1:] * errors[:-1])) < 0.2


def test_scans_depend_on_the_seed_alone():
    def drawn(**options):
        return values(gridest.Estimator(case("case14"), **options).stream(3))

    first = drawn(method="central")
    assert (drawn(method="sweep", areas=3) == first).all()
    assert (drawn(method="central", seed=1) != first).all()


@pytest.mark.parametrize("method", ["ci", "sweep", "central"])
def test_an_exact_method_has_no_gap_to_the_centralized_estimate_of_each_scan(method):
    for result in gridest.Estimator(case("case30"), method=method, areas=3).stream(3):
        assert max(result.gaps.worst()) < 1e-8 and result.true_error.angle_rad > 1e-4


def test_the_centralized_estimate_keeps_a_meter_that_the_stream_keeps():
    """Scan 8 has a residual that a lone scan would call bad, and a stream does not."""
    *_, result = gridest.Estimator(case("case118"), method="sweep", areas=2).stream(9)
    assert max(result.gaps.worst()) < 1e-8


def test_the_pool_is_the_mean_of_all_scans_or_forgets_them_at_a_constant_rate():
    everything, short = Pool(np.inf), Pool(2)
    assert [everything.add(np.array([x]), [])[0] for x in (2, 4, 9)] == pytest.approx([2, 3, 5])
    assert [short.add(np.array([x]), [])[0] for x in (2, 4, 9)] == [2, 3, 6]
    assert everything.add(np.array([7]), [1]) == 7


def test_the_command_shows_and_draws_the_gaps_alike_on_ranks(tmp_path):
    command = ["case30", "--model", "dc", "--method", "online", "--areas", 3, "--scans", 40]
    command += ["--pairs", "0-1,5-27", "--out"]
    assert estimate.main([*map(str, command), str(tmp_path / "one")], standalone_mode=False) == 0
    run = launch("gridest", *command, tmp_path / "two", ranks=2)
    assert run.returncode == 0, run.stderr
    assert "gaps to the centralized estimate of the scans so far" in run.stdout
    assert "their scans are simulated" in (tmp_path / "two" / "report.html").read_text()
    assert "5-27" in run.stdout and "|*" in run.stdout
    one, two = (pd.read_csv(tmp_path / name / "gaps.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two)
    assert one.scans.tolist() == list(range(1, 41)) and "gap_5_27_rad" in one
    assert (tmp_path / "two" / "gaps.png").read_bytes().startswith(b"\x89PNG")
    summary = json.loads((tmp_path / "two" / "summary.json").read_text())
    assert summary["max_angle_gap_rad"] == pytest.approx(one.max_angle_gap_rad.iloc[-1])
    assert summary["rounds"] == one["round"].iloc[-1]


def test_scans_are_not_simulated_without_a_true_state(tmp_path):
    with pytest.raises(gridest.InputError, match=r"true state.*\./5"):
        next(gridest.Estimator(case("case14"), table("case14")).stream(5))
    gridest.split(case("case14"), out=tmp_path, areas=2)
    with pytest.raises(gridest.InputError, match="a split case has none"):
        next(gridest.Estimator(tmp_path).stream(5))


@pytest.mark.parametrize("count", ["0", "-3"])
def test_a_count_below_one_is_refused(count):
    with pytest.raises(gridest.InputError, match="1 or more"):
        estimate.main(["case14", "--scans", count], standalone_mode=False)


def test_a_file_whose_name_is_a_number_is_reached_by_its_path(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    meters = named(table("case14"))
    meters.to_csv("meters.csv", index=False)
    scans("case14", meters, 2).to_csv("400", index=False)
    command = ["case14", "--measurements", "meters.csv", "--scans", "./400"]
    assert estimate.main(command, standalone_mode=False) == 0
    assert "2 scans" in capsys.readouterr().out
