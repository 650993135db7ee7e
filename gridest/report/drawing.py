"""The grid drawn by area, with its ties, its communication graph and whatever went wrong."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gridest.power.findings import Finding, Kind, subject
from gridest.power.model.grid import Grid
from gridest.power.results.tables import Table
from gridest.report import layout
from gridest.report.digest import Digest
from gridest.report.figures import COLOURS, INK, MANY, TROUBLE, Look, plain

_MOST_LABELS = 64  # areas
_MOST_MARKS = 500  # suspect meters, of which the first few are numbered
_NUMBERED = 15
_HALO = "#fbd0d4"  # a pale TROUBLE, which no area has


class _Nodes(NamedTuple):
    points: np.ndarray
    area: np.ndarray
    edges: np.ndarray
    has_coordinates: bool


class Drawing:
    """Works out places and colours once. Without the whole grid, it draws the areas alone."""

    def __init__(self, digest: Digest) -> None:
        self._digest, self._bus = digest, digest.table("bus")
        context = digest.context
        self._links, self.areas = context.layout.links, list(context.layout.names)
        if digest.is_centralized and self._bus:  # its areas are only labels
            self.areas = sorted(set(self._bus["area"].tolist()), key=lambda n: (len(n), n))
        self._nodes, touching = None, self._links
        if context.study and self._bus and len(self._bus["bus"]) == len(context.study.grid.buses):
            self._nodes = _place(context.study.grid, self.area_numbers(self._bus))
            touching = self._nodes.area[self._nodes.edges]
        self.colours = _colours(touching, len(self.areas))

    def area_numbers(self, table: Table) -> np.ndarray:
        """Each row's place in `areas`."""
        place = {name: number for number, name in enumerate(self.areas)}
        return np.array([place[name] for name in table["area"].tolist()], int)

    @property
    def shows_buses(self) -> bool:
        return self._nodes is not None

    @property
    def caption(self) -> str:
        if self._nodes is None:
            return "The grid stayed with its areas, so this shows only which of them talk."
        if self._nodes.has_coordinates:
            return "Buses are at the case's own coordinates."
        return "The case has no coordinates: places are schematic, with each area kept together."

    def draw(self, axes: Axes) -> None:
        axes.set_axis_off()
        if self._nodes is None:
            hubs = layout.embed(layout.adjacency(self._links, len(self.areas)))
            axes.margins(0.12)
        else:
            hubs = self._grid(axes, self._nodes)
            self._untrusted(axes, self._nodes)
            self._trouble(axes, self._nodes)
            self._findings(axes, self._nodes)
        self._areas(axes, hubs)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize=9)

    def _grid(self, axes: Axes, nodes: _Nodes) -> np.ndarray:
        points, area, edges, _ = nodes
        scale, ends = _scale(nodes), area[edges]
        is_tie = ends[:, 0] != ends[:, 1]
        if len(points) > MANY:  # one image holds all up to the buses' dots
            axes.set_rasterization_zorder(3.5)
        ties = {"lw": 0.3 + scale, "alpha": np.clip(100 / (is_tie.sum() + 1), 0.45, 1)}
        _lines(axes, points[edges[is_tie]], color=INK, label="tie line", zorder=2.5, **ties)
        colours = self.colours[area]
        for colour in np.unique(colours):
            inner = points[edges[~is_tie & (colours[edges[:, 0]] == colour)]]
            _lines(axes, inner, color=colour, alpha=0.5, lw=0.25 + 0.7 * scale)
            dots: Look = {"ms": 1 + 6 * scale, "mew": 0, "zorder": 3}
            axes.plot(*points[colours == colour].T, "o", color=colour, **dots)
        width, height = np.ptp(points, axis=0)
        if width < 4 * height and height < 4 * width:
            axes.set_aspect("equal", "datalim")
        axes.margins(0.03)
        counts = np.bincount(area, minlength=len(self.areas))
        sums = [np.bincount(area, along, len(self.areas)) for along in points.T]
        return np.column_stack(sums) / np.where(counts, counts, np.nan)[:, None]

    def _areas(self, axes: Axes, hubs: np.ndarray) -> None:
        links = {"color": "#31507a", "ls": (0, (2.5, 1.5)), "alpha": 0.6, "zorder": 4}
        silent = self._digest.estimate.gathered.silent
        down = np.isin(self._links, silent).any(1)
        links["lw"] = 2.2 if len(hubs) <= 20 else 1
        _lines(axes, hubs[self._links[~down]], label="communication link", **links)
        links["color"] = TROUBLE
        _lines(axes, hubs[self._links[down]], label="link to a silent area", **links)
        if self._nodes is None:
            axes.scatter(hubs[:, 0], hubs[:, 1], c=self.colours, s=60, zorder=5)
        for area in range(len(hubs)) if len(hubs) <= _MOST_LABELS else silent:
            text, colour = plain(self.areas[area]), self.colours[area]
            if area in silent:
                text, colour = f"{text}: silent", TROUBLE
            if np.isfinite(hubs[area]).all() and (len(hubs) > 1 or self._nodes is None):
                box = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": colour, "lw": 2}
                (x, y), size = hubs[area], 10 if len(hubs) <= 20 else 7
                axes.text(x, y, text, ha="center", va="center", size=size, bbox=box, zorder=6)

    def _untrusted(self, axes: Axes, nodes: _Nodes) -> None:
        """A halo for each bus that has an estimate, but not one to rely on."""
        study, bus = self._digest.context.study, self._bus
        assert study is not None and bus is not None
        points = nodes.points[study.grid.buses.node[bus["observable"] & ~bus["trusted"]]]
        if len(points) and not self._digest.estimate.tracking:
            halo: Look = {"ms": 5 + 10 * _scale(nodes), "mec": TROUBLE, "mfc": _HALO}
            halo |= {"mew": 0.3 + _scale(nodes), "zorder": 2.8}
            axes.plot(*points.T, "o", label="bus not trusted", **halo)

    def _findings(self, axes: Axes, nodes: _Nodes) -> None:
        """Errors of the model. Those of meters have their own marks."""
        study = self._digest.context.study
        assert study is not None
        findings = [each for each, _ in self._digest.findings if each.kind is not Kind.METER]
        placed = [(f, _spot(f, study.grid, nodes.points)) for f in findings[:_MOST_MARKS]]
        spots = [(finding, spot) for finding, spot in placed if spot is not None]
        for certain, label, fill in (
            (True, "finding", TROUBLE),
            (False, "uncertain finding", "w"),
        ):
            points = np.array([spot for finding, spot in spots if finding.certain == certain])
            if len(points):
                marks: Look = {"ms": 8, "mfc": fill, "mec": TROUBLE, "mew": 1.6, "zorder": 9}
                axes.plot(*points.T, "D", label=label, **marks)
        box = {"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.8}
        beside: Look = {"xytext": (8, -11), "textcoords": "offset points", "zorder": 9}
        firsts: dict[int, tuple[Finding, np.ndarray]] = {}  # rivals lie too close for a label each
        for finding, spot in spots:
            firsts.setdefault(finding.group, (finding, spot))
        for finding, spot in list(firsts.values())[:_NUMBERED]:
            text = f"{plain(subject(finding))}: {finding.kind.replace('_', ' ')}"
            axes.annotate(text, tuple(spot), color=INK, size=8, bbox=box, **beside)

    def _trouble(self, axes: Axes, nodes: _Nodes) -> None:
        study, bus = self._digest.context.study, self._bus
        assert study is not None and bus is not None
        node = study.grid.buses.node
        if len(blank := nodes.points[node[bus["energized"] & ~bus["observable"]]]):
            size = 8 if len(blank) < 100 else 2 + 6 * _scale(nodes)
            marks: Look = {"ms": size, "mec": TROUBLE, "mfc": "white", "mew": size / 6, "zorder": 5}
            axes.plot(*blank.T, "s", label="unobservable", rasterized=len(blank) > MANY, **marks)

        node_of = dict(zip(study.grid.buses.ids.tolist(), node.tolist(), strict=True))
        at: dict[int, list[int]] = {}
        for suspect in self._digest.meters(self._digest.suspect_rows[:_MOST_MARKS]):
            if node_of.get(suspect.bus, -1) >= 0:
                at.setdefault(node_of[suspect.bus], []).append(suspect.meter)
        if at:
            marks = {"ms": 11, "mfc": TROUBLE, "mec": "white", "zorder": 7}
            axes.plot(*nodes.points[list(at)].T, "X", label="bad or suspect meter", **marks)
        box = {"boxstyle": "square,pad=0.1", "fc": "white", "ec": "none", "alpha": 0.8}
        for place, meters in list(at.items())[:_NUMBERED]:
            text = ", ".join(map(str, meters[:2])) + (", ..." if len(meters) > 2 else "")
            beside: Look = {"xytext": (7, 5), "textcoords": "offset points", "zorder": 8}
            axes.annotate(text, nodes.points[place], color=TROUBLE, size=8, bbox=box, **beside)


def _spot(finding: Finding, grid: Grid, points: np.ndarray) -> np.ndarray | None:
    """The middle of a finding's branch, or else its bus, if it has either."""
    branches = grid.branches
    is_named = (branches.kind == finding.element_type) & branches.is_called(finding.element)
    nodes = branches.node[is_named].ravel()
    if not (nodes >= 0).any():
        nodes = grid.buses.node[grid.buses.is_called(finding.bus)]
    nodes = nodes[nodes >= 0]
    return points[nodes].mean(axis=0) if len(nodes) else None


def _place(grid: Grid, area_of_bus: np.ndarray) -> _Nodes:
    size, live = len(grid.nodes), grid.buses.node >= 0
    edges = grid.branches.node[grid.branches.in_service & (grid.branches.node[:, 0] >= 0)]
    graph = layout.adjacency(edges, size)
    area = np.full(size, -1)
    area[grid.buses.node[live]] = area_of_bus[live]
    area = area[layout.nearest(graph, area >= 0)]

    placed = live & np.isfinite(grid.buses.position).all(1)
    points = np.full((size, 2), np.nan)
    points[grid.buses.node[placed]] = grid.buses.position[placed]
    if layout.are_usable(grid.buses.position[live]):
        return _Nodes(layout.completed(graph, points), area, edges, True)
    return _Nodes(layout.tiled(edges, area), area, edges, False)


def _scale(nodes: _Nodes) -> float:
    """Marks shrink from 1 as the grid grows."""
    return min(1, 11 / np.sqrt(len(nodes.points)))


def _colours(touching: np.ndarray, count: int) -> np.ndarray:
    """Colours in turn, passing over those of an area's neighbours."""
    graph, chosen = layout.adjacency(touching, count), np.full(count, -1)
    for area in range(count):
        taken = chosen[graph.indices[graph.indptr[area] : graph.indptr[area + 1]]]
        turns = (area + np.arange(len(COLOURS))) % len(COLOURS)
        chosen[area] = turns[np.argmin(np.isin(turns, taken))]
    return np.array(COLOURS)[chosen]


def _lines(axes: Axes, ends: np.ndarray, **look: Any) -> None:
    """Segments as broken lines, which draw far faster than one path for each."""
    for start in range(0, len(ends), MANY):
        some = ends[start : start + MANY]
        path = np.concatenate([some, np.full((len(some), 1, 2), np.nan)], axis=1).reshape(-1, 2)
        axes.plot(*path.T, **look)
        look.pop("label", None)
