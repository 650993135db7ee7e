"""Combination weights: how much each agent takes from each neighbour."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gridest.core.errors import InputError, unknown
from gridest.core.graph import Graph

DENSE_AGENTS = 256  # up to here a full matrix is cheaper than importing SciPy
FASTEST_AGENTS = 200


class Weights:
    """The weight of each link of `graph`. What is left of 1 stays with the agent itself.

    `rule` is a name in `RULES`, or a dense or sparse matrix whose row k holds the weights that
    agent k gives. A matrix whose columns alone sum to 1 is read the other way round.
    """

    def __init__(self, graph: Graph, rule: Any = "metropolis") -> None:
        if isinstance(rule, str) and rule not in RULES:
            raise unknown("weight rule", rule, RULES)
        self.graph = graph
        self.link = RULES[rule](graph) if isinstance(rule, str) else _from_matrix(graph, rule)
        self._back = np.append(self.link, 0.0)[graph.reverse]
        self.symmetric = bool(np.allclose(self.link, self._back, rtol=1e-12, atol=0))
        if self.symmetric:
            self.link = (self.link + self._back) / 2

    def matrix(self) -> np.ndarray:
        """The full matrix W, such that one round of mixing is `W @ x`."""
        return np.eye(self.graph.size) - _dense_laplacian(self.graph, self.link)

    def require_connected(self) -> None:
        """Raise unless every agent can reach every other over links of some weight."""
        self.graph.require_connected(self.link > 0)

    @cached_property
    def _balance(self) -> np.ndarray | None:
        """The p with p_k W_kl = p_l W_lk on every link, if there is one."""
        graph, p = self.graph, np.ones(self.graph.size)
        if not self.symmetric:
            if ((self.link > 0) != (self._back > 0)).any():
                return None
            for link in graph.search(self.link > 0):
                p[graph.source[link]] = p[graph.target[link]] * self.link[link] / self._back[link]
            if not np.allclose(p[graph.target] * self.link, p[graph.source] * self._back, 1e-11, 0):
                return None
        return p / p.sum()

    @property
    def balanced(self) -> bool:
        """Whether each edge carries equal influence both ways, so that losing it shifts none."""
        return self._balance is not None

    @cached_property
    def perron(self) -> np.ndarray:
        """Each agent's share in the value that mixing agrees on."""
        if self._balance is not None:
            return self._balance
        from scipy.sparse.linalg import gmres, spsolve

        self.require_connected()
        flow = self._sparse_laplacian().T.tocsc()
        rest, first = flow[1:, 1:], -flow[1:, [0]].toarray().ravel()
        # Well-knit graphs fill a factor but suit iteration; thin graphs are the opposite.
        others, failed = gmres(rest, first, rtol=1e-13, restart=60, maxiter=5)
        p = np.append(1.0, spsolve(rest, first) if failed else others)
        return p / p.sum()

    @cached_property
    def spectrum(self) -> tuple[float, float]:
        """The least and the greatest eigenvalue of I - W beside its zero, for balanced weights."""
        if not self.balanced:
            raise InputError("accelerated averaging needs an undirected graph and balanced weights")
        self.require_connected()
        if self.graph.size == 1:
            return 1.0, 1.0
        root = np.sqrt(self.perron)
        if self.graph.size <= DENSE_AGENTS:
            values = np.linalg.eigvalsh(
                root[:, None] * _dense_laplacian(self.graph, self.link) / root
            )
            return float(values[1]), float(values[-1])
        from scipy.sparse.linalg import ArpackNoConvergence, eigsh

        similar = self._sparse_laplacian().multiply(root[:, None]).multiply(1 / root).tocsc()
        options = {"v0": np.cos(np.arange(len(root)) ** 2), "return_eigenvectors": False}
        greatest = 1.001 * eigsh(similar, 1, which="LA", tol=1e-3, **options)[0]
        try:  # as for the Perron vector, iterate first and factor only a thin graph
            shifted = similar.copy()
            shifted.setdiag(similar.diagonal() + 1)  # ARPACK's tolerance is relative
            least = eigsh(shifted, 2, which="SA", tol=1e-9, maxiter=100, **options).max() - 1
        except ArpackNoConvergence:
            least = eigsh(similar, 2, sigma=-1e-9, **options).max()
        return float(least), float(greatest)

    @cached_property
    def mixing_rate(self) -> float:
        """The factor by which a round shrinks disagreement in the long run: λ of the survey."""
        if self.balanced:
            return max(abs(1 - value) for value in self.spectrum)
        if self.graph.size <= 8 * DENSE_AGENTS:
            return float(np.abs(np.linalg.eigvals(self.matrix() - self.perron)).max())
        from scipy.sparse import eye_array
        from scipy.sparse.linalg import eigs

        matrix = eye_array(self.graph.size) - self._sparse_laplacian()
        return float(np.abs(eigs(matrix, 2, tol=1e-4, ncv=60, return_eigenvectors=False)).min())

    def _sparse_laplacian(self) -> Any:
        from scipy.sparse import csr_array, diags_array

        graph = self.graph
        taken = csr_array((self.link, (graph.target, graph.source)), (graph.size, graph.size))
        return diags_array(taken.sum(axis=1)) - taken


def _dense_laplacian(graph: Graph, link: np.ndarray) -> np.ndarray:
    laplacian = np.diag(np.bincount(graph.target, link, graph.size).astype(float))
    laplacian[graph.target, graph.source] = -link
    return laplacian


def _uniform(graph: Graph) -> np.ndarray:
    return 1 / (1 + graph.degree[graph.target])


def _metropolis(graph: Graph) -> np.ndarray:
    if graph.directed:  # an agent cannot learn the degree of those that it only talks to
        return _uniform(graph)
    return 1 / (1 + np.maximum(graph.degree[graph.source], graph.degree[graph.target]))


def _laplacian(graph: Graph) -> np.ndarray:
    strength = graph.strength[graph.edge]
    if not (np.isfinite(strength) & (strength > 0)).all():
        raise InputError("the laplacian rule needs a positive weight on every edge")
    return strength / (np.bincount(graph.target, strength, 1).max() + strength.max(initial=0))


def _fastest(graph: Graph) -> np.ndarray:
    """Minimise the Laplacian's condition number, which sets the pace of plain and fast averaging.

    Resilient descent on the logarithms of the weights, with the extreme eigenvalues softened
    less and less.
    """
    if graph.directed or graph.size > FASTEST_AGENTS:
        raise InputError(
            f"the fastest rule is for undirected graphs of up to {FASTEST_AGENTS} agents: "
            "use metropolis"
        )
    graph.require_connected(np.ones(len(graph.source), bool))
    if graph.size == 1:
        return np.zeros(0)
    a, b = graph.edges.T
    weights = 1 / np.sqrt(graph.degree[a] * graph.degree[b])
    pace, last = np.full(len(a), 0.2), np.zeros(len(a))
    best, best_ratio = weights, np.inf
    for sharpness in np.geomspace(4, 300, 16):
        values, vectors = np.linalg.eigh(_dense_laplacian(graph, weights[graph.edge]))
        values, vectors = values[1:], vectors[:, 1:]
        if values[-1] / values[0] < best_ratio:
            best, best_ratio = 2 * weights / (values[0] + values[-1]), values[-1] / values[0]
        top, bottom = (values / values[-1]) ** sharpness, (values[0] / values) ** sharpness
        slope = (vectors[a] - vectors[b]) ** 2 @ (
            (top / top.sum() - bottom / bottom.sum()) / values
        )
        sign = np.sign(slope) * (np.abs(slope * weights) > 1e-9)  # rounding must not steer
        pace = np.minimum(pace * np.where(sign * last > 0, 1.2, np.where(sign * last, 0.5, 1)), 0.3)
        weights, last = weights * np.exp(-pace * sign), sign
    return best[graph.edge]


def _from_matrix(graph: Graph, matrix: Any) -> np.ndarray:
    if np.shape(matrix) != (graph.size, graph.size):
        raise InputError(
            f"weights must be a rule's name or a {graph.size} by {graph.size} matrix, "
            f"not of shape {np.shape(matrix)}"
        )
    from scipy.sparse import coo_array

    entries = coo_array(matrix, dtype=float, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    rows, columns, values = entries.row.astype(int), entries.col.astype(int), entries.data
    off = [np.abs(np.bincount(side, values, graph.size) - 1) for side in (rows, columns)]
    if not off[0].max() < 1e-6:
        if not off[1].max() < 1e-6:
            raise InputError(f"row {off[0].argmax()} of the weights does not sum to 1")
        rows, columns = columns, rows
    links, between = graph.find(columns, rows), rows != columns
    for wrong, why in ((links < 0, "but no link joins them"), (values < 0, "which is negative")):
        if len(at := np.flatnonzero(wrong & between)):
            raise InputError(
                f"agent {rows[at[0]]} gives agent {columns[at[0]]} the weight "
                f"{values[at[0]]:g}, {why}"
            )
    return np.bincount(links[between], values[between], len(graph.source)).astype(float)


RULES: dict[str, Callable[[Graph], np.ndarray]] = {
    "metropolis": _metropolis,
    "laplacian": _laplacian,
    "uniform": _uniform,
    "fastest": _fastest,
}
