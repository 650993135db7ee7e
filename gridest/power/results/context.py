"""What an estimate knows of the estimator that made it."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gridest.power.model.parts import Layout
from gridest.power.results.gathered import TABLES
from gridest.power.settings import Settings

if TYPE_CHECKING:
    from gridest.power.areas.study import Study


@dataclass(frozen=True)
class Context:
    """What all scans of one estimator have in common."""

    case: str
    settings: Settings
    layout: Layout
    ranks: int
    simulated: bool
    notes: tuple[str, ...]
    study: "Study | None"  # None for a split case, and on ranks that did not read the case
    simulates_scans: bool = False
    is_split: bool = False
    input_files: tuple[Path, ...] = ()  # which no export may replace
    collected: Collection[str] = TABLES  # what travels between ranks
