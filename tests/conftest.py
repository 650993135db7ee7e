"""Settings that must be made before NumPy and matplotlib load, here and in launched processes."""

import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.power.scenes")

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side
os.environ["MPLBACKEND"] = "agg"
# Not the user's own cache. All tests and the processes that they launch share this one.
os.environ["GRIDEST_CASE_CACHE"] = str(Path(__file__).parents[1] / ".pytest_cache" / "cases")
