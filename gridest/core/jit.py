"""Compile kernels on import, once: numba keeps the machine code on disk."""

import os
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, event
from numba.core.runtime import rtsys

from gridest.core.errors import InputError
from gridest.core.fingerprint import fingerprint
from gridest.core.transport.launcher import launched

Kernel = Callable[..., Any]
# Casts for compiled code. An unsigned index saves the test for counting from the end.
signed: Any = np.int64
unsigned: Any = np.uint64

# No "nnan" or "ninf": a diverging run must be able to see its NaNs.
_RELAXED = {"contract", "reassoc", "nsz", "arcp"}
_jit: Any = partial(numba.njit, fastmath=_RELAXED, error_model="numpy", no_cfunc_wrapper=True)
inlined: Any = _jit(forceinline=True)  # a part of kernels, which is never loaded by itself

_LONGEST_WAIT_SECONDS = 60  # for another process to compile one kernel


class _NotCached(Exception):
    """numba is about to compile."""


class _OnlyLoad(event.Listener):
    def on_start(self, _: event.Event) -> None:
        raise _NotCached

    def on_end(self, _: event.Event) -> None:
        pass


class _Cache(caching.FunctionCache):
    """numba's cache, in files that are named after all that the kernel depends on.

    A new stamp under the old names would not do. numba writes its index before the code, so
    another process could find the new index and load the old code.
    """

    def __init__(self, function: Kernel) -> None:
        super().__init__(function)
        self.folder = Path(self.cache_path)
        self._stem = self._impl.filename_base
        self._key = fingerprint(function, _Cache)  # this file holds the compiler's options
        name = f"{self._stem}.{self._key}"
        self._cache_file = caching.IndexDataCacheFile(self.cache_path, name, self._key)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, which takes longer than the loading."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def remove_other_versions(self) -> None:
        for path in self.folder.glob(f"{self._stem}.*"):
            if self._key not in path.name and path.suffix in (".nbi", ".nbc"):
                with suppress(OSError):
                    path.unlink()


def compiled(arguments: str) -> Callable[[Kernel], Kernel]:
    """Compile for these argument types alone. `[]` marks a vector and `[,]` a matrix."""
    signature = "(" + arguments.replace("[]", "[::1]").replace("[,]", "[:, ::1]") + ",)"

    def decorate(function: Kernel) -> Kernel:
        kept = _open_cache(function)

        def build() -> Kernel:
            kernel = _jit(function)
            kernel._cache = kept  # where `cache=True` would put numba's own
            kernel.compile(signature)
            kernel.disable_compile()
            return kernel

        with suppress(_NotCached), event.install_listener("numba:compile", _OnlyLoad()):
            return build()
        from filelock import FileLock

        _explain_the_pause()
        with ExitStack() as held:  # one process compiles, and the others then load its work
            with suppress(OSError, NotImplementedError):  # no lock costs only time
                held.enter_context(FileLock(kept.folder / "compiling.lock", _LONGEST_WAIT_SECONDS))
            kept.remove_other_versions()
            return build()

    return decorate


@cache
def _explain_the_pause() -> None:
    if launched().rank == 0:
        print("gridest: compiling the kernels, once only ...", file=sys.stderr, flush=True)


def _open_cache(function: Kernel) -> _Cache:
    """numba tries NUMBA_CACHE_DIR, the package's folder and the home folder."""
    with suppress(RuntimeError):  # none is writable
        return _Cache(function)
    with suppress(OSError, RuntimeError):
        folder = Path(tempfile.gettempdir(), f"gridest-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid == os.getuid() and not found.st_mode & 0o077:  # what is in it gets run
            numba.config.CACHE_DIR = str(folder)  # type: ignore[attr-defined]
            return _Cache(function)
    raise InputError("there is nowhere to keep compiled code: set NUMBA_CACHE_DIR to a folder")
