"""Which of an area's buses and branches can be relied on, and what is wrong with the others."""

import numpy as np

from gridest.core.errors import listed
from gridest.power.diagnosis.diagnose import Diagnosis
from gridest.power.diagnosis.doubts import Doubt, Tolerance, joined, no_doubt
from gridest.power.equations.area import Area
from gridest.power.methods.rivals import is_implausible
from gridest.power.problems import Problem, Trouble, problem


class Reliability:
    """Nodes are in the order of elimination."""

    def __init__(self, area: Area, diagnosis: Diagnosis, index: int) -> None:
        self._area, solution = area, diagnosis.solution
        self._is_observable = diagnosis.observability.coverage[index].is_observable
        self._is_sound = diagnosis.is_usable and diagnosis.is_tested
        self._doubts: dict[Trouble, Doubt] = {}
        is_odd = is_implausible(solution.states[index]) & self._is_observable
        if is_odd.any() and diagnosis.is_settled:
            self._doubts[Trouble.IMPLAUSIBLE] = no_doubt()._replace(nodes=np.flatnonzero(is_odd))
        if diagnosis.doubts:
            self._doubts[Trouble.DOUBTFUL_BUSES] = diagnosis.doubts[index]
        if solution.rivals and solution.variances:
            tolerance = Tolerance(area, solution.variances[index], diagnosis.noise_scale)
            self._doubts[Trouble.AMBIGUOUS] = tolerance.exceeded_by(solution.rivals[index])
        if diagnosis.huber_doubts:
            self._doubts[Trouble.HUBER_MISLED] = diagnosis.huber_doubts[index]

    def trusted_nodes(self) -> np.ndarray:
        is_trusted = self._is_observable & self._is_sound
        for doubt in self._doubts.values():
            is_trusted[doubt.nodes] = False
        return is_trusted

    def trusted_branches(self, is_carrying: np.ndarray) -> np.ndarray:
        """A flow can be right between buses that are in doubt, but it is not vouched for."""
        has_trusted_ends = self.trusted_nodes()[self._area.branch_ends].all(1)
        is_trusted = np.where(is_carrying, has_trusted_ends, self._is_sound)
        if self._doubts:
            is_trusted[joined(self._doubts.values()).branches] = False
        return is_trusted

    def problem(self, is_internal: np.ndarray | None) -> Problem | None:
        """The gravest doubt about the area's own buses, or those of them that are internal."""
        buses, branches = self._area.part.grid.buses, self._area.part.grid.branches
        counts = slice(None) if is_internal is None else is_internal
        for trouble, doubt in self._doubts.items():
            nodes = self._area.node_at[doubt.nodes[self._is_observable[doubt.nodes]]]
            if names := buses.ids[counts][np.isin(buses.node[counts], nodes)].tolist():
                shown = listed(names)
                return problem(
                    trouble, f"bus {shown}" if trouble is Trouble.HUBER_MISLED else shown
                )
        for trouble, doubt in self._doubts.items():
            rows = doubt.branches[np.isin(branches.bus[doubt.branches], buses.index[counts]).any(1)]
            rows = rows[self._is_observable[self._area.branch_ends[rows]].all(1)]
            if len(rows):
                shown = listed([f"{branches.kind[row]} {branches.ids[row]}" for row in rows])
                return problem(_OF_FLOWS[trouble], shown)
        return None


_OF_FLOWS = {
    Trouble.DOUBTFUL_BUSES: Trouble.DOUBTFUL_FLOWS,
    Trouble.AMBIGUOUS: Trouble.AMBIGUOUS_FLOWS,
    Trouble.HUBER_MISLED: Trouble.HUBER_MISLED,
}
