"""A table that reads the same in a page, in Markdown and on a terminal, and the wording of its figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from edgedet.core.figures import Number, number, signed, signed_range
from edgedet.metrics.bootstrap import Estimate

Row = list[str | Number]


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Row]
    changes: Sequence[Estimate] = ()  # one for each row, which a page draws
    minor: Sequence[str] = ()  # headings of the columns that a phone has no room for

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only figures."""
        return [all(isinstance(cell, Number) for cell in column) for column in zip(*self.rows, strict=True)]


def rate(per_second: float | None) -> Number:
    return number(per_second, digits=0 if (per_second or 0) >= 100 else 1)


def interval(estimate: Estimate, change: bool = True, digits: int = 2) -> Number:
    if estimate.low is None:
        return number(None)
    if change:
        return signed_range(estimate.low, estimate.high, digits)
    return Number(f"{number(estimate.low, digits)} to {number(estimate.high, digits)}")


def change_cells(change: Estimate) -> list[Number]:
    """For the columns of `CHANGE_HEADINGS`."""
    return [signed(change.value), interval(change)]


CHANGE_HEADINGS = ("Change", "95% interval")
