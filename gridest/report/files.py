"""The result files of one estimate."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gridest.power.results.estimate import Estimate
from gridest.power.results.gaps import Pair
from gridest.power.results.tables import Table
from gridest.power.results.whole_tables import in_order
from gridest.report.csv_table import csv_blocks
from gridest.report.digest import Digest
from gridest.report.folder import (
    Content,
    area_folder,
    folder_names,
    remove_stale,
    spare_history,
    spare_inputs,
    write_together,
)

_FILES = {
    "bus": "buses.csv",
    "branches": "branches.csv",
    "elements": "elements.csv",
    "meters": "meters.csv",
}
_FINDINGS = "findings.csv"


def write_results(
    estimate: Estimate,
    out: Path,
    pairs: Sequence[Pair] | None = None,
    settings: Mapping[str, Any] | None = None,
    command: str = "",
    overwrite: bool = False,
) -> None:
    """Write all that is known, whatever the verdict. The report shows `settings` and `command`.

    A stream's history in `out` is refused, or with `overwrite` removed.
    """
    digest, out = Digest(estimate, pairs), Path(out)
    spare_inputs(out, settings or {})
    if not overwrite:
        spare_history(out)
    tables = ["bus"] if estimate.context.study is None else list(_FILES)
    files: dict[str, Content] = {
        _FILES[name]: _table_csv(name, estimate.table(name))
        for name in tables
        if digest.is_whole(name)
    }
    files[_FINDINGS] = csv_blocks(estimate.finding_table())
    if digest.gaps_by_round:
        files["gaps.csv"] = csv_blocks(digest.gaps_by_round)
    files["summary.json"] = (json.dumps(estimate.summary(), indent=2) + "\n").encode()
    files |= _pictures(digest, settings or {}, command)

    write_together({out / name: content for name, content in files.items()})
    folders = folder_names(estimate.context.layout.names) if _wrote_own(estimate, out) else []
    remove_stale(out, [*files, *folders])


def write_own(estimate: Estimate, out: Path, overwrite: bool = False) -> None:
    """Write the tables of each of this rank's areas into `out/area-NAME`."""
    for outcome in estimate.gathered.outcomes:
        folder = area_folder(Path(out), outcome.part)
        spare_inputs(folder, {})
        if not overwrite:
            spare_history(folder)
        files = {file: _table_csv(t, getattr(outcome, t)()) for t, file in _FILES.items()}
        files[_FINDINGS] = csv_blocks(estimate.area_finding_table(outcome))
        write_together({folder / name: content for name, content in files.items()})
        remove_stale(folder, files)


def _pictures(digest: Digest, settings: Mapping[str, Any], command: str) -> dict[str, bytes]:
    """Imports matplotlib late, so that ranks which only write their own tables never do."""
    from gridest.report.drawing import Drawing
    from gridest.report.estimate_page import estimate_page
    from gridest.report.figures import encoded
    from gridest.report.plots import areas_beside_gaps

    drawing = Drawing(digest)
    files = {"report.html": estimate_page(digest, drawing, settings, command)}
    if digest.gaps_by_round:
        files["gaps.png"] = encoded(areas_beside_gaps(digest, drawing), "png")
    return files


def _wrote_own(estimate: Estimate, out: Path) -> bool:
    """Whether the area folders in `out` are this estimate's, judging by one of this rank's."""
    for outcome in estimate.gathered.outcomes:
        path = area_folder(out, outcome.part) / _FILES["bus"]
        return path.is_file() and path.read_bytes() == b"".join(_table_csv("bus", outcome.bus()))
    return False


def _table_csv(name: str, table: Table) -> Iterator[bytes]:
    columns = in_order(table)
    order = columns.pop("order")
    return csv_blocks({"meter": order, **columns} if name == "meters" else columns)
