"""Chart axes. Places are in percent, so that a chart fills any width while its text keeps its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MOST_TICKS = 6
_LOG_TICKS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, values: Iterable[float | None], margin: float = 0.08, least: float = 1.0) -> "Axis":
        """Linear, and spanning at least `least`."""
        known = [value for value in values if value is not None] or [0.0]
        span = max(known) - min(known)
        room = margin * max(span, least) + max(0, least - span) / 2
        return cls(min(known) - room, max(known) + room)

    @classmethod
    def from_zero(cls, values: Iterable[float]) -> "Axis":
        return cls(0, 1.12 * max(values) or 1)

    def at(self, value: float) -> float:
        """From the low end, and never outside the axis."""
        scale = math.log if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return round(100 * min(max(share, 0), 1), 2)

    def down(self, value: float) -> float:
        """From the high end, as a vertical axis is drawn."""
        return round(100 - self.at(value), 2)

    @property
    def ticks(self) -> dict[str, float]:
        """Round values, by label."""
        values = self._log_ticks() if self.log and self.high > 3 * self.low else self._even_ticks()
        return {f"{round(value, 9) + 0.0:g}".replace("-", "−"): value for value in values}

    def _even_ticks(self) -> list[float]:
        rough = (self.high - self.low) / _MOST_TICKS
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def _log_ticks(self) -> list[float]:
        powers = [10.0**power for power in range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))]
        choices = [[p * f for p in powers for f in factors if self.low <= p * f <= self.high] for factors in _LOG_TICKS]
        return next((ticks for ticks in choices if len(ticks) <= _MOST_TICKS + 1), choices[-1])
