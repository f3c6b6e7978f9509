"""What an evaluation gives. Every figure is in points, from 0 to 100, or None where there are no objects."""

from typing import Literal

from edgedet.core.schema import Schema

Protocol = Literal["coco", "visdrone"]

EVALUATION_SCORE = 0.001
WORKING_MAP50 = 20.0  # below this a model is too weak for parity to mean anything
MOST_DETECTIONS = 500  # kept per image, best first


class ClassAccuracy(Schema):
    objects: int
    map: float | None
    map50: float | None


class Accuracy(Schema):
    protocol: Protocol
    detection_cap: str
    images: int
    objects: int
    map: float | None
    map50: float | None
    map75: float | None
    map_small: float | None = None
    map_medium: float | None = None
    map_large: float | None = None
    ar: float | None
    ar_small: float | None = None
    ar_medium: float | None = None
    ar_large: float | None = None
    ar_by_cap: dict[int, float | None]
    classes: dict[str, ClassAccuracy]

    def drop_to(self, other: "Accuracy") -> float:
        """The points of mAP that `other` loses against this."""
        return (self.map or 0) - (other.map or 0)
