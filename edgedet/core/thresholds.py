"""The working thresholds, at which detections are reported and latency is measured."""

from edgedet.core.errors import EdgedetError

DEFAULT_SCORE = 0.25
DEFAULT_IOU = 0.45


def check_thresholds(score: float, iou: float) -> None:
    for name, value in (("score", score), ("iou", iou)):
        if not 0 <= value <= 1:
            raise EdgedetError(f"{name} is {value}: give a value from 0 to 1")
