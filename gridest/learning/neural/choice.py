"""Options written as a name with optional numbers, such as `dirichlet:0.3`."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from gridest.core.errors import InputError, unknown

T = TypeVar("T")


def choose(what: str, text: str, table: Mapping[str, Callable[..., T]]) -> Callable[..., T]:
    """The function that `text` names, with its numbers given to the parameters with defaults."""
    name, _, rest = text.strip().lower().partition(":")
    if name not in table:
        raise unknown(what, name, table)
    parameters = inspect.signature(table[name]).parameters.values()
    optional = [p.name for p in parameters if p.default is not p.empty]
    try:
        numbers = [float(number) for number in rest.split(",")] if rest else []
    except ValueError:
        numbers = [math.nan]
    if len(numbers) > len(optional) or not all(0 < n < math.inf for n in numbers):
        form = f"{name}:{','.join(optional).upper()} with positive numbers" if optional else name
        raise InputError(f"{what} {text!r}: expected {form}")
    return partial(table[name], **dict(zip(optional, numbers, strict=False)))
