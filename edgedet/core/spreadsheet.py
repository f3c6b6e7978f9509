"""CSV files that open rightly in a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgedet.core.files import from_system

_FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def csv_rows(path: Path, headings: Sequence[str]) -> Iterator[Callable[[Iterable[object]], object]]:
    """Yield the function that writes a row. Without the byte-order mark, Excel would garble non-Latin text."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(headings)
        yield lambda row: writer.writerow(inert(from_system(c) if isinstance(c, str) else c) for c in row)


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
