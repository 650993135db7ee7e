"""Start-up is most of a small job, so a rank loads no more than it needs."""

import gridest
from tests.launch import launch


def test_ranks_import_only_what_they_need():
    gridest.estimate("case14")  # so that the case and the kernels are in their caches
    script = (
        "import sys, gridest; gridest.estimate('case14', timeout=30);"
        "slow = 'pandas', 'pandapower', 'scipy.linalg', 'numba.cpython.heapq';"
        "sys.stdout.write(str([name for name in slow if name in sys.modules]))"
    )
    run = launch("python", "-c", script, ranks=2)
    leader = "['pandas', 'scipy.linalg']"
    assert run.stdout in (f"{leader}[]", f"[]{leader}"), run.stderr


def test_ranks_compile_what_a_coupler_needs_before_a_stream_can_time_out():
    script = (
        "import sys, gridest; next(gridest.Estimator('case14', timeout=30).stream(1));"
        "sys.stdout.write(str('gridest.power.linalg.gain_graph' in sys.modules))"
    )
    run = launch("python", "-c", script, ranks=2)
    assert run.stdout == "TrueTrue", run.stderr


def test_the_parts_of_numpy_that_a_command_defers_load_only_when_used():
    script = (
        "import sys, numpy; from gridest.cli.startup import defer_unused_parts_of_numpy;"
        "defer_unused_parts_of_numpy(); import scipy.special; print('unittest' in sys.modules);"
        "numpy.testing.assert_equal(1, 1); print('unittest' in sys.modules)"
    )
    run = launch("python", "-c", script)
    assert run.stdout.split() == ["False", "True"], run.stderr
