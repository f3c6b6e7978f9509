"""Shows the library's log and its progress bars on standard error, so that standard output holds only results.

Modules speak through `logging.getLogger(__name__)`. A program that configures nothing gets Python's default: warnings
on standard error, and no bars. The command line runs inside `log_to_stderr`, which shows everything.
"""

import logging
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import length_hint
from typing import TYPE_CHECKING, TypeVar

from edgedet.core.redaction import redact

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_library_logger = logging.getLogger("edgedet")
_SECONDS_BETWEEN_LINES = 30


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, because a progress bar swaps it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(redact(self.format(record)) + "\n")
            sys.stderr.flush()
        except OSError:  # a closed terminal must not stop the work
            self.handleError(record)


def is_first_process() -> bool:
    """Under torchrun, only the first process speaks."""
    return os.environ.get("RANK", "0") == "0"


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print every message of level INFO or above, and draw progress bars on a terminal."""
    handler = _StderrHandler() if is_first_process() else logging.NullHandler()
    earlier_level = _library_logger.level
    _library_logger.addHandler(handler)
    _library_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        _library_logger.removeHandler(handler)
        _library_logger.setLevel(earlier_level)


def _bars_are_shown() -> bool:
    return any(isinstance(handler, _StderrHandler) for handler in _library_logger.handlers) and sys.stderr.isatty()


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """A bar with time left, drawn only on a terminal and inside `log_to_stderr`."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not _bars_are_shown(),
    ) as bar:
        yield bar


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """The items, with a progress bar where bars are shown. Elsewhere, a long step logs how far it is."""
    if _bars_are_shown():
        with progress_bar() as bar:
            yield from bar.track(items, total=total, description=description)
    else:
        yield from _with_progress_lines(items, description, total or length_hint(items))


def _with_progress_lines(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """`total` is zero if it is not known."""
    of_total = f" of {total}" if total else ""
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            _library_logger.info(f"{description}: {done}{of_total}")
            last_line = time.monotonic()
