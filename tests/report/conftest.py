import warnings
from functools import cache

import pytest

from gridest.report.files import write_results


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """The result folder of one of `runs`, written once and with no warning."""

    @cache
    def write(run):
        estimate, out = run(), tmp_path_factory.mktemp(run.__name__)
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            warnings.simplefilter("error", RuntimeWarning)
            write_results(estimate, out, settings={"plan": "full"}, command="gridest '<b>.json'")
        return out

    return write
