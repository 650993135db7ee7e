"""Compile kernels on import, once: numba keeps the machine code on disk."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

from gridest.core.errors import InputError
from gridest.core.transport import launched

Kernel = Callable[..., Any]
# Casts for compiled code. An unsigned index saves the test for counting from the end.
signed: Any = np.int64
unsigned: Any = np.uint64

_LONGEST_WAIT_SECONDS = 60  # for another process to compile one kernel


class _NotCached(Exception):
    """numba is about to compile."""


class _OnlyLoad(event.Listener):
    def on_start(self, _: event.Event) -> None:
        raise _NotCached

    def on_end(self, _: event.Event) -> None:
        pass


def compiled(arguments: str) -> Callable[[Kernel], Kernel]:
    """Compile for these argument types alone. `[]` marks a vector and `[,]` a matrix."""
    signature = "(" + arguments.replace("[]", "[::1]").replace("[,]", "[:, ::1]") + ",)"
    # No "nnan" or "ninf": a diverging run must be able to see its NaNs.
    relaxed = {"contract", "reassoc", "nsz", "arcp"}
    jit = numba.njit(signature, cache=True, fastmath=relaxed, error_model="numpy")

    def decorate(function: Kernel) -> Kernel:
        folder = _cache_folder(function)
        with suppress(_NotCached), event.install_listener("numba:compile", _OnlyLoad()):
            return jit(function)
        from filelock import FileLock

        _explain_the_pause()
        with ExitStack() as held:  # one process compiles, and the others then load its work
            with suppress(OSError, NotImplementedError):  # no lock costs only time
                held.enter_context(FileLock(folder / "compiling.lock", _LONGEST_WAIT_SECONDS))
            return jit(function)

    return decorate


@cache
def _explain_the_pause() -> None:
    if launched()[0] == 0:
        print("gridest: compiling the kernels, once only ...", file=sys.stderr, flush=True)


def _cache_folder(function: Kernel) -> Path:
    """numba tries NUMBA_CACHE_DIR, the package's folder and the home folder."""

    def ask_numba() -> Path:
        return Path(str(numba.njit(cache=True)(function).stats.cache_path))

    with suppress(RuntimeError):  # none is writable
        return ask_numba()
    with suppress(OSError, RuntimeError):
        folder = Path(tempfile.gettempdir(), f"gridest-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == os.getuid() and not found.st_mode & 0o077:  # what is in it gets run
            numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
            return ask_numba()
    raise InputError("there is nowhere to keep compiled code: set NUMBA_CACHE_DIR to a folder")
