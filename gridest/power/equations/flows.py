"""Compiled loops for the variance of the power into each branch's from end.

That is g C gᵀ, for the flow's gradient g and the covariance C on the factor's pattern. Across a
near-zero impedance g is huge and the terms cancel. There g is put through the factor instead,
which gives a sum of squares. Only on the border does the cancellation remain.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, signed
from gridest.power.linalg.blocks import ROUNDING

_PRECISION = 1e-6  # the share of a variance that rounding may make up
_NEGLIGIBLE = 1e-10  # pu²; a smaller variance need not be as precise


@inlined
def _form(covariance: Array, p: int, of_row: complex, of_column: complex) -> float:
    """Block p between two nodes' slopes, each ∂/∂ln V + j ∂/∂θ."""
    upper = covariance[p, 0] * of_column.real + covariance[p, 1] * of_column.imag
    lower = covariance[p, 2] * of_column.real + covariance[p, 3] * of_column.imag
    return of_row.real * upper + of_row.imag * lower


@inlined
def _through_factor(
    start: Array,
    row: Array,
    count: int,
    block: Array,
    inverse: Array,
    covariance: Array,
    slope: Array,
    first: int,
) -> float:
    """The variance for a `slope` at node `first` and its ancestors. It leaves `slope` at zero."""
    size, variance, j = len(slope), 0.0, first
    while j < count:
        a, b = slope[j].real, slope[j].imag
        variance += _form(inverse, j, slope[j], slope[j])
        for p in range(start[j] + 1, start[j + 1]):
            slope[row[p]] -= complex(
                block[p, 0] * a + block[p, 1] * b, block[p, 2] * a + block[p, 3] * b
            )
        slope[j] = 0
        j = signed(row[start[j] + 1]) if start[j + 1] > start[j] + 1 else size

    on_border = rounding = 0.0
    for k in range(j, size):
        if slope[k] != 0:
            own = _form(covariance, signed(start[k]), slope[k], slope[k])
            on_border += own
            rounding += ROUNDING * own
            for p in range(signed(start[k]) + 1, signed(start[k + 1])):
                on_border += 2 * _form(covariance, p, slope[row[p]], slope[k])
            slope[k] = 0
    return variance + max(on_border, 0.0) + rounding


@compiled("u4[,], i4[], c16[,], b1, c16[], u4[], u4[], i8, f8[,], f8[,], f8[,]")
def variances(
    ends: Array,
    place: Array,
    terms: Array,
    linear: bool,
    state: Array,
    start: Array,
    row: Array,
    count: int,
    block: Array,
    inverse: Array,
    covariance: Array,
) -> Array:
    """(branches, 2), of P and Q. `place` is the block between a branch's ends."""
    found = np.zeros((len(ends), 2))
    slope = np.zeros(len(state), np.complex128)
    voltage = np.exp(state)
    for b in range(len(ends)):
        if terms[b, 0] == 0 and terms[b, 1] == 0:
            continue
        i, k = signed(ends[b, 0]), signed(ends[b, 1])
        # The derivatives of P + jQ by ln V and by θ, at the near and the far end.
        own, far_v = np.conj(terms[b, 0]), np.conj(terms[b, 1])
        near_v, near_angle = own, -1j * own
        if not linear:
            own *= (voltage[i] * np.conj(voltage[i])).real
            far_v *= voltage[i] * np.conj(voltage[k])
            near_v, near_angle = 2 * own + far_v, 1j * far_v
        far_angle = -1j * far_v

        for half in range(2):
            near, far = complex(near_v.real, near_angle.real), complex(far_v.real, far_angle.real)
            if half:
                near = complex(near_v.imag, near_angle.imag)
                far = complex(far_v.imag, far_angle.imag)
            apart = _form(covariance, signed(start[i]), near, near)
            apart += _form(covariance, signed(start[k]), far, far)
            later, earlier = (near, far) if i > k else (far, near)
            variance = apart + 2 * _form(covariance, place[b], later, earlier)
            if ROUNDING * apart > _PRECISION * max(variance, _NEGLIGIBLE):
                slope[i] += near
                slope[k] += far
                factor = start, row, count, block, inverse
                variance = _through_factor(*factor, covariance, slope, min(i, k))
            found[b, half] = max(variance, 0.0)
    return found
