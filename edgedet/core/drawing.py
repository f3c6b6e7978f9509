"""Draws detections on images."""

import colorsys
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from edgedet.core.detections import Detections

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_ZONE_COLOUR = (0, 215, 255)
_MOST_CAPTIONS = 40  # past this, captions hide the objects


def annotate(
    image: np.ndarray, found: Detections, class_names: Sequence[str], tracks: Sequence[int | None] | None = None
) -> np.ndarray:
    """A copy of a BGR image with boxes, and captions on the best few."""
    picture = image.copy()
    thickness = _thickness(image)
    font_scale = 0.35 * thickness
    for rank in reversed(range(len(found))):
        left, top, right, bottom = np.rint(found.xyxy[rank]).astype(int).tolist()
        colour = _class_colour(int(found.class_ids[rank]))
        cv2.rectangle(picture, (left, top), (right, bottom), colour, thickness)
        if rank < _MOST_CAPTIONS:
            caption = f"{class_names[found.class_ids[rank]]} {found.scores[rank]:.2f}"
            caption += f" #{tracks[rank]}" if tracks and tracks[rank] else ""
            (width, height), descent = cv2.getTextSize(caption, _FONT, font_scale, 1)
            left, top = max(0, min(left, image.shape[1] - width)), max(top, height + descent)
            cv2.rectangle(picture, (left, top - height - descent), (left + width, top), colour, cv2.FILLED)
            cv2.putText(picture, caption, (left, top - descent), _FONT, font_scale, (0, 0, 0), 1, cv2.LINE_AA)
    return picture


def outline_zones(picture: np.ndarray, zones: Mapping[str, Sequence[tuple[float, float]]]) -> None:
    """Draw named polygons, whose corners are fractions of the picture's width and height, in place."""
    thickness = _thickness(picture)
    for name, fractions in zones.items():
        corners = np.rint(np.array(fractions) * (picture.shape[1] - 1, picture.shape[0] - 1)).astype(np.int32)
        cv2.polylines(picture, [corners], True, _ZONE_COLOUR, thickness, cv2.LINE_AA)
        x, y = (min(corners.tolist(), key=sum) + np.array([4, 12]) * thickness).tolist()
        cv2.putText(picture, name, (x, y), _FONT, 0.35 * thickness, _ZONE_COLOUR, 1, cv2.LINE_AA)


def contact_sheet(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    """Pictures side by side, in rows."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 4 for axis in (0, 1))
    columns = min(columns, len(pictures))
    sheet = np.full((-(-len(pictures) // columns) * height, columns * width, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height + 2, index % columns * width + 2
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


def _thickness(image: np.ndarray) -> int:
    return max(1, round(max(image.shape) / 700))


def _class_colour(class_id: int) -> tuple[int, ...]:
    """Bright hues a golden angle apart, so that neighbouring classes differ most."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + class_id * 0.618) % 1, 0.55, 1))
