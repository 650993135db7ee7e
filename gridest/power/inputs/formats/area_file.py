"""Area files: one NumPy `.npz` of plain arrays for each area, with a JSON header.

This module handles the files and their checksums. `area_format` declares what is in them.
"""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridest.core.errors import InputError
from gridest.core.files import replacing
from gridest.power.inputs.formats import area_version_1
from gridest.power.inputs.formats.area_format import VERSION, Content, to_content, to_part
from gridest.power.model.boundary import BoundaryPoint, SlackRank
from gridest.power.model.checks import check_part
from gridest.power.model.parts import Part

FORMAT = "gridest area"
MIGRATIONS = {1: area_version_1.migrate}  # from each earlier version to the next
LARGEST_UNPACKED = 4 << 30  # bytes; an area of 70,000 buses takes under 0.3 GiB
SPLIT_NAME = re.compile(r"area-(\d+)-of-(\d+)\.npz")


class Stored(NamedTuple):
    part: Part
    split: str  # the same in all files of one split, and empty in a prepared one
    simulated: bool
    path: Path
    boundary: list[BoundaryPoint]  # of a prepared area; a split's ties are in its part
    slack_ranks: Mapping[int, SlackRank]  # by node


def area_path(folder: Path, area: int, count: int) -> Path:
    return folder / f"area-{area + 1}-of-{count}.npz"


def write_parts(parts: list[Part], simulated: bool, folder: Path) -> list[Path]:
    """Write every area's file. None replaces an old one until all are written."""
    contents = [to_content(part) for part in parts]
    split = hashlib.sha256("".join(map(_digest, contents)).encode()).hexdigest()[:16]
    paths = [area_path(folder, part.area, len(parts)) for part in parts]
    for other in sorted(folder.glob("area-*-of-*.npz")):
        if other not in paths:
            raise InputError(f"{other} is from another split: remove it, or choose another folder")
    with ExitStack() as stack:
        for path, content in zip(paths, contents, strict=True):
            _write(content, split, simulated, stack.enter_context(replacing(path)))
    return paths


def write_prepared(
    part: Part,
    boundary: list[BoundaryPoint],
    slack_ranks: Mapping[int, SlackRank],
    simulated: bool,
    path: Path,
) -> None:
    """Write the file of an area that knows no other."""
    content = to_content(part)
    content.values["boundary"] = [point._asdict() for point in boundary]
    content.values["slack_ranks"] = [[node, *rank] for node, rank in slack_ranks.items()]
    with replacing(path) as scratch:
        _write(content, "", simulated, scratch)


def _write(content: Content, split: str, simulated: bool, path: Path) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "split": split,
        "simulated": simulated,
        "sha256": _digest(content),
        "fields": content.values,
    }
    # As `np.savez_compressed` writes, whose level of compression takes three times as long.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in {"header": np.array(json.dumps(header)), **content.arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read_part(folder: Path, area: int, count: int) -> Stored:
    """Open the file that stands for one area of a split, and no other."""
    path = area_path(folder, area, count)
    stored = read_area(path)
    if stored.split and stored.part.area != area:
        raise InputError(f"{path} holds area {stored.part.name}: it was renamed")
    if stored.split and len(stored.part.layout.names) != count:
        raise InputError(f"{path} is one of {len(stored.part.layout.names)} areas: it was renamed")
    return stored


def read_area(path: Path) -> Stored:
    """Open an area file of any name."""
    try:
        return _read(path)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except PermissionError:
        raise InputError(f"{path} cannot be read: permission denied") from None
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is damaged, or is not an area file") from None


def _read(path: Path) -> Stored:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED:
            raise InputError(f"{path} unpacks to more than the limit of 4 GiB")
    with np.load(path, allow_pickle=False) as file:
        # `asarray`, since NumPy returns the bare bytes of a member that is no array.
        header = json.loads(np.asarray(file["header"]).item())
        if header["format"] != FORMAT or header["version"] < 1:
            raise ValueError("not an area file")
        if header["version"] > VERSION:
            raise InputError(
                f"{path} has format version {header['version']}, and this gridest reads "
                f"versions up to {VERSION}: upgrade gridest"
            )
        arrays = {name: np.asarray(file[name]) for name in file.files if name != "header"}
    content = Content(header["fields"], arrays)
    if _digest(content) != header["sha256"]:
        raise ValueError("the checksum differs")
    for version in range(header["version"], VERSION):
        content = MIGRATIONS[version](content)
    part = to_part(content)
    boundary = [BoundaryPoint(**point) for point in content.values.get("boundary", [])]
    ranked = content.values.get("slack_ranks", [])
    slack_ranks = {int(node): SlackRank(*map(float, rank)) for node, *rank in ranked}
    # Anyone can compute a checksum, and the compiled kernels trust the part's indices.
    try:
        check_part(part)
        _check_boundary(boundary, part)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if not isinstance(header["split"], str) or not isinstance(header["simulated"], bool):
        raise ValueError("the header is malformed")
    return Stored(part, header["split"], header["simulated"], path, boundary, slack_ranks)


def _check_boundary(boundary: list[BoundaryPoint], part: Part) -> None:
    nodes = part.grid.branches.node
    for key, branch, outer_end, is_half in boundary:
        is_typed = list(map(type, (key, branch, outer_end, is_half))) == [str, int, int, bool]
        is_at_end = is_typed and 0 <= branch < len(nodes) and outer_end in (0, 1)
        if not is_at_end or nodes[branch, 0] < 0:
            raise ValueError("a boundary point is on no branch")


def _digest(content: Content) -> str:
    """The checksum, which is the same in every version."""
    entries = content.values | content.arrays
    digest = hashlib.sha256()
    for key, value in sorted(entries.items()):
        is_array = isinstance(value, np.ndarray)
        digest.update(json.dumps([key, value.shape if is_array else value]).encode())
        if is_array:
            digest.update(value.tobytes())
    return digest.hexdigest()
