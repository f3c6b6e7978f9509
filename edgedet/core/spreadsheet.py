"""CSV files that open rightly in a spreadsheet."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def csv_rows(path: Path, headings: Sequence[str]) -> Iterator[Callable[[Iterable[object]], object]]:
    """Yield the function that writes a row. Without the byte-order mark, Excel would garble non-Latin text."""
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(headings)
        yield lambda row: writer.writerow(map(_inert, row))


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
