"""Wait for what another thread or process does."""

import time


def until(condition, seconds=180):  # a service may have to compile its kernels
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return value
