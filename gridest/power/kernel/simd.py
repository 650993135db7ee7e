"""Arithmetic on 2×2 blocks for compiled code, each block in one vector register.

A block is the tuple (a00, a01, a10, a11). numba would leave these operations scalar, which is
over twice as slow. `numba` caches by the caller's file: after an edit here, clear `__pycache__`.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import extending

intrinsic: Any = extending.intrinsic  # its first parameter is numba's, not the caller's
_BLOCK = numba.types.UniTuple(numba.float64, 4)
_VECTOR, _LANE = ir.VectorType(ir.DoubleType(), 4), ir.IntType(32)
_FUSE = ("contract",)


def _vector(builder: Any, block: Any) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane in range(4):
        vector = builder.insert_element(vector, builder.extract_value(block, lane), _LANE(lane))
    return vector


def _block(context: Any, builder: Any, vector: Any) -> Any:
    lanes = [builder.extract_element(vector, _LANE(lane)) for lane in range(4)]
    return context.make_tuple(builder, _BLOCK, lanes)


def _pick(builder: Any, vector: Any, *lanes: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, 4)(lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], numba.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """A row of a contiguous array whose rows are four floats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return _block(context, builder, builder.load(address, align=8))

    return _BLOCK(array, row), emit


@intrinsic
def store(_: Any, array: Any, row: Any, block: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(_vector(builder, arguments[2]), address, align=8)
        return context.get_dummy_value()

    return numba.void(array, row, _BLOCK), emit


@intrinsic
def less_product(_: Any, c: Any, a: Any, b: Any) -> Any:
    """C − A B."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, left, right = (_vector(builder, argument) for argument in arguments)
        for k in (0, 1):
            column = _pick(builder, left, k, k, 2 + k, 2 + k)
            row = _pick(builder, right, 2 * k, 2 * k + 1, 2 * k, 2 * k + 1)
            total = builder.fsub(total, builder.fmul(column, row, flags=_FUSE), flags=_FUSE)
        return _block(context, builder, total)

    return _BLOCK(_BLOCK, _BLOCK, _BLOCK), emit


@numba.njit(inline="always")
def transposed(a: Any) -> Any:
    return a[0], a[2], a[1], a[3]


@numba.njit(inline="always")
def product(a: Any, b: Any) -> Any:
    return less_product((0.0, 0.0, 0.0, 0.0), a, (-b[0], -b[1], -b[2], -b[3]))
