"""The command, on real MPI ranks."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gridest
from tests.launch import BIN, launch
from tests.power.common import case, named, scans, table


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def one_message(run, status, text):
    assert run.returncode == status, run.stdout + run.stderr
    assert run.stderr.count(text) == 1 and len(run.stderr.splitlines()) == 1, run.stderr


@pytest.fixture(scope="module")
def areas(tmp_path_factory):
    """case118 split in four, with 200 scans. Ranks start quicker without pandapower."""
    folder, meters = tmp_path_factory.mktemp("split"), named(table("case118"))
    gridest.split(case("case118"), folder, meters, areas=4)
    scans("case118", meters, 200).to_csv(folder / "scans.txt", index=False)
    return folder


def test_the_main_job(tmp_path):
    run = launch("gridest", "case118", "--out", tmp_path, ranks=8)
    assert run.returncode == 0 and run.stderr == "", run.stderr
    assert "8 areas on 8 ranks" in run.stdout and "simulated" in run.stdout
    assert len(run.stdout.splitlines()) <= 24
    found, alone = summary(tmp_path), gridest.estimate(case("case118"))
    assert found["method"] == "ci" and found["max_angle_gap_rad"] < 1e-8
    assert (found["rounds"], found["bytes_sent"]) == (alone.rounds, alone.bytes_sent)
    buses = pd.read_csv(tmp_path / "buses.csv")
    for column in ("vm_pu", "va_degree", "va_std_degree"):
        np.testing.assert_allclose(buses[column], alone.bus[column], rtol=0, atol=1e-11)
    assert len(pd.read_csv(tmp_path / "gaps.csv")) == alone.rounds + 1


SCRIPT = """
import sys, warnings, numpy as np, gridest
from gridest.core.transport import Transport, world
warnings.simplefilter("ignore")
for options in ({"method": "ci", "link_failure": 0.3, "bits": 12}, {"method": "sweep"},
                {"method": "ci", "model": "dc"}, {"method": "central"}):
    results, meters = [], None if "model" in options else sys.argv[2]
    for transport in (world(), Transport()):
        estimator = gridest.Estimator(sys.argv[1], meters, areas=8, transport=transport, **options)
        silent = [] if options["method"] == "central" else ["2"]
        results.append([estimator.solve(), estimator.solve(silent=silent)])
    for ranks, alone in zip(*results):
        assert (ranks.rounds, ranks.bytes_sent) == (alone.rounds, alone.bytes_sent)
        assert ranks.problems == alone.problems and ranks.converged, (options, ranks, alone)
        assert ranks.meters.status.equals(alone.meters.status)
        np.testing.assert_allclose(ranks.bus.va_degree, alone.bus.va_degree, rtol=0, atol=1e-10)
    assert results[0][0].removed_meters == ([300] if meters else [])
print("same")
"""


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_same_numbers_on_any_number_of_ranks(ranks, tmp_path):
    meters = table("case118")
    meters.loc[300, "value"] += 50
    meters.to_csv(tmp_path / "meters.csv", index=False)
    run = launch("python", "-c", SCRIPT, "case118", tmp_path / "meters.csv", ranks=ranks)
    assert run.stdout.count("same") == ranks, run.stderr


def test_each_rank_sees_only_its_own_file_and_writes_its_own_results(areas, tmp_path):
    command = [BIN / "mpirun"]
    for file in sorted(areas.glob("*.npz")):
        (home := tmp_path / file.stem / "areas").mkdir(parents=True)
        (home / file.name).write_bytes(file.read_bytes())
        command += ["-n", "1", "-wdir", home.parent, BIN / "gridest", "areas", "--out", "out"]
        command += ["--per-area", ":"]
    run = subprocess.run(command[:-1], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    files = sorted(tmp_path.rglob("buses.csv"))
    assert [file.parent.name for file in files] == [f"area-{area}" for area in "1234"]
    buses = pd.concat(map(pd.read_csv, files)).sort_values("bus")
    central = gridest.estimate(case("case118"), method="central").bus
    assert abs(buses.vm_pu.to_numpy() - central.vm_pu).max() < 1e-8
    assert abs(np.radians(buses.va_degree.to_numpy() - central.va_degree)).max() < 1e-8


def test_bad_usage_is_one_message(areas):
    one_message(launch("gridest", "case1188", ranks=2), 2, "did you mean case118")
    one_message(launch("gridest", "case118", "--metod", "ci", ranks=3), 2, "--metod")
    one_message(launch("gridest", areas, ranks=5), 2, "5 ranks are more than the 4 areas")


def test_no_convergence_and_no_observability_exit_with_1(areas, tmp_path):
    run = launch("gridest", areas, "--max-rounds", 20, ranks=2)
    assert run.returncode == 1 and run.stdout.count("stopped short") == 1
    table("case118").query("measurement_type == 'v'").to_csv(tmp_path / "v.csv", index=False)
    run = launch("gridest", areas, "--measurements", tmp_path / "v.csv", "--json", ranks=2)
    assert run.returncode == 1 and "unobservable" in json.loads(run.stdout)["problems"][-1]


def test_a_launcher_that_does_not_match_the_library_is_refused():
    run = launch("gridest", "case118", env=os.environ | {"PMI_SIZE": "4", "PMI_RANK": "0"})
    one_message(run, 2, "do not belong together")


def test_an_exception_on_one_rank_ends_all(areas):
    script = (
        "import os, gridest.cli, gridest.power.runtime.runner as runner\n"
        "if os.environ['PMI_RANK'] == '1': runner.Pipeline.estimate = lambda *_: 1 / 0\n"
        "gridest.cli.main()"
    )
    run = launch("python", "-c", script, areas, ranks=3, timeout=60)
    assert run.returncode == 1 and run.stderr.count("ZeroDivisionError") == 1


class Job:
    """A slowed stream on four ranks."""

    def __init__(self, process, out):
        self.process, self.out = process, out

    def scans(self):
        path = self.out / "scans.csv"
        return pd.read_csv(path, dtype={"silent_areas": str}) if path.exists() else pd.DataFrame()

    def wait_for(self, condition):
        deadline = time.monotonic() + 90
        while not (len(found := self.scans()) and condition(found)):
            assert self.process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)

    def ranks(self):
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            try:
                environment = (process / "environ").read_bytes().split(b"\0")
            except OSError:
                continue
            for entry in environment if f"JOB={self.out}".encode() in environment else ():
                if entry.startswith((b"PMI_RANK=", b"OMPI_COMM_WORLD_RANK=")):
                    found[int(entry.split(b"=")[1])] = int(process.name)
        return found

    def finish(self, timeout=120):
        self.stdout, self.stderr = self.process.communicate(timeout=timeout)
        deadline = time.monotonic() + 5
        while self.ranks():  # a killed process takes a moment to go
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return self.process.returncode


@contextmanager
def running(areas, out, mpirun=(BIN / "mpirun",)):
    if not Path("/proc").exists():
        pytest.skip("finding a rank's process needs /proc")
    options = ["--scans", areas / "scans.txt", "--method", "sweep", "--timeout", "2", "--out", out]
    process = subprocess.Popen(
        [*mpirun, "-n", "4", BIN / "gridest", areas, *options, "--delay", "0.001"],
        env=os.environ | {"JOB": str(out)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    job = Job(process, out)
    try:
        job.wait_for(lambda found: len(found) > 3)
        yield job
    finally:
        for pid in job.ranks().values():
            os.kill(pid, signal.SIGKILL)
        process.kill()


def check_against_one_process(job, areas, numbers):
    estimator = gridest.Estimator(areas, method="sweep")
    frame, found = pd.read_csv(areas / "scans.txt"), job.scans().set_index("time")
    angles = pd.read_csv(job.out / "va_degree.csv").set_index("time")
    for number in numbers:
        silent = found.silent_areas.fillna("")[f"t{number}"].split()
        expected = estimator.solve(frame.iloc[number, 1:], silent=silent).table("bus")["va_degree"]
        np.testing.assert_allclose(angles.loc[f"t{number}"], expected, rtol=0, atol=1e-6)


def test_the_others_go_on_when_the_leading_rank_stops_and_it_rejoins(areas, tmp_path):
    with running(areas, tmp_path) as job:
        os.kill(job.ranks()[0], signal.SIGSTOP)
        job.wait_for(lambda found: (found.silent_areas == "1").sum() > 3)
        os.kill(job.ranks()[0], signal.SIGCONT)
        assert job.finish() == 1 and "area 1" in job.stdout
    found = job.scans()
    assert found.time.is_unique and len(found) == 200
    assert found.trusted.iloc[-1]
    check_against_one_process(job, areas, [found.index[found.silent_areas == "1"][1], 199])


def test_the_job_ends_although_a_rank_stays_stopped(areas, tmp_path):
    with running(areas, tmp_path) as job:
        os.kill(job.ranks()[2], signal.SIGSTOP)
        assert job.finish() == 1 and "area 3 fell silent" in job.stdout
    check_against_one_process(job, areas, [199])


def test_a_killed_rank_ends_the_job_and_leaves_whole_scans(areas, tmp_path):
    with running(areas, tmp_path) as job:
        os.kill(job.ranks()[1], signal.SIGKILL)
        assert job.finish(timeout=20) != 0
    assert pd.read_csv(tmp_path / "vm_pu.csv").notna().all(axis=None)
    check_against_one_process(job, areas, [len(job.scans()) - 1])


@pytest.mark.skipif("OPEN_MPI_5" not in os.environ, reason="needs Open MPI 5; see mpi/README.md")
@pytest.mark.parametrize("rank", [0, 2])
def test_under_a_fault_tolerant_mpi_the_others_outlive_a_killed_rank(areas, tmp_path, rank):
    prefix = Path(os.environ["OPEN_MPI_5"])
    mpirun = [prefix / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--with-ft", "ulfm"]
    mpirun += ["-x", f"MPI4PY_LIBMPI={prefix / 'lib/libmpi.so.40'}"]
    with running(areas, tmp_path, mpirun) as job:
        os.kill(job.ranks()[rank], signal.SIGKILL)
        assert job.finish() == 1 and f"area {rank + 1} fell silent" in job.stdout, job.stderr
    check_against_one_process(job, areas, [199])


def test_ctrl_c_ends_all_ranks(areas, tmp_path):
    with running(areas, tmp_path) as job:
        job.process.send_signal(signal.SIGINT)
        assert job.finish(timeout=15) == 130
    assert job.stderr.count("interrupted") == 1 and "Traceback" not in job.stderr


def test_ranks_with_different_settings_are_refused():
    script = "import os, gridest; gridest.estimate('case14', seed=int(os.environ['PMI_RANK']))"
    run = launch("python", "-c", script, ranks=2)
    assert run.returncode and "InputError" in run.stderr and "seed" in run.stderr


def test_verbose_logs_each_iteration_on_one_rank():
    run = launch("gridest", "case14", "--method", "sweep", "--verbose", ranks=2)
    assert run.returncode == 0 and "iteration" not in run.stdout
    # The estimate, and the centralized one for the gaps.
    assert run.stderr.count("iteration 1: objective") == run.stderr.count("converged after") == 2
