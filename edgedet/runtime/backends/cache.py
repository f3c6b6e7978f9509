"""The one cache of whatever can be made again: engines, compiled models, calibrations and measured choices.

An entry is a plain file, `KIND/edgedet-CHECKSUM-KEY`. With the checksum in its name, one rename publishes both, and
other tools can open the file as it is. A cache that is damaged, full or read-only costs time and nothing else.
"""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgedet.core.files import MIB, cache_folder, temporary_folder

logger = logging.getLogger(__name__)

LIMIT_BYTES = 2048 * MIB
_CHECKSUM_DIGITS = 32
# `EDGEDET_CACHE` may name a folder that holds other things, so only files with such names are ever deleted.
_ENTRY = re.compile(rf"edgedet-(?P<checksum>[0-9a-f]{{{_CHECKSUM_DIGITS}}})-(?P<key>.+)")
_UNFINISHED = re.compile(r"\.edgedet-[0-9a-f]{16}\.partial")
_ABANDONED_SECONDS = 3600  # no write takes this long, so its process was killed
_SCRATCH = "EDGEDET_SCRATCH_CACHE"  # in the environment, so that it also holds for the processes that do timing


def get(kind: str, key: str) -> bytes | None:
    """An entry's content, or None if it is missing or damaged. `kind` and `key` must be fit for file names."""
    for path, checksum in _files_of(kind, key):
        with suppress(OSError):
            content = path.read_bytes()
            if _checksum(content) == checksum:
                _mark_used(path)
                return content
    return None


def put(kind: str, key: str, content: bytes) -> None:
    """Store an entry, if the disk allows, in place of any with that key."""
    folder = root() / kind
    path = folder / f"edgedet-{_checksum(content)}-{key}"
    unfinished = folder / f".edgedet-{os.urandom(8).hex()}.partial"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        unfinished.write_bytes(content)
        unfinished.replace(path)
    except OSError:
        _delete(unfinished)
        return
    _mark_used(path)
    for other, _ in _files_of(kind, key):
        if other != path:
            _delete(other)
    _trim(keep=path)


def get_or_build(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """An entry's content, built and stored first if need be. Of several processes that miss it, one builds."""
    content = get(kind, key)
    if content is not None:
        return content
    with build_lock(kind):
        content = get(kind, key)
        if content is None:
            content = build()
            put(kind, key, content)
    return content


def remove(kind: str, key: str) -> None:
    for path, _ in _files_of(kind, key):
        _delete(path)


def file(kind: str, key: str) -> Path | None:
    """Where an entry lies, for handing to another tool. None if there is none."""
    return next((path for path, _ in _files_of(kind, key)), None)


@contextmanager
def build_lock(kind: str) -> Iterator[None]:
    """Let one thread or process at a time build entries of a kind. A read-only cache has no lock, and needs none."""
    from filelock import FileLock, Timeout  # here, as it is slow to import and a warm start never needs it

    folder = root() / kind
    lock = FileLock(folder / "build.lock")
    with ExitStack() as held:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(lock.acquire(timeout=5))
            except Timeout:
                logger.warning(f"Waiting for another {kind} build to finish")
                held.enter_context(lock.acquire())
        yield


@contextmanager
def scratch() -> Iterator[None]:
    """Use an empty cache that is deleted afterwards, for models that are timed once and thrown away."""
    if is_scratch():
        yield
        return
    with temporary_folder() as folder:
        os.environ[_SCRATCH] = str(folder)
        try:
            yield
        finally:
            del os.environ[_SCRATCH]


def is_scratch() -> bool:
    return _SCRATCH in os.environ


def root() -> Path:
    return Path(os.environ.get(_SCRATCH) or cache_folder("")).absolute()


def is_writable() -> bool:
    folder = root()
    # `Path.exists` raises where a parent may not be read.
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_CHECKSUM_DIGITS]


def _files_of(kind: str, key: str) -> list[tuple[Path, str]]:
    """The files stored under a key, with the checksums that they should have. There is one, or none, but for races."""
    entries = ((path, _ENTRY.fullmatch(path.name)) for path in _children(root() / kind))
    return [(path, entry["checksum"]) for path, entry in entries if entry and entry["key"] == key]


def _trim(keep: Path) -> None:
    """Delete what killed writes left, and then the least recently used entries until the rest are within the limit."""
    entries: list[tuple[int, int, Path]] = []
    for folder in _children(root()):
        for path in _children(folder):
            with suppress(OSError):  # another process may be trimming too
                if _ENTRY.fullmatch(path.name):
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif _UNFINISHED.fullmatch(path.name) and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    _delete(path)
    total_bytes = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total_bytes > LIMIT_BYTES and path != keep:
            _delete(path)
            total_bytes -= size


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _mark_used(path: Path) -> None:
    """The modification time stands for the last use, as many disks are mounted without access times."""
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
