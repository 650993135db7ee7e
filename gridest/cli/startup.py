"""Keep the interpreter from wasting time on imports, which are most of a small job."""

import gc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_MANY_OBJECTS = 1_000_000  # more than imports make; compiling the kernels does leave garbage
_FRAME_SLOTS = 1 << 15  # a power of two, so that as much again is left for the calls within

Function = TypeVar("Function", bound=Callable)


def on_roomy_stack(function: Function) -> Function:
    """Give the function so large a frame that all its calls fit in the same chunk of memory.

    CPython keeps frames in chunks of 16 kB, and maps and unmaps one whenever a call crosses the
    edge. Deep imports can do that 36,000 times, which takes a quarter of their time.
    """
    function.__code__ = function.__code__.replace(co_stacksize=_FRAME_SLOTS)
    return function


def defer_unused_parts_of_numpy() -> None:
    """SciPy names all of NumPy, and so would load these too: a tenth of a rank's start-up."""
    import numpy

    for name in ("f2py", "testing"):
        spec = importlib.util.find_spec(f"numpy.{name}")
        if spec and spec.loader and spec.name not in sys.modules:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """What is made inside lives as long as the process, so a search for garbage only costs time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_MANY_OBJECTS)
    try:
        yield
        gc.freeze()
    finally:
        gc.set_threshold(*thresholds)
