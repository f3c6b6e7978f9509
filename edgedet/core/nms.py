"""Non-maximum suppression, class by class."""

from typing import Any

import cv2
import numpy as np

from edgedet.core import boxes
from edgedet.core.contract import Suppression
from edgedet.core.detections import Detections
from edgedet.core.soft_nms import FLOOR, soft_nms

_hard_nms: Any = cv2.dnn.NMSBoxes  # its type stubs do not know that it takes arrays


def suppress(
    candidates: Detections, method: Suppression, score: float, iou: float, limit: int | None = None
) -> Detections:
    """Drop (`hard`) or down-weight (`soft`) boxes that overlap a better one of their class; sort by score.

    With a `limit`, at least that many of the best are returned, and the rest may be left out.
    """
    if not len(candidates):
        return candidates
    if method == "none":
        return candidates[np.argsort(-candidates.scores, kind="stable")[:limit]]
    if limit and method == "hard":
        # A box's fate depends only on better ones, so the best few candidates give the best results exactly.
        order, count = np.argsort(-candidates.scores, kind="stable"), 4 * limit
        while count < len(order):
            if len(found := suppress(candidates[order[:count]], method, score, iou)) >= limit:
                return found
            count *= 2
    xywh, scores = boxes.xyxy_to_xywh(candidates.xyxy), candidates.scores.copy()
    kept = []
    for class_id in np.bincount(candidates.class_ids).nonzero()[0]:
        (rows,) = (candidates.class_ids == class_id).nonzero()
        if method == "hard":
            kept.append(rows.take(_hard_nms(xywh[rows], scores[rows], 0.0, iou)))
        else:
            scores[rows] = soft_nms(candidates.xyxy[rows], scores[rows], max(score, FLOOR))
            kept.append(rows[scores[rows] > 0])
    order = np.concatenate(kept)
    order = order[np.argsort(-scores[order], kind="stable")]
    return Detections(candidates.xyxy[order], scores[order], candidates.class_ids[order])
