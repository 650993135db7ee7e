"""The result folder: a run's files arrive together, and an earlier run's leave."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from gridest.core.errors import InputError
from gridest.core.files import replacing
from gridest.power.model.parts import Part

Content = bytes | Iterator[bytes]  # of a file, whole or in pieces

# How each result file begins. A user's own file of the same name does not, and is never removed.
_OPENINGS = {
    "buses.csv": rb"bus,name,area,vm_pu,va_degree,p_mw,q_mvar,vm_std_pu,",
    "branches.csv": rb"element_type,element,name,from_bus,p_from_mw,",
    "elements.csv": rb"element_type,element,name,bus,area,p_mw,q_mvar,p_basis,",
    "flows.csv": rb"time,element_type,element,name,from_bus,p_from_mw,",
    "meters.csv": rb"meter,name,measurement_type,.*,status,reason,estimate,",
    "findings.csv": rb"(time,)?kind,element_type,element,given,estimated,std_dev,certain,",
    "meter_health.csv": rb"meter,name,measurement_type,.*,bias,bias_std_error,",
    "gaps.csv": rb"round,.*max_angle_gap_rad,",
    "gaps.png": rb"(?s)\x89PNG.*Software\x00gridest",
    "scans.csv": rb"time,trusted,converged,",
    "vm_pu.csv": rb"time(,-?\d+)+",
    "va_degree.csv": rb"time(,-?\d+)+",
}
_HISTORY = ("scans.csv", "vm_pu.csv", "va_degree.csv", "flows.csv")


def area_folder(out: Path, part: Part) -> Path:
    """Where one area writes its own results."""
    return out / folder_names(part.layout.names)[part.area]


def folder_names(areas: list[str]) -> list[str]:
    """`area-NAME`. One that had to be changed, or differs only in case, ends in its number."""
    folded = [name.casefold() for name in areas]
    names = []
    for place, name in enumerate(areas):
        safe = re.sub(r"[^\w-]", "_", name)[:48]
        is_distinct = safe == name and folded.count(folded[place]) == 1
        names.append(f"area-{safe}" if is_distinct else f"area-{safe}.{place + 1}")
    return names


def write_together(files: Mapping[Path, Content]) -> None:
    """No file takes its place until all are written."""
    for path in files:
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
    with ExitStack() as stack:
        for path, content in files.items():
            with stack.enter_context(replacing(path)).open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)


def remove_stale(out: Path, current: Collection[str]) -> None:
    """Remove an earlier run's results, except for the files and area folders in `current`."""
    try:
        for name, opening in _OPENINGS.items():
            if name not in current and re.match(opening, _start(out / name)):
                (out / name).unlink()
        for folder in out.glob("area-*"):
            if folder.name not in current and folder.is_dir() and not folder.is_symlink():
                remove_stale(folder, ())
                with suppress(OSError):  # the user has put something else there
                    folder.rmdir()
    except OSError as error:
        raise InputError(f"cannot remove {error.filename}: {error.strerror}") from error


def spare_inputs(out: Path, settings: Mapping[str, object]) -> None:
    """Refuse a folder in which a result would replace an input, or any measurement table."""
    start = _start(out / "meters.csv")
    if b"std_dev" in start.lower() and not re.match(_OPENINGS["meters.csv"], start):
        raise InputError(f"{out / 'meters.csv'} is a measurement table: choose another --out")
    for option in ("measurements", "areas", "links", "scans", "internal"):
        source = settings.get(option)
        if isinstance(source, str | Path) and os.path.exists(source):
            for target in (out / name for name in _OPENINGS):
                if target.exists() and target.samefile(source):
                    raise InputError(f"{target} is the input for --{option}: choose another --out")


def spare_history(out: Path) -> None:
    """Refuse a folder that holds a stream's scans, which no later run can bring back."""
    if found := _history(out):
        raise InputError(
            f"{found[0]} is the history of a stream: choose another --out, or replace it with "
            "--overwrite"
        )


def remove_history(out: Path) -> None:
    """Remove a stream's scans, and with them all else that it left."""
    if _history(out):
        remove_stale(out, ())


def _history(out: Path) -> list[Path]:
    paths = [folder / name for folder in (out, *sorted(out.glob("area-*"))) for name in _HISTORY]
    return [path for path in paths if re.match(_OPENINGS[path.name], _start(path))]


def _start(path: Path) -> bytes:
    """A file's first bytes, or none if it is absent or cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1024)
    return b""
