"""The `quality` of a value, in the words of IEC 61850, CIM and OPC, or as an OPC DA code."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from gridest.power.inputs.tables.numerals import BLANKS
from gridest.power.inputs.text import cell_text, distinct

_GOOD = {"valid", "ok", "normal", *BLANKS}
_INVALID = {"invalid", "failure", "failed", "overflow", "outofrange"}
_SUSPECT = {"suspect", "questionable", "stale", "old", "olddata", "nottopical", "held"}
_OPC_NAME = re.compile(r"(good|bad|uncertain)")  # as it begins, such as BadCommunicationError
# 1 to 3 are left out: whoever writes 1 means something else than OPC's "bad, at its low limit".
_GOOD_CODES = {*range(192, 196), *range(216, 220)}
_OTHER_CODES = {0, *range(4, 36), *range(64, 92)}


def is_usable(cell: Any) -> bool | None:
    """Whether a value of this quality counts, or None if the quality is unknown."""
    return _verdict(cell_text(cell))


def verdicts(column: Any, what: str) -> tuple[np.ndarray, np.ndarray]:
    """For each cell: whether a value of its quality counts, and whether the quality is unknown."""
    codes, words = distinct(column, what)
    found = [_verdict(word) for word in words.tolist()]
    return np.array(found, bool)[codes], np.array([each is None for each in found])[codes]


def unknown_quality(cell: Any) -> str:
    return f"expected good, suspect, invalid or an OPC DA code, not {cell_text(cell)[:40]!r}"


@lru_cache(256)
def _verdict(text: str) -> bool | None:
    word = re.sub("[ _]", "", text.lower())
    if code := re.fullmatch(r"([0-9]{1,3})([.,]0)?", word):
        number = int(code[1])
        return number in _GOOD_CODES if number in _GOOD_CODES | _OTHER_CODES else None
    if name := _OPC_NAME.match(word):
        return name[1] == "good"
    return word in _GOOD if word in _GOOD | _INVALID | _SUSPECT else None
