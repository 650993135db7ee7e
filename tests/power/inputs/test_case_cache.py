"""Bundled cases are kept on disk, and what comes back is what pandapower would give."""

import numpy as np
import pandapower as pp
import pandapower.networks
import pytest

import gridest
from gridest.power.inputs import cache
from gridest.power.model.grid import Columns


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRIDEST_CASE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Maker:
    calls = 0

    def __call__(self):
        self.calls += 1
        return {"a/b": np.arange(5.0), "text": np.array(["x", "yz"])}


@pytest.mark.parametrize("name", ["case14", "example_simple"])
def test_a_kept_case_is_the_net_s_own(folder, name):
    direct = gridest.load_case(getattr(pandapower.networks, name)())
    gridest.load_case(name).power_flow()
    kept = gridest.load_case(name.upper())
    assert (kept.grid.name, kept.grid.base_mva) == (name, direct.grid.base_mva)
    for field, table in vars(direct.grid).items():
        for column, array in vars(table).items() if isinstance(table, Columns) else ():
            np.testing.assert_array_equal(
                getattr(getattr(kept.grid, field), column), array, strict=True
            )
    for model in ("ac", "dc"):
        assert np.array_equal(kept.power_flow(model), direct.power_flow(model))


@pytest.mark.filterwarnings("ignore:tap_dependency_table")
def test_a_kept_case_still_exports_its_net(folder, tmp_path):
    gridest.load_case("case14").power_flow()
    estimate = gridest.estimate("case14", areas=2)
    estimate.export(tmp_path / "solved.json")
    net = pp.from_json(tmp_path / "solved.json")
    pp.runpp(net, numba=False)
    assert net.res_bus.vm_pu.to_numpy() == pytest.approx(estimate.bus.vm_pu.to_numpy(), abs=1e-6)


def test_a_damaged_file_is_never_believed(folder):
    make = Maker()
    cache.kept("x", make)
    cache.kept("x", make)
    assert make.calls == 1
    (path,) = folder.glob("*/*")
    sound = path.read_bytes()
    flipped = [
        sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in range(0, len(sound), 5)
    ]
    for damaged in (*flipped, sound[:200], b""):
        path.write_bytes(damaged)
        np.testing.assert_equal(cache.kept("x", make), Maker()())
    calls = make.calls
    cache.kept("x", make)
    assert make.calls == calls  # it was mended


def test_a_file_is_believed_only_under_its_own_name(folder):
    make = Maker()
    cache.kept("x", make)
    (path,) = folder.glob("*/*")
    path.rename(path.with_name("y.npz"))
    cache.kept("y", make)
    assert make.calls == 2


def test_a_changed_package_makes_the_file_anew(folder, tmp_path, monkeypatch):
    (code := tmp_path / "some_package" / "__init__.py").parent.mkdir()
    code.write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cache, "_STAMPED", ("some_package",))
    monkeypatch.setattr(cache, "_installed", cache._installed.__wrapped__)
    make = Maker()
    for change in (
        lambda: None,
        lambda: code.write_text("edited = True"),
        lambda: monkeypatch.setattr(cache, "version", lambda package: "99"),
    ):
        change()
        calls = make.calls
        cache.kept("x", make)
        cache.kept("x", make)
        assert make.calls == calls + 1
    assert len(list(folder.glob("*/*"))) == 1


def test_a_case_loads_with_nowhere_to_keep_it(folder):
    folder.write_text("a file is in the way")
    assert len(gridest.load_case("case9").power_flow()) == 9
