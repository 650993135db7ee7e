"""One case as separate operators would hold it: a file for each area."""

import os
from pathlib import Path
from typing import Any

from gridest.core.files import locked
from gridest.power.areas.study import divide, read_study
from gridest.power.inputs.formats.area_file import write_parts


def split(
    net: Any,
    out: str | os.PathLike[str],
    measurements: Any = None,
    *,
    areas: Any = None,
    links: Any = None,
    model: str = "ac",
    plan: str | None = None,
    noise: float | None = None,
    zero_injections: Any = "auxiliary",
    seed: int = 0,
    retain: Any = None,
) -> list[Path]:
    """Write one file for each area into the folder `out`. The options are `Estimator`'s."""
    study = read_study(
        net, measurements, model, seed, zero_injections, retain, plan=plan, noise=noise
    )
    parts = divide(study, areas, links, centralized=False)
    with locked(Path(out)):
        return write_parts(parts, study.truth is not None, Path(out))
