"""Logs and folders that stay under a size."""

import os
import shutil
from collections import deque
from pathlib import Path

from edgedet.core.errors import EdgedetError
from edgedet.core.files import PARTIAL

STANDARD_OUTPUT = Path("-")
_STAMPED = "[0-9]" * 8 + "T" + "[0-9]" * 6 + ".*Z-*"
_LONGEST_LINE = 1 << 22


def is_stream(path: Path) -> bool:
    return path in (STANDARD_OUTPUT, Path("/dev/stdout")) or path.is_fifo() or path.is_char_device()


def clear_partial(folder: Path) -> None:
    """Make a folder, and remove what a killed write left in it."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(PARTIAL):
        shutil.rmtree(leftover, ignore_errors=True)


class CappedFolder:
    """Deletes its oldest files to make room. Only those with edgedet's time-stamped names count, or are deleted."""

    def __init__(self, path: Path, cap: float) -> None:
        clear_partial(path)
        self.path, self._cap = path, cap
        self._files = deque((file.name, file.stat().st_size) for file in sorted(path.glob(_STAMPED)))
        self._size = sum(size for _, size in self._files)

    def make_room(self, size: int) -> bool:
        """Whether `size` more bytes fit now."""
        while self._files and self._size + size > self._cap >= size:
            name, freed = self._files.popleft()
            self._size -= freed
            (self.path / name).unlink(missing_ok=True)
        return size <= self._cap

    def add(self, name: str, size: int) -> None:
        self._files.append((name, size))
        self._size += size


class LineLog:
    """Appends whole lines. At half of `cap` bytes, the file becomes NAME.1 and a new one starts.

    `opening` starts each line, and tells an earlier log from a file that must not be touched.
    """

    def __init__(self, path: Path, cap: float, opening: str, replace: bool = False) -> None:
        self._path, self._cap = path, cap
        self._descriptor: int | None = None
        self._is_file = not is_stream(path)
        if not self._is_file:
            return  # a pipe may not open until it has a reader
        self._path = path = path.resolve()
        self._older = path.with_name(path.name + ".1")
        for file in (path, self._older):
            if file.exists() and not _starts_with(file, opening):
                raise EdgedetError(f"{file} exists and is not an output of this command: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        if replace:
            self._older.unlink(missing_ok=True)
        with path.open("w+b" if replace else "a+b") as log:  # a power cut may have left half a line
            start = log.seek(max(0, log.seek(0, os.SEEK_END) - _LONGEST_LINE))
            log.truncate(start + log.read().rfind(b"\n") + 1)

    def write(self, line: str) -> None:
        data = line.encode() + b"\n"
        state = os.fstat(self._open())
        if self._is_file and (not state.st_nlink or 0 < state.st_size > self._cap / 2 - len(data)):
            self.close()
            if state.st_nlink and self._path.exists():
                self._path.replace(self._older)
            state = os.fstat(self._open())
        try:
            while data:
                data = data[os.write(self._open(), data) :]
        except OSError:
            if self._is_file:  # a full disk must not leave half a line either
                os.ftruncate(self._open(), state.st_size)
            raise

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    def _open(self) -> int:
        if self._descriptor is None:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
            self._descriptor = os.dup(1) if self._path == STANDARD_OUTPUT else os.open(self._path, flags, 0o666)
        return self._descriptor


def _starts_with(path: Path, opening: str) -> bool:
    with path.open("rb") as file:
        return opening.encode().startswith(file.read(len(opening)))
