"""MATPOWER and pandapower files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandapower as pp
import pytest
from pandapower.converter.pypower import from_ppc
from scipy.io import savemat

from gridest.core.errors import InputError
from gridest.power.inputs import limits
from gridest.power.inputs.case import load_case
from gridest.power.inputs.matpower import grid_from_arrays
from gridest.power.inputs.matpower_file import read_matpower
from gridest.power.inputs.resolve import resolve
from gridest.power.inputs.simulate import exact_values
from tests.power.inputs import grids

CASE = Path(__file__).parents[3] / "cases" / "matpower" / "grid.m"
TEXT = CASE.read_text()
CONVERSION = """
[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, GS, BS, BUS_AREA, VM, ...
    VA, BASE_KV] = idx_bus;
[F_BUS, T_BUS, BR_R, BR_X] = idx_brch;
Vbase = mpc.bus(1, BASE_KV) * 1e3;  % in volts
mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (Vbase^2 / 1e10);
mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / 1e3;
fixed = 0;
if fixed
    mpc.gen(find(isinf(mpc.gen(:, 4))), 2) = 0;
end
"""


def saved(folder, text, name="grid.m"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.fixture(scope="module")
def converted():
    """The same case by way of pandapower's converter."""
    return from_ppc(read_matpower(CASE))


@pytest.mark.parametrize("model", ["ac", "dc"])
def test_matpower_agrees_with_pandapowers_converter(converted, model):
    case, result = load_case(CASE), grids.solved(converted, model)
    grid, state = case.grid, case.power_flow(model)
    assert grid.buses.index.tolist() == [10, 20, 35, 47, 100, 101, 900]
    assert grid.buses.zone.tolist() == ["1", "1", "1", "2", "2", "2", "2"]
    assert grid.buses.name[2] == "St John's; 50% share"
    angle = np.angle(state) if model == "ac" else state
    assert np.degrees(angle) == pytest.approx(result.res_bus.va_degree[:-1].tolist(), abs=1e-9)

    kinds = "pqi" if model == "ac" else "p"
    rows = grids.branch_meters(result, kinds) + grids.element_meters(result, kinds[:2])
    meters = resolve(grids.table(*rows), grid)
    used = meters.rows.reading >= 0
    errors = meters.rows.scale * (exact_values(meters, grid, state) - meters.rows.value)
    assert np.abs(np.bincount(meters.rows.reading[used], errors[used])).max() < 1e-9
    assert not np.nan_to_num(meters.rows.value[~used]).any()


def test_matpower_rows_are_addresses_too():
    grid = load_case(CASE).grid
    table = grids.table(
        ("p", "branch", 4, 0, 1, "from"),
        ("p", "trafo", 0, 0, 1, "hv"),
        ("p", "generator", 1, 0),
        ("p", "ext_grid", 0, 0),
    )
    meters = resolve(table, grid)
    assert meters.rows.bus.tolist() == [35, 35, 10, 10]
    assert meters.readings.branch[:2].tolist() == [3, 3]


def test_a_base_voltage_of_zero():
    tables = read_matpower(CASE)
    expected = load_case(CASE).grid.branches.admittance
    tables["bus"][:, 9] = 0
    grid = grid_from_arrays(tables["baseMVA"], tables["bus"], tables["branch"])
    assert (grid.branches.admittance == expected).all()
    rows = resolve(grids.table(("i", "branch", 1, 0.1, 0.01, "to")), grid).rows
    assert "base voltage" in rows.reason[0]


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("mpc", "net"),
        TEXT.replace("\t", ", ").replace("\n, ", "\n"),
        TEXT.replace(";\n\t", "; "),
        TEXT.replace("baseMVA = 50", "baseMVA = 100/2").replace("\t220\t", "\t440/sqrt(4)\t"),
        TEXT + "%{\nmpc.baseMVA = 1;\n%}\n% mpc.baseMVA = 2;\nmpc.gencost(1, 1) = 2;\nend\n",
    ],
)
def test_matlab_as_people_write_it(tmp_path, text):
    np.testing.assert_equal(read_matpower(saved(tmp_path, text)), read_matpower(CASE))


def test_unit_conversions_after_the_tables_are_followed(tmp_path):
    expected = read_matpower(CASE)
    expected["branch"][:, 2:4] /= 4.84
    expected["bus"][:, 2:4] /= 1000
    np.testing.assert_equal(read_matpower(saved(tmp_path, TEXT + CONVERSION)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "mpc = scale_load(2, mpc);", "code that gridest does not run: 'mpc = scale"),
        (TEXT + "mpc.branch(3, :) = [];", "code that"),
        (TEXT + "for k = 1:3\n mpc.bus(k, 3) = 0;\nend", "code that"),
        (TEXT + "x = __import__('os').getpid();", "code that"),
        (TEXT + "mpc.gencost(1) = 1, mpc.baseMVA = rand();", "code that"),
        (TEXT + CONVERSION.replace("fixed = 0", "fixed = 1"), "code that"),
        (TEXT.replace("];\n\n% bus Pg", "] * 2;\n\n% bus Pg"), "code that"),
        (TEXT.replace("\t47\t100\t", "\t47\t99\t"), "branch row 5 is at bus 99"),
        (TEXT.replace("\t47\t100\t", "\t47\t"), r"mpc\.branch, row 5 has 12 columns"),
        (TEXT.replace("\t47\t100\t", "\t47\tx\t"), "row 5: 'x' is not a number"),
        (TEXT.replace("\t10\t3\t", "\t10\t1\t"), "no external grid or slack"),
        (TEXT.replace("\t900\t4\t", "\t20\t4\t"), "two buses numbered 20"),
        (TEXT.replace("baseMVA = 50", "baseMVA = 0"), "base power must be positive"),
        ("disp('hello')", "not a MATPOWER case"),
    ],
)
def test_a_case_is_never_misread(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"grid\.m.*{message}"):
        load_case(saved(tmp_path, text))


def test_mat_files(tmp_path, monkeypatch):
    tables = read_matpower(CASE)
    tables["bus_name"] = tables["bus_name"].astype(object)
    savemat(tmp_path / "grid.mat", {"mpc": tables}, do_compression=True)
    np.testing.assert_equal(read_matpower(tmp_path / "grid.mat"), read_matpower(CASE))
    with pytest.raises(InputError, match="as a MATLAB file"):
        load_case(saved(tmp_path, TEXT, "text.mat"))
    savemat(tmp_path / "packed.mat", {"bus": np.zeros(100_000)}, do_compression=True)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100_000)
    with pytest.raises(InputError, match="more than the limit"):
        load_case(tmp_path / "packed.mat")


def test_matpower_files_need_no_pandapower():
    script = f"""
import sys
from gridest.power.inputs import areas, case, scans, simulate
simulate.simulate(case.load_case({str(CASE)!r}))
assert not {{"pandapower", "numba", "networkx", "openpyxl"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=CASE.parents[2])


def test_json_gives_the_same_case_and_runs_no_code(tmp_path, monkeypatch):
    net = grids.star_losses()
    net.bus["geo"] = '{"coordinates": [7.5, -48], "type": "Point"}'
    pp.create_measurement(net, "p", "trafo3w", 1.5, 0.1, 0, side="mv")
    content = json.loads(pp.to_json(net))
    # A module that leaves a trace if it is imported, named at the top and inside a table's cell.
    saved(tmp_path, f"open({str(tmp_path / 'imported')!r}, 'w')", "tracer.py")
    monkeypatch.syspath_prepend(tmp_path)
    foreign = {"_module": "tracer", "_class": "function", "_object": "anything"}
    loads = json.loads(content["_object"]["load"]["_object"])
    loads["data"][0][0] = foreign
    content["_object"]["load"] |= {"_object": json.dumps(loads), "_module": "tracer"}
    content["_object"] |= {"extra": foreign, "name": foreign}

    case = load_case(saved(tmp_path, json.dumps(content), "grid.json"))
    assert not (tmp_path / "imported").exists()
    assert case.power_flow() == pytest.approx(load_case(net).power_flow(), abs=1e-12)
    assert (case.grid.buses.position == [7.5, -48]).all()
    assert resolve(case.measurements, case.grid).rows.bus.tolist() == [6]


@pytest.mark.parametrize("text", ["", "[1, 2]", '{"bus": 3}', '{"_class": "pandapowerNet"'])
def test_other_json_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"grid\.json as a pandapower net"):
        load_case(saved(tmp_path, text, "grid.json"))
