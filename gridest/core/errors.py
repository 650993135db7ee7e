"""The errors that gridest raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class GridestError(Exception):
    """An expected failure, whose message is meant for the user."""


class InputError(GridestError, ValueError):
    """Bad input or usage. The message names the file, row or option."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest ones."""
    known = list(known)
    if close := get_close_matches(str(name).lower(), known, n=3):
        return InputError(f"unknown {what} {name!r}: did you mean {' or '.join(close)}?")
    choices = ", ".join(known[:16]) + (", ..." if len(known) > 16 else "")
    return InputError(f"unknown {what} {name!r}: choose from {choices}")
