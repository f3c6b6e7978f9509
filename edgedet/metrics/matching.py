"""Pairs one image's detections with its labels."""

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections
from edgedet.data.dataset import Sample

IOU_THRESHOLDS = np.arange(50, 100, 5) / 100
HIT, MISS, EXCUSED = 1, 0, -1


def match(truth: Sample, found: Detections) -> np.ndarray:
    """Each detection's outcome at each IoU threshold, matching greedily from the best score down."""
    return match_subsets(truth, found, np.ones((1, len(truth.xyxy)), bool))[:, 0]


def match_subsets(truth: Sample, found: Detections, wanted: np.ndarray) -> np.ndarray:
    """`match` for each (subsets, objects) row of `wanted`, as (detections, subsets, thresholds).

    A detection takes a wanted object if it can. One that takes another, or lies in a crowd, is excused.
    """
    same_class = found.class_ids[:, None] == truth.class_ids
    crowded = _share_inside(found, truth.xyxy[truth.crowd], same_class[:, truth.crowd])
    crowded = np.maximum(crowded, _share_inside(found, truth.ignore_xyxy))
    outcome = np.full((len(found), len(wanted), len(IOU_THRESHOLDS)), MISS, np.int8)
    outcome += np.where(crowded[:, None, None] >= IOU_THRESHOLDS, EXCUSED, MISS)

    overlaps = boxes.iou(found.xyxy, truth.xyxy) * (same_class & ~truth.crowd)
    near = overlaps >= IOU_THRESHOLDS[0]
    free = np.ones((len(truth.xyxy), len(wanted), len(IOU_THRESHOLDS)), bool)
    for row in np.flatnonzero(near.any(axis=1)):
        (columns,) = near[row].nonzero()
        overlap, counts = overlaps[row, columns, None, None], wanted.T[columns, :, None]
        merit = (overlap + counts) * (free[columns] & (overlap >= IOU_THRESHOLDS) & (counts | (overlap > crowded[row])))
        taken = (merit.argmax(axis=0) == np.arange(len(columns))[:, None, None]) & (merit > 0)
        free[columns] &= ~taken
        outcome[row, taken.any(axis=0)] = EXCUSED
        outcome[row, (taken & counts).any(axis=0)] = HIT
    return outcome


def _share_inside(found: Detections, regions: np.ndarray, applies: np.ndarray | bool = True) -> np.ndarray:
    """The largest share of each detection that one of the regions covers."""
    if not len(regions):
        return np.zeros(len(found))
    covered = (boxes.intersections(found.xyxy, regions) * applies).max(axis=1)
    return covered / np.maximum(boxes.areas(found.xyxy), 1e-9)
