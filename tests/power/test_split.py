"""Area files: what they hold, and what is refused."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import gridest
from gridest.power.inputs.formats.area_file import read_part
from gridest.power.inputs.tables import measurements
from tests.power.common import DISTRIBUTED, apart, case, named, scans, table


@pytest.fixture
def folder(tmp_path):
    gridest.split(case("case57"), tmp_path / "areas", named(table("case57")), areas=3)
    return tmp_path / "areas"


def central(meters):
    return gridest.estimate(case("case57"), meters, method="central")


@pytest.mark.parametrize("method", DISTRIBUTED)
def test_a_split_run_equals_the_centralized_estimate(folder, method):
    result = gridest.estimate(folder, method=method)
    assert result.trusted and apart(result, central(table("case57"))) < 1e-8


def test_a_file_holds_only_its_own_network_ties_and_meters(folder):
    parts = [read_part(folder, area, 3).part for area in range(3)]
    rows = np.concatenate([part.meters.rows.number for part in parts])
    assert sorted(rows) == list(range(len(table("case57"))))
    for part in parts:
        own = part.grid.buses.index
        assert len(own) < 25 and np.isin(part.meters.rows.bus, own).all()
        assert np.isin(part.grid.branches.bus, own).any(1).all()
        assert np.isin(part.grid.elements.bus, own).all()
        assert not part.grid.nodes.shunt[part.owner != part.area].any()


@pytest.mark.filterwarnings("ignore::gridest.UntrustedEstimate")
def test_an_area_without_fresh_values_is_silent(folder, tmp_path):
    rows = [read_part(folder, area, 3).part.meters.rows.number for area in range(3)]
    fresh, values = table("case57", seed=1), table("case57").value.copy()
    own = [fresh.iloc[rows[0]], fresh.iloc[rows[1][:0:-1]]]  # in another order, and one is missing
    own[0].to_csv(tmp_path / "fresh-1.csv", index=False)
    own[1].to_csv(tmp_path / "fresh-2.csv", index=False)
    pd.concat(own).to_csv(tmp_path / "shared.csv", index=False)
    expected = central(pd.concat(own))
    for source in ("fresh-{area}.csv", "shared.csv"):
        estimator = gridest.Estimator(folder, tmp_path / source)
        result = estimator.solve()
        assert not result.trusted and result.silent_areas == ["3"]
        assert apart(result, expected) < 1e-8 and "area 3" in result.context.notes[0]
        assert result.meters.value[rows[2]].isna().all()
    assert estimator.solve(values).silent_areas == []
    table("case57").to_csv(tmp_path / "fresh-2.csv", index=False)
    with pytest.raises(gridest.InputError, match=r"fresh-2\.csv, row \d+: no area"):
        gridest.estimate(folder, tmp_path / "fresh-{area}.csv")
    with pytest.raises(gridest.InputError, match="matches no file"):
        gridest.estimate(folder, tmp_path / "typo-{area}.csv")


def test_a_table_that_the_areas_share_is_read_once(folder, monkeypatch):
    reader = Mock(wraps=measurements.read_measurements)
    monkeypatch.setattr(measurements, "read_measurements", reader)
    fresh = table("case57", seed=1)
    assert apart(gridest.estimate(folder, fresh), central(fresh)) < 1e-8
    reader.assert_called_once()


def test_each_operator_streams_its_own_scans(folder, tmp_path):
    meters = named(table("case57"))
    frame = scans("case57", meters, 3)
    for area in range(3):
        names = read_part(folder, area, 3).part.meters.rows.name
        frame[["time", *names]].to_csv(tmp_path / f"scans-{area + 1}.csv", index=False)
    *_, last = gridest.Estimator(folder).stream(tmp_path / "scans-{area}.csv")
    assert apart(last, central(meters.assign(value=frame.iloc[2, 1:].to_numpy(float)))) < 1e-8


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    change(arrays)
    np.savez(path, **arrays)


def newer(arrays):
    arrays["header"] = np.array(json.dumps(json.loads(arrays["header"].item()) | {"version": 3}))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda path, other: path.unlink(), "is missing"),
        (lambda path, other: path.write_bytes(path.read_bytes()[:3000]), "is damaged"),
        (lambda path, other: path.write_bytes(b""), "is damaged"),
        (
            lambda path, other: rewrite(path, lambda a: a["node/elimination"].fill(10**6)),
            "is damaged",
        ),
        (lambda path, other: rewrite(path, lambda a: a.update(owner=np.array([{}]))), "is damaged"),
        (lambda path, other: rewrite(path, newer), "has format version 3"),
        (lambda path, other: shutil.copy(other, path), "is from another split"),
        (lambda path, other: shutil.copy(path.with_name("area-1-of-3.npz"), path), "holds area 1"),
    ],
)
def test_a_faulty_file_is_refused_by_name(folder, tmp_path, fault, message):
    by_number = {bus: bus // 19 for bus in range(57)}
    other = gridest.split(case("case57"), tmp_path / "other", areas=by_number)[1]
    fault(folder / "area-2-of-3.npz", other)
    with pytest.raises(gridest.InputError, match=rf"area-2-of-3\.npz {message}"):
        gridest.estimate(folder)


def test_a_file_renamed_to_another_count_of_areas_is_refused(folder, tmp_path):
    shutil.copy(folder / "area-1-of-3.npz", tmp_path / "area-1-of-1.npz")
    with pytest.raises(gridest.InputError, match="is one of 3 areas: it was renamed"):
        gridest.estimate(tmp_path)


def test_a_folder_is_never_left_with_two_splits(folder):
    with pytest.raises(gridest.InputError, match="another split"):
        gridest.split(case("case57"), folder, areas=4)
    assert gridest.estimate(folder).trusted
