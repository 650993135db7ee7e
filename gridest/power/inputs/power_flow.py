"""A plain power flow on a `Grid`, for the cases that pandapower never sees."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gridest.core.errors import InputError
from gridest.power.grid import Columns, Grid
from gridest.power.inputs.arrays import sums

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
        branches = grid.branches.take(grid.branches.in_service)
        b = branches.dc_susceptance
        matrix = _nodal(branches.node, b[:, None, None] * [[1, -1], [-1, 1]], len(self))
        shifted = sums(
            branches.node.ravel(), np.outer(b * branches.shift, [1, -1]).ravel(), len(self)
        )
        angle, free = np.where(self.slack, self.angle, 0), ~self.slack
        balance = self.power.real - grid.nodes.shunt.real + shifted - matrix @ angle
        angle[free] = _solve(matrix[free][:, free], balance[free])
        return angle

    def _voltages(self, grid: Grid) -> np.ndarray:
        """Newton's method in polar coordinates."""
        branches = grid.branches.take(grid.branches.in_service)
        admittance = _nodal(branches.node, branches.admittance, len(self))
        admittance += sparse.diags_array(grid.nodes.shunt)
        state = np.concatenate([self.angle, self.magnitude])
        angle, magnitude = state.reshape(2, -1)
        free = np.flatnonzero(~np.concatenate([self.slack, self.held]))
        for _ in range(MAX_ITERATIONS):
            voltage = magnitude * np.exp(1j * angle)
            power = voltage * (admittance @ voltage).conj()
            mismatch = np.concatenate([(self.power - power).real, (self.power - power).imag])
            diagonal, own = sparse.diags_array(voltage), sparse.diags_array(power)
            mutual = diagonal @ (admittance @ diagonal).conj()
            slopes = sparse.hstack(
                [1j * (own - mutual), (own + mutual) @ sparse.diags_array(1 / magnitude)], "csr"
            )
            jacobian = sparse.vstack([slopes.real, slopes.imag], "csr")[free][:, free]
            step = _solve(jacobian, mismatch[free])
            state[free] += step
            size = np.abs(step).max(initial=0)
            if size < 1e-8:  # the error left is about its square
                return magnitude * np.exp(1j * angle)
            if not size < 100:
                break
        raise RuntimeError("no convergence")


def _nodal(ends: np.ndarray, blocks: np.ndarray, size: int) -> sparse.csr_array:
    rows, columns = ends[:, [0, 0, 1, 1]].ravel(), ends[:, [0, 1, 0, 1]].ravel()
    return sparse.csr_array((blocks.ravel(), (rows, columns)), (size, size))


def _solve(matrix: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    if not len(right):
        return right
    factor = sparse.linalg.splu(
        matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3, options={"SymmetricMode": True}
    )
    return factor.solve(right)
