"""Non-maximum suppression, class by class."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from edgedet.core import boxes
from edgedet.core.contract import Suppression
from edgedet.core.detections import Detections
from edgedet.runtime.nms.islands import split_islands
from edgedet.runtime.nms.soft_nms import FLOOR, soft_nms

_FEW_BOXES = 200
_CLASS_GAP = 2.0**22  # pixels; wider than any box, and exact beside a float32 in a float64


def hard_survivors(candidates: Detections, iou: float, limit: int | None) -> np.ndarray:
    """The rows that overlap no better box of their class, best first. Those past a `limit` may be left out."""
    if limit:
        # A box's fate depends only on better ones, so the best few candidates give the best results exactly.
        best_first = np.argsort(-candidates.scores, kind="stable")
        count = 4 * limit
        while count < len(best_first):
            best = best_first[:count]
            kept = _all_survivors(candidates[best], iou)
            if len(kept) >= limit:
                return best[kept]
            count *= 2
    return _all_survivors(candidates, iou)


def suppress(
    candidates: Detections,
    method: Suppression,
    score: float,
    iou: float,
    limit: int | None = None,
    survivors: Callable[[Detections, float, int | None], np.ndarray] = hard_survivors,
) -> Detections:
    """Drop (`hard`) or down-weight (`soft`) boxes that overlap a better one of their class; sort by score.

    With a `limit`, at least that many of the best are returned, and the rest may be left out.
    """
    if not len(candidates):
        return candidates
    if method == "none":
        return candidates[np.argsort(-candidates.scores, kind="stable")[:limit]]
    if method == "soft":
        return _soft_suppress(candidates, floor=max(score, FLOOR))
    return candidates[survivors(candidates, iou, limit)]


def _all_survivors(candidates: Detections, iou: float) -> np.ndarray:
    """The rows that are kept, best first."""
    xywh, scores = boxes.xyxy_to_xywh(candidates.xyxy), candidates.scores
    if len(scores) <= _FEW_BOXES:  # one call then serves all classes, moved apart
        xywh = xywh.astype(float)
        xywh[:, 0] += candidates.class_ids * _CLASS_GAP
        return _greedy_nms(xywh, scores, iou)
    kept_by_group = []
    for rows in _by_class(candidates):
        for group in split_islands(candidates.xyxy, rows, iou):
            kept_by_group.append(group[_greedy_nms(xywh[group], scores[group], iou)])
    kept = np.concatenate(kept_by_group)
    return kept[np.argsort(-scores[kept], kind="stable")]


def _greedy_nms(xywh: np.ndarray, scores: np.ndarray, iou: float) -> np.ndarray:
    """The rows that are kept, whatever their class. OpenCV reads a list of boxes much faster than an array."""
    kept = cv2.dnn.NMSBoxes(xywh.tolist(), scores.tolist(), score_threshold=0.0, nms_threshold=iou)
    return np.asarray(kept, int)


def _soft_suppress(candidates: Detections, floor: float) -> Detections:
    scores = np.empty_like(candidates.scores)
    for rows in _by_class(candidates):
        scores[rows] = soft_nms(candidates.xyxy[rows], candidates.scores[rows], floor)
    best_first = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return Detections(candidates.xyxy, scores, candidates.class_ids, candidates.class_names)[best_first]


def _by_class(candidates: Detections) -> Iterator[np.ndarray]:
    for class_id in np.bincount(candidates.class_ids).nonzero()[0]:
        yield (candidates.class_ids == class_id).nonzero()[0]
