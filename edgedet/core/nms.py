"""Non-maximum suppression, class by class."""

from typing import Any

import cv2
import numpy as np

from edgedet.core import boxes
from edgedet.core.contract import NmsMethod
from edgedet.core.detections import Detections

SOFT_SIGMA = 0.5
SOFT_FLOOR = 0.001
_dnn: Any = cv2.dnn  # its type stubs do not know that it takes arrays


def suppress(candidates: Detections, method: NmsMethod, score: float, iou: float) -> Detections:
    """Drop (`hard`) or down-weight (`soft`) boxes that overlap a better one of their class; sort by score."""
    if not len(candidates):
        return candidates
    xywh, scores = boxes.xyxy_to_xywh(candidates.xyxy), candidates.scores.copy()
    kept = []
    for class_id in np.flatnonzero(np.bincount(candidates.class_ids)):
        rows = np.flatnonzero(candidates.class_ids == class_id)
        if method == "hard":
            kept.append(rows.take(_dnn.NMSBoxes(xywh[rows], scores[rows], 0.0, iou)))
        else:
            scores[rows] = soft_nms(candidates.xyxy[rows], scores[rows], max(score, SOFT_FLOOR))
            kept.append(rows[scores[rows] > 0])
    order = np.concatenate(kept)
    order = order[np.argsort(-scores[order], kind="stable")]
    return Detections(candidates.xyxy[order], scores[order], candidates.class_ids[order])


def soft_nms(xyxy: np.ndarray, scores: np.ndarray, floor: float = SOFT_FLOOR) -> np.ndarray:
    """Gaussian Soft-NMS (Bodla et al., 2017): each box's decayed score, or 0 where it fell below `floor`.

    OpenCV takes whole-number boxes, so they are scaled to the largest grid whose areas still fit 32 bits.
    """
    shifted = xyxy - xyxy.min()
    grid = np.rint(shifted * (32000 / max(float(shifted.max()), 1))).astype(np.int32)
    decayed, rows = _dnn.softNMSBoxes(
        boxes.xyxy_to_xywh(grid), scores, floor, 0.0, 0, SOFT_SIGMA, _dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN
    )
    result = np.zeros_like(scores)
    result[np.asarray(rows, int)] = decayed
    return result
