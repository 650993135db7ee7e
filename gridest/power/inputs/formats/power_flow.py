"""A plain power flow on a `Grid`, for the cases that pandapower never sees."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridest.core.errors import InputError
from gridest.power.model.arrays import sums
from gridest.power.model.grid import Columns, Grid

MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Dispatch(Columns):
    """An operating point, node by node, in per unit and radians."""

    power: np.ndarray  # complex: generation less load
    magnitude: np.ndarray  # the set point where `held`, else a start
    angle: np.ndarray  # the set point where `slack`, else a start
    held: np.ndarray  # bool
    slack: np.ndarray  # bool

    def power_flow(self, grid: Grid, model: str) -> np.ndarray:
        """Complex node voltages, or for "dc" their angles. Reactive limits are not enforced."""
        try:
            return self._angles(grid) if model == "dc" else self._voltages(grid)
        except RuntimeError as error:  # a singular matrix, too
            raise InputError(f"the power flow of {grid.name} does not converge") from error

    def _angles(self, grid: Grid) -> np.ndarray:
        matrix, shifted = dc_network(grid)
        angle, free = np.where(self.slack, self.angle, 0), ~self.slack
        balance = self.power.real - grid.nodes.shunt.real + shifted - matrix @ angle
        angle[free] = _factorized(matrix[free][:, free])(balance[free])
        return angle

    def _voltages(self, grid: Grid) -> np.ndarray:
        """Newton's method in polar coordinates."""
        branches = grid.branches.take(grid.branches.in_service)
        admittance = nodal(branches.node, branches.admittance, len(self))
        admittance += sparse.diags_array(grid.nodes.shunt)
        state = np.concatenate([self.angle, self.magnitude])
        angle, magnitude = state.reshape(2, -1)
        free = np.flatnonzero(~np.concatenate([self.slack, self.held]))
        size, stale = np.inf, True
        for _ in range(MAX_ITERATIONS):
            voltage = magnitude * np.exp(1j * angle)
            power = voltage * (admittance @ voltage).conj()
            mismatch = np.concatenate([(self.power - power).real, (self.power - power).imag])
            if stale:
                solve = _factorized(_jacobian(admittance, voltage, power, magnitude)[free][:, free])
            step = solve(mismatch[free])
            state[free] += step
            size, before = np.abs(step).max(initial=0), size
            if size < 1e-8 and (stale or size**2 < 1e-13 * before):  # the error left is rounding
                return magnitude * np.exp(1j * angle)
            if not size < 100:
                break
            stale = size > min(1e-3, before / 20)  # while steps shrink fast, the factor serves
        raise RuntimeError("no convergence")


def nodal(ends: np.ndarray, blocks: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix of all nodes, from a 2 × 2 block for each branch."""
    rows, columns = ends[:, [0, 0, 1, 1]].ravel(), ends[:, [0, 1, 0, 1]].ravel()
    return sparse.csr_array((blocks.ravel(), (rows, columns)), (size, size))


def dc_network(grid: Grid) -> tuple[sparse.csr_array, np.ndarray]:
    """The DC model's matrix, and the power that its phase shifters seem to inject at each node."""
    branches, size = grid.branches.take(grid.branches.in_service), len(grid.nodes)
    b = branches.dc_susceptance
    matrix = nodal(branches.node, b[:, None, None] * [[1, -1], [-1, 1]], size)
    return matrix, sums(branches.node.ravel(), np.outer(b * branches.shift, [1, -1]).ravel(), size)


def _jacobian(
    admittance: sparse.csr_array, voltage: np.ndarray, power: np.ndarray, magnitude: np.ndarray
) -> sparse.csr_array:
    """Of P and Q, by angles and magnitudes."""
    diagonal, own = sparse.diags_array(voltage), sparse.diags_array(power)
    mutual = diagonal @ (admittance @ diagonal).conj()
    slopes = sparse.hstack(
        [1j * (own - mutual), (own + mutual) @ sparse.diags_array(1 / magnitude)], "csr"
    )
    return sparse.vstack([slopes.real, slopes.imag], "csr")


def _factorized(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    if not matrix.shape[0]:
        return np.copy
    return sparse.linalg.splu(
        matrix.tocsc(),
        "MMD_AT_PLUS_A",
        diag_pivot_thresh=1e-3,
        relax=1,  # a grid's factor is too sparse to gain from SuperLU's panels
        panel_size=1,
        options={"SymmetricMode": True},
    ).solve
