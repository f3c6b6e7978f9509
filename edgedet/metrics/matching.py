"""Pairs one image's detections with its labels."""

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections
from edgedet.data.dataset import Sample

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
HIT, MISS, EXCUSED = 1, 0, -1


def match(truth: Sample, found: Detections) -> np.ndarray:
    """Each detection's outcome at each IoU threshold, matching greedily from the best score down."""
    outcome = np.full((len(found), len(IOU_THRESHOLDS)), MISS, np.int8)
    same_class = found.class_ids[:, None] == truth.class_ids
    inside = boxes.intersections(found.xyxy, truth.xyxy) / np.maximum(boxes.areas(found.xyxy), 1e-9)[:, None]
    outcome[(inside * (same_class & truth.crowd)).max(axis=1, initial=0)[:, None] >= IOU_THRESHOLDS] = EXCUSED
    overlaps = boxes.iou(found.xyxy, truth.xyxy) * (same_class & ~truth.crowd)
    free = np.ones((len(IOU_THRESHOLDS), len(truth.xyxy)), bool)
    for row in np.flatnonzero(overlaps.max(axis=1, initial=0) >= IOU_THRESHOLDS[0]):
        available = overlaps[row] * free
        matched = available.max(axis=1) >= IOU_THRESHOLDS
        outcome[row, matched] = HIT
        free[matched, available.argmax(axis=1)[matched]] = False
    return outcome
