"""Chooses a network's input size."""

import math
import re
from collections.abc import Sequence

from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.recipe import MAX_SIDE, SIZE_STEP
from edgedet.data.dataset import Sample


def fitted_size(long_side: int, samples: Sequence[Sample]) -> tuple[int, int]:
    """The smallest (height, width) in which no image is shrunk more than a square input would shrink it."""
    height = max((sample.height / max(sample.height, sample.width) for sample in samples), default=1)
    width = max((sample.width / max(sample.height, sample.width) for sample in samples), default=1)
    return _round_up(height * long_side), _round_up(width * long_side)


def input_size(requested: str | None, long_side: int, samples: Sequence[Sample]) -> tuple[int, int]:
    """The (height, width) for an `--imgsz` of `HxW`, of one long side, or of nothing."""
    if requested is None:
        return fitted_size(long_side, samples)
    sides = requested_sides(requested)
    return (sides[0], sides[1]) if len(sides) == 2 else fitted_size(sides[0], samples)


def requested_sides(requested: str) -> list[int]:
    """The height and width in an `--imgsz`, or its one long side. A size that no network takes is refused."""
    if not re.fullmatch(r"[0-9]+([x×X][0-9]+)?", requested):
        raise EdgedetError(f"{parameter('imgsz', requested)}: expected a long side such as 640, or HxW such as 384x640")
    sides = [int(side) for side in re.findall("[0-9]+", requested)]
    if any(side % SIZE_STEP or not 2 * SIZE_STEP <= side <= MAX_SIDE for side in sides):
        nearest = [str(min(_round_up(side), MAX_SIDE)) for side in sides]
        remedy = f"try {'x'.join(nearest)}"
        if sides[0] > sides[-1]:
            remedy += f" or, as the height comes first, {'x'.join(reversed(nearest))} for wide frames"
        allowed = f"multiples of {SIZE_STEP} from {2 * SIZE_STEP} to {MAX_SIDE}"
        raise EdgedetError(f"{parameter('imgsz', requested)}: sides must be {allowed}: {remedy}")
    return sides


def _round_up(side: float) -> int:
    return max(2, math.ceil(round(side) / SIZE_STEP)) * SIZE_STEP
