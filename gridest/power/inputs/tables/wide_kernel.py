"""The compiled pass over a line of numbers. See `wide_line`."""

from fractions import Fraction
from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, signed, unsigned

_leading_zeros: Any = numbers.leading_zeros

_MOST_DIGITS = 19  # that fit into 64 bits
_REACH = 64  # the largest exponent in the tables of powers
_SPACE, _PLUS, _MINUS, _ZERO, _NINE, _SMALL_E, _CAPITAL_E = b" +-09eE"


def _powers_of_ten() -> tuple[Array, Array]:
    """Each one's first 64 bits, and the power of two that scales them when read as a fraction."""
    powers = [Fraction(10) ** exponent for exponent in range(-_REACH, _REACH + 1)]
    scales = np.ldexp(1.0, np.frexp(np.array(powers, float))[1])
    pairs = zip(powers, scales.tolist(), strict=True)
    return np.array([int(ten / Fraction(two) * 2**64) for ten, two in pairs], np.uint64), scales


_TEN_BITS, _TEN_SCALES = _powers_of_ten()
_TWOS = np.ldexp(1.0, np.arange(-_REACH, _REACH + 1))


@inlined
def _high_product(a: Any, b: Any) -> Any:
    """The upper 64 of the 128 bits."""
    half, low = unsigned(32), unsigned(0xFFFFFFFF)
    first = (a >> half) * (b & low) + ((a & low) * (b & low) >> half)
    second = (a & low) * (b >> half) + (first & low)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)


@inlined
def _nearest(digits: Any, exponent: int) -> float:
    """The float nearest to digits times a power of ten, by the method of Eisel and Lemire.

    The product is short by less than 2 in its last bit. Infinity means that this could matter.
    """
    if not digits:
        return 0.0
    ten, shift = unsigned(_REACH + exponent), _leading_zeros(digits)
    product = _high_product(digits << shift, _TEN_BITS[ten])
    spare = 10 + signed(product >> unsigned(63))  # bits beyond a float's 53
    past_half = (signed(product) & ((1 << spare) - 1)) - (1 << (spare - 1))
    if -1 <= past_half <= 0:
        return np.inf
    mantissa = signed(product >> unsigned(spare)) + (past_half > 0)
    return mantissa * _TWOS[unsigned(_REACH + spare - signed(shift))] * _TEN_SCALES[ten]


@compiled("u1[], i8, i8, i8[], f8[]")
def read_cells(text: Array, separator: int, mark: int, starts: Array, values: Array) -> None:
    """Set `starts` and `values`. The text ends in a separator, which stops every inner loop."""

    # Outside this function, each call would count a reference to the text.
    def skip_spaces(at: int) -> int:
        while text[unsigned(at)] == _SPACE:
            at += 1
        return at

    def read_digits(at: int, number: Any) -> tuple[int, Any]:
        """Where the digits from `at` end, and `number` with them appended."""
        while _ZERO <= text[unsigned(at)] <= _NINE:
            number = unsigned(10) * number + unsigned(text[unsigned(at)] - _ZERO)
            at += 1
        return at, number

    def read_sign(at: int) -> tuple[int, int]:
        """Where the digits start, and 1 or -1."""
        is_negative = text[unsigned(at)] == _MINUS
        return at + (is_negative | (text[unsigned(at)] == _PLUS)), 1 - 2 * is_negative

    at = 0
    for cell in range(len(values)):
        if at == len(text):
            return
        at = skip_spaces(at)
        value = np.nan if text[unsigned(at)] == separator else np.inf

        first, sign = read_sign(at)
        at, digits = read_digits(first, unsigned(0))
        count, exponent = at - first, 0
        if text[unsigned(at)] == mark:
            first = at + 1
            at, digits = read_digits(first, digits)
            count, exponent = count + at - first, first - at
        is_plain = 0 < count <= _MOST_DIGITS
        if text[unsigned(at)] == _SMALL_E or text[unsigned(at)] == _CAPITAL_E:
            first, direction = read_sign(at + 1)
            at, power = read_digits(first, unsigned(0))
            exponent += direction * signed(power)
            is_plain &= 0 < at - first <= 3
        at = skip_spaces(at)

        if is_plain and text[unsigned(at)] == separator and abs(exponent) <= _REACH:
            value = sign * _nearest(digits, exponent)
        while text[unsigned(at)] != separator:
            at += 1
        at += 1
        starts[cell + 1], values[cell] = at, value
