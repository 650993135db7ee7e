"""The gaps of a simulated stream to the centralized estimate, scan by scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridest.power.results.estimate import Estimate
from gridest.power.results.gaps import Pair
from gridest.report.csv_table import csv_bytes
from gridest.report.digest import GAP_FLOOR, Digest
from gridest.report.text import number

_WORST = "max_angle_gap_rad"
_CHART_WIDTH, _CHART_HEIGHT = 64, 7


class StreamGaps:
    """Only the rank that read the case has any."""

    def __init__(self, pairs: Sequence[Pair] | None = None) -> None:
        self._pairs = pairs
        self._rows: list[dict[str, float]] = []
        self._last: Estimate | None = None  # that had gaps

    def __bool__(self) -> bool:
        return bool(self._rows)

    def add(self, estimate: Estimate, rounds: int, bytes_sent: int) -> None:
        """With what the stream has spent so far."""
        if (gaps := estimate.gaps) is None:
            return
        if self._last is None:
            self._pairs = Digest(estimate, self._pairs).pairs
        study, worst = estimate.context.study, gaps.worst()
        assert self._pairs is not None and study is not None and study.truth is not None
        row: dict[str, float] = {"round": rounds, "scans": estimate.number + 1}
        row |= {_WORST: worst.angle_rad, "max_vm_gap_pu": worst.vm_pu, "bytes_sent": bytes_sent}
        is_in_true_frame = not estimate.reference_buses
        row["central_error_rad"] = gaps.reference_error(study.truth) if is_in_true_frame else np.nan
        row |= {name: gap[-1] for name, gap in gaps.of_pairs(self._pairs).items()}
        self._rows.append(row)
        self._last = estimate

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: np.array([row[name] for row in self._rows]) for name in self._rows[0]}

    def digest(self) -> Digest:
        """Of the last scan, with the gaps of the whole stream."""
        assert self._last is not None
        digest = Digest(self._last, self._pairs)
        digest.gaps_by_round = self._columns()
        return digest

    def summary(self) -> dict[str, Any]:
        """After the last scan."""
        last = self._rows[-1] if self._rows else {}
        numbers = {name: last.get(name, np.nan) for name in (_WORST, "max_vm_gap_pu")}
        return {name: gap if np.isfinite(gap) else None for name, gap in numbers.items()}

    def files(self) -> dict[str, bytes]:
        from gridest.report.drawing import Drawing  # matplotlib starts slowly
        from gridest.report.figures import encoded
        from gridest.report.plots import areas_beside_gaps

        digest = self.digest()
        figure = areas_beside_gaps(digest, Drawing(digest))
        return {"gaps.csv": csv_bytes(self._columns()), "gaps.png": encoded(figure, "png")}

    def lines(self) -> list[str]:
        """For the terminal: a chart of the worst gap, and a table at a few scans."""
        digest, columns = self.digest(), self._columns()
        scans = columns["scans"]
        of = "the scans so far" if digest.context.settings.tracks else "each scan"
        shown = np.unique(np.geomspace(1, len(scans), 5).round().astype(int)) - 1
        named = {f"{pair.buses}, {pair.areas}": pair.column for pair in digest.watched}
        named |= {"worst of all buses": _WORST, "centralized, to the truth": "central_error_rad"}
        cells = {"after scan": [str(scan) for scan in scans[shown]]}
        for label, name in named.items():
            cells[label] = [number(gap, ".1e") for gap in columns[name][shown]]
        width = max(map(len, cells))
        return [
            f"Phase-angle gaps to the centralized estimate of {of} (rad)",
            *_chart(columns[_WORST], scans),
            *(
                f"  {label:<{width}}" + "".join(f"{cell:>9}" for cell in row)
                for label, row in cells.items()
            ),
        ]


def _chart(gaps: np.ndarray, scans: np.ndarray) -> list[str]:
    """Both axes are logarithmic, so that the first rounds show. Each column has its largest gap."""
    if len(gaps) < 2 or not np.isfinite(gaps).all():
        return []
    starts = np.geomspace(1, len(gaps), _CHART_WIDTH).round().astype(int) - 1
    heights = np.log10(np.maximum.reduceat(gaps, starts).clip(min=GAP_FLOOR))
    top = int(np.ceil(heights.max()))
    step = max(int(np.ceil((top - heights.min()) / (_CHART_HEIGHT - 1))), 1)  # decades
    levels = np.round((top - heights) / step)
    lines = [
        f"  {10.0 ** (top - step * level):.0e} |" + "".join(np.where(levels == level, "*", " "))
        for level in range(int(levels.max()) + 1)
    ]
    axis = " the worst gap, by scan on a log scale ".center(_CHART_WIDTH - 8, "-")
    return [*map(str.rstrip, lines), f"{scans[0]:>10} {axis} {scans[-1]}"]
