"""How far two models' detections of one image differ, with no need of labels."""

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections


def disagreement(reference: Detections, other: Detections) -> float:
    """The mean, over `reference`'s boxes, of the score change plus the score-weighted IoU loss.

    Each box is compared with the box of its class in `other` that overlaps it most. 0 means the same.
    """
    if not (len(reference) and len(other)):
        return 2 * float(reference.scores.mean()) if len(reference) else 0.0
    overlaps = boxes.iou(reference.xyxy, other.xyxy) * (reference.class_ids[:, None] == other.class_ids)
    best = overlaps.max(axis=1)
    scores = other.scores[overlaps.argmax(axis=1)] * (best > 0)
    return float(np.mean(np.abs(reference.scores - scores) + reference.scores * (1 - best)))
