"""The same results on 1, 2 and 4 ranks, faults included."""

from pathlib import Path

import numpy as np
import pytest

from tests.launch import launch


def results(folder, ranks):
    path = folder / f"{ranks}.npz"
    root = Path(__file__).parents[2]
    done = launch("python", "-m", "tests.core.on_ranks", path, ranks=ranks, cwd=root)
    assert done.returncode == 0, done.stderr
    return dict(np.load(path))


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return results(tmp_path_factory.mktemp("serial"), 1)


@pytest.mark.parametrize("ranks", [2, 4])
def test_results_do_not_depend_on_the_ranks(serial, ranks, tmp_path):
    parallel = results(tmp_path, ranks)
    assert parallel.keys() == serial.keys()
    assert "row 2 of agent 6" in str(parallel["bad data text"])
    for name, wanted in serial.items():
        assert parallel[name].dtype == wanted.dtype
        if name.endswith("text"):
            assert parallel[name] == wanted
        else:
            slack = 1e-6 if name.endswith("float32") else 1e-12
            np.testing.assert_allclose(parallel[name], wanted, slack, slack, err_msg=name)
