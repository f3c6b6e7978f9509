"""Reading and writing files so that nothing is lost or left half written."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgedet.core.errors import EdgedetError

WRITTEN = ".edgedet-files"  # the record of what a command wrote in an output folder
MIB = 1 << 20
_LARGEST_TEXT = 256 * MIB
_TEMPORARY_PREFIX = "edgedet-temporary-"


class LineError(EdgedetError):
    """A fault at a known line of a file."""

    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(path, line, problem)
        self.path, self.line, self.problem = path, line, problem

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.problem}"


def exists(path: Path) -> bool:
    """For a path that a user gave. It raises where the system refuses to look, as behind a folder with no permission.

    From Python 3.14 on, `Path.exists` and `Path.is_file` answer False there, and an error would name the wrong cause.
    """
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return True


def is_file(path: Path) -> bool:
    """It raises where `exists` does."""
    return exists(path) and path.is_file()


def from_system(name: str) -> str:
    """A file name or argument as text. An ASCII locale leaves its other letters as undecoded bytes."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def valid_text(text: str) -> str:
    """Text that can be saved as UTF-8. Bytes of a file's name that are in another encoding become question marks."""
    return from_system(text).encode(errors="replace").decode()


def to_system(name: str) -> str:
    """A path that was read from a file, in a form that opens in any locale."""
    return os.fsdecode(name.encode("utf-8", "surrogateescape"))


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content, unless it is larger than `limit` bytes."""
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise EdgedetError(
                f"{path} is {size / MIB:.0f} MiB, past the limit of {limit // MIB} MiB for such a file: "
                "check that it is the right one, or split it"
            )
        return file.read()


def read_text(path: Path, limit: int = _LARGEST_TEXT) -> str:
    """A UTF-8 file's text, with or without a byte-order mark."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise EdgedetError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_json(
    path: Path,
    limit: int = _LARGEST_TEXT,
    object_hook: Callable[[dict], Any] | None = None,
    remedy: str = "restore the file or write it again",
) -> Any:
    try:
        return json.loads(read_text(path, limit), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise LineError(path, error.lineno, f"not valid JSON ({error.msg}): {remedy}") from None
    except (RecursionError, ValueError):
        raise EdgedetError(f"{path} nests too deeply, or holds a number with thousands of digits: {remedy}") from None


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def fingerprint(*inputs: Any) -> str:
    """A hash of JSON-like values, for telling whether a stage's inputs changed."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def cache_folder(name: str) -> Path:
    """Where rebuildable files go: under `EDGEDET_CACHE`, or else the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("EDGEDET_CACHE") or user_cache_path("edgedet")) / name


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield an empty folder in the system's temporary one, and delete it afterwards. Those of killed runs go first.

    Each lies beside a lock, which the system frees when its process dies.
    """
    from filelock import FileLock

    with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, ignore_cleanup_errors=True) as name:
        home = Path(name)
        with FileLock(home / "lock"):
            _remove_abandoned(beside=home)
            (home / "files").mkdir()
            try:
                yield home / "files"
            finally:
                shutil.rmtree(home / "files", ignore_errors=True)


def _remove_abandoned(beside: Path) -> None:
    from filelock import FileLock

    user = beside.stat().st_uid
    for home in beside.parent.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # as when the lock is held, or another process is removing the folder
            was_locked = (home / "files").is_dir()  # or else its process may be just about to lock it
            if was_locked and home.lstat().st_uid == user:
                with FileLock(home / "lock", timeout=0):
                    shutil.rmtree(home)


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, and rename it to `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        new = scratch / path.name
        yield new
        if path.is_dir() and new.is_dir():
            path.rename(scratch / f"{path.name}.replaced")
        new.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(valid_text(text), encoding="utf-8")
