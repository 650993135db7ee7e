"""The files that a stream adds to: one whole line for each scan, in order."""

import csv
import io
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gridest.core.errors import InputError


class HistoryFile:
    """One file, which another rank may have added to while it was leading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0  # in bytes, when last seen
        self._lines = 0  # in those bytes, with the header

    def scans(self) -> int:
        """How many scans the file holds now."""
        try:
            size = self.path.stat().st_size
        except FileNotFoundError:
            size = 0
        if size < self.size:  # the user has moved it away
            self.size = self._lines = 0
        if size > self.size:
            with self.path.open("rb") as file:
                file.seek(self.size)
                added = io.TextIOWrapper(file, "utf-8", "replace", newline="")
                self._lines += sum(1 for _ in csv.reader(added))
            self.size = size
        return max(self._lines - 1, 0)

    def append(self, lines: list[str]) -> None:
        """Add the lines in a single write, so that a kill leaves them whole."""
        content = "".join(f"{line}\n" for line in lines).encode("utf-8", "backslashreplace")
        if self.size == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab", buffering=0) as file:
            written = 0
            while written < len(content):  # a disk that fills takes a part, and fails only next
                written += file.write(content[written:])
        self.size += len(content)
        self._lines += len(lines)


def append_together(lines: Mapping[HistoryFile, list[str]]) -> None:
    """Add to all the files, or leave all as they were."""
    sizes = {}
    for file, own in lines.items():
        sizes[file.path] = file.size
        try:
            file.append(own)
        except OSError as error:
            for path, size in sizes.items():
                with suppress(OSError):
                    os.truncate(path, size)
            raise InputError(f"cannot write {file.path}: {error.strerror}") from error
