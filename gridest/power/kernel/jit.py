"""Compile kernels on import, once: numba keeps the machine code on disk."""

import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


class _Notice(event.Listener):
    """Explains the pause of a first run."""

    said = False

    def on_start(self, _: event.Event) -> None:
        if not self.said:
            print("gridest: compiling the kernels, once only ...", file=sys.stderr, flush=True)
            self.said = True

    def on_end(self, _: event.Event) -> None:
        pass


_notice = _Notice()


def compiled(arguments: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile for these argument types alone. `[]` marks a vector and `[,]` a matrix."""
    signature = "(" + arguments.replace("[]", "[::1]").replace("[,]", "[:, ::1]") + ",)"
    # No "nnan" or "ninf": a diverging run must be able to see its NaNs.
    relaxed = {"contract", "reassoc", "nsz", "arcp"}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        with event.install_listener("numba:compile", _notice):
            jit = numba.njit(signature, cache=True, fastmath=relaxed, error_model="numpy")
            return jit(function)

    return decorate
