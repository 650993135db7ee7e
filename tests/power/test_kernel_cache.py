"""A kernel is compiled again when, and only when, something that is compiled into it changes."""

import os

from tests.launch import launch

FILES = {
    "constants.py": "IMPORTED = 1.0\nDOTTED = 10.0\nDEEP = 100.0\nUNUSED = 0\n",
    "helpers.py": """
from constants import DEEP
from gridest.core.jit import inlined

@inlined
def deep():
    return DEEP

@inlined
def written():
    return 1000.0
""",
    "emitters.py": """
import numba

@numba.extending.intrinsic
def emitted(_):
    return numba.float64(), lambda context, *_: context.get_constant(numba.float64, 10000.0)
""",
    "kernels.py": """
import constants
from constants import IMPORTED
from emitters import emitted
from helpers import deep, written
from gridest.core.jit import compiled

@compiled("f8")
def imported(x):
    return x * IMPORTED

@compiled("f8")
def dotted(x):
    def inner():
        return constants.DOTTED
    return x * inner()

@compiled("f8")
def through_a_helper(x):
    return x * deep()

@compiled("f8")
def through_a_kernel(x):
    return imported(x)

@compiled("f8")
def helper(x):
    return x * written()

@compiled("f8")
def intrinsic(x):
    return x * emitted()

for kernel in (imported, dotted, through_a_helper, through_a_kernel, helper, intrinsic):
    print(int(kernel(1.0)), "compiled" if kernel.stats.cache_misses else "loaded")
""",
}


def test_kernels_follow_their_helpers_and_constants(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    kept = tmp_path / "kept"
    # Python's own cache misses an edit that keeps a file's size within the same second.
    environment = os.environ | {"NUMBA_CACHE_DIR": str(kept), "PYTHONDONTWRITEBYTECODE": "1"}

    def edit(name, old, new):
        path = tmp_path / name
        path.write_text(path.read_text().replace(old, new))

    def check(values, how):
        run = launch("python", tmp_path / "kernels.py", env=environment)
        assert run.stdout.splitlines() == [f"{value} {how}" for value in values], run.stderr

    check([1, 10, 100, 1, 1000, 10000], "compiled")
    edit("constants.py", "UNUSED = 0", "UNUSED = 5")
    check([1, 10, 100, 1, 1000, 10000], "loaded")

    edit("constants.py", "= 1", "= 2")
    edit("emitters.py", "10000.0", "20000.0")
    run = launch("python", tmp_path / "kernels.py", env=environment)
    assert run.stdout.split()[::2] == ["2", "20", "200", "2", "1000", "20000"], run.stderr
    assert run.stdout.count("loaded") == 1

    edit("helpers.py", "1000.0", "2000.0")
    run = launch("python", tmp_path / "kernels.py", env=environment)
    assert run.stdout.split()[::2] == ["2", "20", "200", "2", "2000", "20000"], run.stderr
    assert len(list(kept.rglob("*.nbc"))) == 6  # older versions do not pile up
