"""How figures are written, in tables and in sentences."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    """A formatted figure. Tables align it as a number, and take plain strings for text."""

    text: str

    def __str__(self) -> str:
        return self.text


def number(value: float | None, digits: int = 1) -> Number:
    """A missing value is a dash, and one that rounds to zero has no sign."""
    if value is None:
        return Number("–")
    rounded = round(value, digits) + 0.0  # adding zero takes the sign from −0
    return Number(f"{rounded:.{digits}f}".replace("-", "−"))


def signed(value: float | None, digits: int = 2) -> Number:
    """A change, which shows its sign when it is a gain too."""
    is_gain = value is not None and round(value, digits) > 0
    return Number(f"{'+' if is_gain else ''}{number(value, digits)}")


def signed_range(low: float | None, high: float | None, digits: int = 2) -> Number:
    """The interval of a change."""
    if low is None:
        return number(None)
    return Number(f"{signed(low, digits)} to {signed(high, digits)}")
