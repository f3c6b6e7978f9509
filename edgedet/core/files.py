"""Reading and writing files so that nothing is lost or left half written."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from edgedet.core.errors import EdgedetError

PARTIAL = ".*.partial"  # the temporary names of writes
WRITTEN = ".edgedet-files"  # lists what an output folder held when it was made
MIB = 1 << 20
_LARGEST_TEXT = 256 * MIB


class LineError(EdgedetError):
    """A fault at a known line of a file."""

    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(path, line, problem)
        self.path, self.line, self.problem = path, line, problem

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.problem}"


def from_system(name: str) -> str:
    """A file name or argument as text. An ASCII locale leaves its other letters as undecoded bytes."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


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


def read_json(path: Path, limit: int = _LARGEST_TEXT, object_hook: Callable[[dict], Any] | None = None) -> Any:
    remedy = "restore the file or write it again"
    try:
        return json.loads(read_text(path, limit), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise LineError(path, error.lineno, f"not valid JSON ({error.msg}): {remedy}") from None
    except (RecursionError, ValueError):
        raise EdgedetError(f"{path} nests too deeply, or holds an endless number: {remedy}") from None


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


def new_run_folder(name: str) -> Path:
    """The first of `runs/NAME-1`, `runs/NAME-2` and so on that is not taken."""
    return next(path for number in count(1) if not (path := Path("runs", f"{name}-{number}")).exists())


def check_output(path: Path, overwrite: bool, marker: str) -> None:
    """Refuse an output folder that holds anything, unless asked to replace what the same command wrote.

    `marker` is a file that the command always writes. `--overwrite` never deletes a file of the user's own.
    """
    if is_vacant(path):
        return
    if not ((path / marker).is_file() and (path / WRITTEN).is_file()):
        raise not_our_output(path)
    if not overwrite:
        raise _already_exists(path)
    if added := set(_contents(path)) - set(read_json(path / WRITTEN)):
        raise EdgedetError(
            f"{path} also holds {min(added)}, which edgedet did not write: move it, or choose another --out"
        )


def not_our_output(path: Path) -> EdgedetError:
    return EdgedetError(f"{path} exists and is not an output of this command: choose another --out")


def _already_exists(path: Path) -> EdgedetError:
    return EdgedetError(f"{path} already exists: choose another --out, or pass --overwrite")


def is_vacant(path: Path) -> bool:
    """Whether there is nothing at `path` but a folder that is empty, apart from what a killed write left."""
    return not path.exists() or (path.is_dir() and all(child.match(PARTIAL) for child in path.iterdir()))


def _contents(folder: Path) -> list[str]:
    names = (path.relative_to(folder) for path in folder.rglob("*") if not path.is_dir())
    return sorted(name.as_posix() for name in names if not name.name.startswith("."))


def check_output_file(path: Path, overwrite: bool, signature: str) -> None:
    """`signature` is text that the command always writes, so that `--overwrite` replaces no other file."""
    if path.is_dir():
        raise EdgedetError(f"{path} is a folder: give a file name as --out")
    if path.exists() and signature.encode() not in path.read_bytes():
        raise not_our_output(path)
    if path.exists() and not overwrite:
        raise _already_exists(path)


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


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder whose content becomes `path` if the block succeeds."""
    # An existing empty folder may be a mount point or the working folder, which must not be renamed.
    in_place = path.is_dir() and is_vacant(path)
    target = path / ".content" if in_place else path
    with staged(target) as folder:
        folder.mkdir()
        yield folder
        (folder / WRITTEN).write_text(json.dumps(_contents(folder)))
    if in_place:
        for child in target.iterdir():
            child.rename(path / child.name)
        target.rmdir()


def write_text(path: Path, text: str) -> None:
    with staged(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
