"""Arithmetic on 2×2 blocks for compiled code, each block in one vector register.

A block's lanes are (a00, a01, a10, a11). numba would leave these operations scalar, which is
several times as slow.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import extending

from gridest.core.jit import inlined

intrinsic: Any = extending.intrinsic  # its first parameter is numba's, not the caller's
_VECTOR, _LANE = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)


class _Block(numba.types.Type):
    """numba's name for the vector. A tuple would be taken apart in every turn of a loop."""


@extending.register_model(_Block)
class _Model(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_BLOCK = _Block("block")


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], numba.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous array whose rows are four floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _BLOCK(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, block: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return numba.void(array, row, _BLOCK), emit


@intrinsic
def lanes(_: Any, a00: Any, a01: Any, a10: Any, a11: Any) -> Any:
    """The block of four numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _VECTOR(ir.Undefined)
        for index, number in enumerate(arguments):
            vector = builder.insert_element(vector, number, _LANE(index))
        return vector

    return _BLOCK(*[numba.float64] * 4), emit


@intrinsic
def lane(_: Any, block: Any, index: Any) -> Any:
    """One number of a block."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return numba.float64(_BLOCK, numba.int32), emit


@intrinsic(prefer_literal=True)
def pick(_: Any, block: Any, i: Any, j: Any, k: Any, m: Any) -> Any:
    """The block of these lanes, which are constants."""
    order = ir.VectorType(_LANE, 4)([index.literal_value for index in (i, j, k, m)])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shuffle_vector(arguments[0], arguments[0], order)

    return _BLOCK(_BLOCK, i, j, k, m), emit


def _by_lanes(instruction: str) -> Any:
    def operation(_: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _BLOCK(_BLOCK, _BLOCK), emit

    return intrinsic(operation)


plus, minus, times = map(_by_lanes, ("fadd", "fsub", "fmul"))


@inlined
def less_lanes(c: Any, a: Any, b: Any) -> Any:
    """c − a b, lane by lane."""
    return minus(c, times(a, b))


@inlined
def zero() -> Any:
    return lanes(0.0, 0.0, 0.0, 0.0)


@inlined
def transposed(a: Any) -> Any:
    return pick(a, 0, 2, 1, 3)


@inlined
def less_product(c: Any, a: Any, b: Any) -> Any:
    """C − A B."""
    c = less_lanes(c, pick(a, 0, 0, 2, 2), pick(b, 0, 1, 0, 1))
    return less_lanes(c, pick(a, 1, 1, 3, 3), pick(b, 2, 3, 2, 3))


@inlined
def product(a: Any, b: Any) -> Any:
    """A B."""
    first = times(pick(a, 0, 0, 2, 2), pick(b, 0, 1, 0, 1))
    return plus(first, times(pick(a, 1, 1, 3, 3), pick(b, 2, 3, 2, 3)))
