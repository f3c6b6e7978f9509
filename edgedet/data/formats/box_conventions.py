"""Recognises labels whose four numbers follow another convention than their format's.

Such labels parse without an error, and a model would be trained or scored on boxes that miss their objects. What gives
them away is that many boxes reach outside their image, while under the other convention not one does.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgedet.core import boxes
from edgedet.data.dataset import Sample, has_area, overhangs

# Rightly written boxes overhang too, where objects were labelled whole at the image's edge. So few prove nothing.
_LEAST_OUTSIDE, _LEAST_SHARE_OUTSIDE = 10, 0.15


class _Convention(NamedTuple):
    words: str
    to_xyxy: Callable[[np.ndarray], np.ndarray]


_CENTRE = _Convention("centre x, centre y, width, height", boxes.cxcywh_to_xyxy)
_TOP_LEFT = _Convention("left, top, width, height", boxes.xywh_to_xyxy)
_CORNERS = _Convention("left, top, right, bottom", np.asarray)

# By format: its convention, and the way from a box back to the numbers in its file. Pascal VOC names each number.
_OWN_CONVENTIONS = {"yolo": (_CENTRE, boxes.xyxy_to_cxcywh), "coco": (_TOP_LEFT, boxes.xyxy_to_xywh)}


def wrong_convention(name: str, samples: Sequence[Sample], format_name: str) -> str | None:
    """The fault in words, if the boxes show one. `name` is what to call them, such as "val boxes"."""
    outside = sum(sample.clipped + sample.dropped for sample in samples)
    total = sum(len(sample.xyxy) + sample.dropped for sample in samples)
    if format_name not in _OWN_CONVENTIONS or outside < max(_LEAST_OUTSIDE, _LEAST_SHARE_OUTSIDE * total):
        return None
    own, numbers_of = _OWN_CONVENTIONS[format_name]
    written = [numbers_of(sample.xyxy if sample.as_read is None else sample.as_read) for sample in samples]
    for other in (_CORNERS, _TOP_LEFT, _CENTRE):
        if all(_fit(other.to_xyxy(numbers), sample) for numbers, sample in zip(written, samples, strict=True)):
            return (
                f'{outside} of {total} {name} reach outside their image, and none would if its numbers were "'
                f'{other.words}": {format_name.upper()} labels are "{own.words}", so convert them or, if they are '
                "right, clip them to the image"
            )
    return None


def _fit(xyxy: np.ndarray, sample: Sample) -> bool:
    inside = boxes.clip(xyxy, sample.width, sample.height)
    return bool(has_area(xyxy).all() and not overhangs(xyxy, inside).any())
