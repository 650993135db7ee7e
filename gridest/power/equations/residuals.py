"""Compiled loops of the measurement equations.

The state of a node is u = ln V + jθ. A *site* measures one complex quantity in two channels, each
with its own target and weight: (V, θ), (P, Q) or (|I|, ∠I). Its entries `start[s]:start[s + 1]`
are the nodes that it depends on, ascending, and entry `own[s]` is the node where it stands. Sites
are sorted by kind, and kind k begins at `first[k]`.

    AC       I = Σ y exp(u)  and  S = exp(u_own) conj(I)
    linear   S = conj(offset + Σ y u)

A Jacobian entry is (∂/∂ln V, ∂/∂θ), each with the two channels as real and imaginary part.
"""

from typing import Any

import numpy as np
from numpy import ndarray as Array

from gridest.core.jit import compiled, inlined, unsigned
from gridest.power.equations.scan import CLEAR_OF_NOISE
from gridest.power.linalg.simd import lane, lanes, less_lanes, load, plus, store, zero
from gridest.power.model.meter_types import CURRENT, KINDS, POWER, VOLTAGE

_ONE = unsigned(1)

Tally = tuple[float, float]  # the cost, and the largest squared weighted residual


@inlined
def _wrapped(angle: float) -> float:
    return angle - 2 * np.pi * np.rint(angle / (2 * np.pi))


@inlined
def _twice(y: complex) -> Any:
    return lanes(y.real, y.imag, y.real, y.imag)


@inlined
def _folded(sums: Any) -> complex:
    return complex(lane(sums, 0) + lane(sums, 3), lane(sums, 1) + lane(sums, 2))


@inlined
def _lever(size: float, size_weight: float, angle_weight: float) -> float:
    """How far a measured phasor moves across its direction, for each radian of its angle."""
    variance = 1 / size_weight
    squared = size**2 + variance
    if size**2 < CLEAR_OF_NOISE**2 * variance:
        # Noise sets its direction, so it is known no better across than along.
        squared = max(squared, angle_weight * variance)
    return np.sqrt(squared)


@compiled("f8[,], f8[,]")
def levers(currents: Array, weight: Array) -> Array:
    """`_lever` for each of these measured phasors."""
    found = np.empty(len(currents))
    for s in range(len(currents)):
        found[s] = _lever(currents[s, 0], weight[s, 0], weight[s, 1])
    return found


@compiled("f8[,]")
def turns_back(currents: Array) -> Array:
    """What turns each of these measured phasors onto the real axis."""
    turns = np.empty(len(currents), np.complex128)
    for s in range(len(currents)):
        turns[s] = complex(np.cos(currents[s, 1]), -np.sin(currents[s, 1]))
    return turns


@compiled(
    "u4[], u4[], u4[], u4[], c16[], c16[], b1, c16[], f8[,], c16[], f8[,], f8, f8[,], c16[], c16[,]"
)
def evaluate(
    first: Array,
    start: Array,
    node: Array,
    own: Array,
    y: Array,
    offset: Array,
    linear: bool,
    state: Array,
    target: Array,
    turns: Array,
    weight: Array,
    cap: float,
    residual: Array,
    right_side: Array,
    jacobian: Array,
) -> Tally:
    """Set `residual`, `right_side` = Hᵀ W r and, unless it is empty, `jacobian`.

    `turns` are as from `turns_back`. Beyond `cap` squared standard deviations a residual's cost
    grows linearly (Huber).
    """
    size, differentiate = len(state), len(jacobian) > 0
    voltage, magnitude = np.empty(size, np.complex128), np.empty(size)
    # Complex products are summed as their four real ones, and folded at the end.
    source, scattered = np.empty((size, 4)), np.empty((size, 4))
    for i in range(size):
        magnitude[i], voltage[i], right_side[i], x = 1, 1, 0, state[i]
        if not linear:
            magnitude[i] = np.exp(x.real)
            voltage[i] = x = complex(magnitude[i] * np.cos(x.imag), magnitude[i] * np.sin(x.imag))
        store(source, i, lanes(-x.real, -x.real, -x.imag, x.imag))
        store(scattered, i, zero())

    def weigh(s: int, r0: float, r1: float, tally: Tally) -> tuple[complex, Tally]:
        """Record a site's residuals, and return their force."""
        residual[s, 0], residual[s, 1] = r0, r1
        f0, f1 = weight[s, 0] * r0, weight[s, 1] * r1
        c0, c1, (cost, worst) = f0 * r0, f1 * r1, tally
        if c0 + c1 > min(worst, cap):
            worst = max(worst, c0, c1)
            if c0 > cap:
                f0, c0 = f0 * np.sqrt(cap / c0), 2 * np.sqrt(cap * c0) - cap
            if c1 > cap:
                f1, c1 = f1 * np.sqrt(cap / c1), 2 * np.sqrt(cap * c1) - cap
        return complex(f0, f1), (cost + (c0 + c1), worst)

    def gather(s: int) -> complex:
        total = zero()
        for e in range(start[s], start[s + _ONE]):
            total = less_lanes(total, _twice(y[e]), load(source, node[e]))
        return offset[s] + _folded(total)

    def scatter(s: int, share: complex) -> None:
        """Add share × conj(y) at each of a site's nodes."""
        less = lanes(-share.real, share.real, -share.imag, -share.imag)
        for e in range(start[s], start[s + _ONE]):
            store(scattered, node[e], less_lanes(load(scattered, node[e]), _twice(y[e]), less))

    tally = (0.0, 0.0)
    currents = first[KINDS if linear else CURRENT]  # to a linear model, all later kinds are powers
    for s in range(first[VOLTAGE], first[POWER]):
        i = node[own[s]]
        r0 = target[s, 0] - (1 + state[i].real if linear else magnitude[i])
        r1 = target[s, 1] - state[i].imag
        force, tally = weigh(s, r0, r1 if linear or not weight[s, 1] else _wrapped(r1), tally)
        right_side[i] += complex(force.real * magnitude[i], force.imag)
        if differentiate:
            store(jacobian, own[s], lanes(magnitude[i], 0.0, 0.0, 1.0))

    for s in range(first[POWER], currents):
        i = node[own[s]]
        near = voltage[i]
        power = near * np.conj(gather(s))
        force, tally = weigh(s, target[s, 0] - power.real, target[s, 1] - power.imag, tally)
        scatter(s, np.conj(force) * near)
        outer = 0j if linear else power  # the derivative of the factor exp(u_own)
        right_side[i] += force * np.conj(outer)
        if differentiate:
            for e in range(start[s], start[s + _ONE]):
                t = near * np.conj(y[e] * voltage[node[e]])
                store(jacobian, e, lanes(t.real, t.imag, t.imag, -t.real))
            slope = lanes(outer.real, outer.imag, -outer.imag, outer.real)
            store(jacobian, own[s], plus(load(jacobian, own[s]), slope))

    for s in range(currents, first[CURRENT + 1]):
        current = gather(s)
        if weight[s, 0] > 0 and weight[s, 1] > 0:
            # A phasor is fitted along and across its measured direction, which stays smooth at 0.
            turn = turns[s - currents]
            reach = 1 / _lever(target[s, 0], weight[s, 0], weight[s, 1])
            r0, r1 = target[s, 0] - (current * turn).real, -(current * turn).imag * reach
        else:
            length = abs(current)
            reach = 1 / length if length > 1e-9 else 0.0
            turn, r0 = np.conj(current) * reach, target[s, 0] - length
            r1 = _wrapped(target[s, 1] - np.arctan2(current.imag, current.real))
        force, tally = weigh(s, r0, r1, tally)
        scatter(s, complex(force.real, force.imag * reach) * np.conj(turn))
        if differentiate:
            for e in range(start[s], start[s + _ONE]):
                t = turn * y[e] * voltage[node[e]]
                store(jacobian, e, lanes(t.real, t.imag * reach, -t.imag, t.real * reach))

    for i in range(size):
        right_side[i] += _folded(load(scattered, i)) * np.conj(voltage[i])
    return tally
