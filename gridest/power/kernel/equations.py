"""Compiled loops of the measurement equations.

The state of a node is u = ln V + jθ. A *site* measures one complex quantity in two channels, each
with its own target and weight: (V, θ), (P, Q) or (|I|, ∠I). Its entries `start[s]:start[s + 1]`
are the nodes that it depends on, ascending, and entry `own[s]` is the node where it stands.

    AC       I = Σ y exp(u)  and  S = exp(u_own) conj(I)
    linear   S = conj(offset + Σ y u)

A Jacobian entry is (∂/∂ln V, ∂/∂θ), each with the two channels as real and imaginary part.
"""

import numpy as np
from numpy import ndarray as Array

from gridest.power.kernel.jit import compiled

VOLTAGE, POWER, CURRENT = 0, 1, 2


@compiled("u1[], u4[], u4[], u4[], c16[], c16[], b1, c16[], f8[,], f8[,], f8, f8[,], c16[], c16[,]")
def evaluate(
    kind: Array,
    start: Array,
    node: Array,
    own: Array,
    y: Array,
    offset: Array,
    linear: bool,
    state: Array,
    target: Array,
    weight: Array,
    cap: float,
    residual: Array,
    pull: Array,
    jacobian: Array,
) -> tuple[float, float]:
    """Set `residual`, `pull` = Hᵀ W r and, unless it is empty, `jacobian`.

    Beyond `cap` squared standard deviations a residual's cost grows linearly (Huber).
    Return the cost and the largest squared weighted residual.
    """
    size = len(state)
    voltage, magnitude = np.ones(size, np.complex128), np.ones(size)
    if not linear:
        for i in range(size):
            magnitude[i], angle = np.exp(state[i].real), state[i].imag
            voltage[i] = complex(magnitude[i] * np.cos(angle), magnitude[i] * np.sin(angle))
    source = state if linear else voltage
    scattered = np.zeros(size, np.complex128)  # pull, short of a factor conj(voltage)
    pull[:] = 0
    differentiate = len(jacobian) > 0
    cost = worst = notable = 0.0
    for s in range(len(kind)):
        i = node[own[s]]
        w0, w1 = weight[s, 0], weight[s, 1]
        current, turn, reach = offset[s], 0j, 1.0
        if kind[s] != VOLTAGE:
            for e in range(start[s], start[s + 1]):
                current += y[e] * source[node[e]]
        power = voltage[i] * np.conj(current)
        if kind[s] == VOLTAGE:
            r0 = target[s, 0] - (1 + state[i].real if linear else magnitude[i])
            r1 = target[s, 1] - state[i].imag
            if w1 > 0 and not linear:
                r1 -= 2 * np.pi * np.rint(r1 / (2 * np.pi))
        elif kind[s] == POWER or linear:
            r0, r1 = target[s, 0] - power.real, target[s, 1] - power.imag
        elif w0 > 0 and w1 > 0:
            # A phasor is fitted along and across its measured direction, which stays smooth at 0.
            turn = complex(np.cos(target[s, 1]), -np.sin(target[s, 1]))
            reach = 1 / np.sqrt(target[s, 0] ** 2 + 1 / w0)
            r0, r1 = target[s, 0] - (current * turn).real, -(current * turn).imag * reach
        else:
            length = abs(current)
            reach = 1 / length if length > 1e-9 else 0.0
            turn = np.conj(current) * reach
            r0, r1 = target[s, 0] - length, target[s, 1] - np.arctan2(current.imag, current.real)
            r1 -= 2 * np.pi * np.rint(r1 / (2 * np.pi))
        residual[s, 0], residual[s, 1] = r0, r1
        c0, c1 = w0 * r0 * r0, w1 * r1 * r1
        if c0 > notable or c1 > notable:
            worst = max(worst, c0, c1)
            notable = min(worst, cap)
            if c0 > cap:
                w0, c0 = w0 * np.sqrt(cap / c0), 2 * np.sqrt(cap * c0) - cap
            if c1 > cap:
                w1, c1 = w1 * np.sqrt(cap / c1), 2 * np.sqrt(cap * c1) - cap
        cost += c0 + c1
        force = complex(w0 * r0, w1 * r1 * reach)

        if kind[s] == VOLTAGE:
            pull[i] += complex(force.real * magnitude[i], force.imag)
            if differentiate:
                jacobian[own[s], 0], jacobian[own[s], 1] = magnitude[i], 1j
            continue
        is_power = kind[s] == POWER or linear
        share = np.conj(force) * voltage[i] if is_power else force * np.conj(turn)
        for e in range(start[s], start[s + 1]):
            scattered[node[e]] += share * np.conj(y[e])
        if is_power and not linear:
            scattered[i] += force * current
        if differentiate and is_power:
            for e in range(start[s], start[s + 1]):
                t = voltage[i] * np.conj(y[e] * voltage[node[e]])
                jacobian[e, 0], jacobian[e, 1] = t, complex(t.imag, -t.real)
            if not linear:
                jacobian[own[s], 0] += power
                jacobian[own[s], 1] += complex(-power.imag, power.real)
        elif differentiate:
            for e in range(start[s], start[s + 1]):
                t = turn * y[e] * voltage[node[e]]
                jacobian[e, 0] = complex(t.real, t.imag * reach)
                jacobian[e, 1] = complex(-t.imag, t.real * reach)
    for i in range(size):
        pull[i] += scattered[i] * np.conj(voltage[i])
    return cost, worst
