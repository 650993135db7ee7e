"""A disk that fills up, for the tests of files that grow."""

import resource
from contextlib import contextmanager


@contextmanager
def files_limited_to(size):
    """The system then takes a part of a write and refuses the rest, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
