"""Readings arranged for the kernel, and the branch models that give their coefficients."""

from typing import NamedTuple

import numpy as np

from gridest.power.grid import Branches
from gridest.power.kernel import structure
from gridest.power.kernel.factor import Pattern
from gridest.power.meters import ALL_BRANCHES, NO_BRANCH
from gridest.power.parts import Part


class Model(NamedTuple):
    """The coefficients of all sites' equations; see `equations`."""

    y: np.ndarray
    offset: np.ndarray
    linear: bool


class Sites:
    """An area's readings paired into sites, with nodes numbered in the order of elimination.

    A *channel* is one half of a site: 2 × site, plus 1 for θ, Q or ∠I.
    """

    def __init__(self, part: Part) -> None:
        branches, readings = part.grid.branches, part.meters.readings
        self._branches, self._branch_ids = branches, part.branch_ids
        size = len(part.position)

        # Branch ends, numbered 2 × branch + side, are sorted by node: a site sums a range of them.
        ends = np.flatnonzero(branches.node.ravel() >= 0)
        node_of_end = part.position[branches.node.ravel()]
        self._ends = ends[np.argsort(node_of_end[ends], kind="stable")]
        first_at = np.searchsorted(node_of_end[self._ends], np.arange(size + 1))
        place_of_end = np.zeros(len(node_of_end) + 1, int)
        place_of_end[self._ends] = np.arange(len(ends))

        at, summed = part.position[readings.node], readings.branch == ALL_BRANCHES
        branch = np.maximum(readings.branch, 0)
        first = first_at[at]
        if len(ends):
            one_end = place_of_end[2 * branch + (node_of_end[2 * branch] != at)]
            first = np.where(readings.branch >= 0, one_end, first)
        last = np.where(summed, first_at[at + 1], first + (readings.branch != NO_BRANCH))

        quantity = readings.quantity.astype(np.int64)
        family = quantity // 2 * 8 + summed * 4 + (readings.branch >= 0) * 2 + readings.exact
        key = (family * size + at) * (len(ends) + 1) + first
        order = np.argsort(key, kind="stable")
        self.channel, leader = structure.pair_up(order, key, quantity % 2, readings.shunt)
        self.kind = (quantity[leader] // 2).astype(np.uint8)
        self.first = np.searchsorted(self.kind, range(4)).astype(np.uint32)  # of each kind
        self.at = at[leader].astype(np.uint32)
        self.exact = np.flatnonzero(readings.exact[leader])
        self.shunt = readings.shunt[leader]
        self._ranges = (
            first[leader].astype(np.uint32),
            last[leader].astype(np.uint32),
            node_of_end[self._ends ^ 1].astype(np.uint32),
        )
        self.start, self.node, self.own = structure.list_entries(self.at, *self._ranges)
        self.pattern = Pattern(size, len(part.border), self.start, self.node)
        self.place = structure.locate_pairs(
            self.pattern.start, self.pattern.row, self.start, self.node
        )

    def __len__(self) -> int:
        return len(self.kind)

    def model(self, name: str, in_service: np.ndarray) -> Model:
        """The equations under one of the models of `end_terms`, for these branch states."""
        terms = end_terms(name, self._branches, self._branch_ids)
        terms[~in_service] = 0
        y, offset = np.zeros(len(self.node), complex), np.zeros(len(self), complex)
        if name == "ac":
            y[self.own] = self.shunt
        elif name != "structure":
            offset[:] = self.shunt
        ends = terms.reshape(-1, 3).take(self._ends, axis=0)
        structure.sum_branch_ends(self.start, self.node, self.own, *self._ranges, ends, y, offset)
        return Model(y, offset, linear=name != "ac")


def end_terms(name: str, branches: Branches, ids: np.ndarray) -> np.ndarray:
    """For each branch and end, the factors of the near and far node's state, and a constant.

    ac         currents from voltages
    dc         active power from angles
    start      each branch linearised about its own no-load state, so any phase shift will do
    structure  P from θ and Q from V through arbitrary reactances: only the rank matters
    """
    terms = np.zeros((len(branches), 2, 3), complex)
    admittance = branches.admittance.reshape(-1, 4)
    own = admittance[:, ::3]
    if name == "ac":
        terms[..., 0], terms[..., 1] = own, admittance[:, 1:3]
        return terms
    if name == "dc":
        series = -1j * branches.dc_susceptance
        terms[..., 2] = np.outer(branches.dc_susceptance * branches.shift, (-1, 1))
    elif name == "start":
        series, tap = branches.series, abs(branches.ratio)
        lead = series * (np.log(tap) + 1j * np.angle(branches.ratio))
        terms[:, 0, 2] = own[:, 0] * tap**2 - series - lead
        terms[:, 1, 2] = own[:, 1] - series + lead
    else:
        series = -1j * arbitrary(ids)
    terms[..., 0], terms[..., 1] = series[:, None], -series[:, None]
    return terms


def arbitrary(ids: np.ndarray) -> np.ndarray:
    """Numbers between 1 and 2 with no pattern, which every area derives alike from `ids`."""
    mixed = (ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return 1 + (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) / 2.0**64
