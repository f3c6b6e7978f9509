"""Gaussian Soft-NMS (Bodla et al., 2017)."""

from typing import NamedTuple

import cv2
import numpy as np

from edgedet.core import boxes

SIGMA = 0.5  # a better box multiplies a neighbour's score by exp(−IoU² / SIGMA)
FLOOR = 0.001  # the lowest score that is kept
_GRID_SIDE = 32000  # the largest whose areas, and sums of two, still fit 32 bits
_FEW_BOXES = 300  # up to this many, taking them in turn is faster than looking for the overlapping pairs
_PAIRS_PER_OVERLAP = 6  # roughly, of the pairs that overlap from left to right, one in this many really does
_MOST_NEIGHBOURS = 25  # per box; past this, boxes soon decay below the floor, and taking them in turn is faster


class _Overlaps(NamedTuple):
    """Pairs of overlapping boxes, as three arrays of one length: two of rows, and their IoU."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


def soft_nms(xyxy: np.ndarray, scores: np.ndarray, floor: float = FLOOR) -> np.ndarray:
    """Each box's decayed score, or 0 where it fell below `floor`."""
    overlaps = _sparse_overlaps(xyxy) if len(xyxy) > _FEW_BOXES else None
    if overlaps is None:
        return _decay_in_turn(xyxy, scores, floor)
    return _decay_in_rounds(overlaps, scores, floor)


def _decay_in_turn(xyxy: np.ndarray, scores: np.ndarray, floor: float) -> np.ndarray:
    """The paper's own loop, in OpenCV. That takes whole-number boxes, so they are scaled to a fine grid."""
    shifted = xyxy - xyxy.min()
    scale = _GRID_SIDE / max(float(shifted.max()), 1)
    xywh = boxes.xyxy_to_xywh(np.rint(shifted * scale).astype(np.int32))
    decayed, rows = cv2.dnn.softNMSBoxes(
        xywh.tolist(),
        scores.tolist(),
        score_threshold=floor,
        nms_threshold=0.0,
        top_k=0,
        sigma=SIGMA,
        method=cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN,
    )
    result = np.zeros_like(scores)
    result[np.asarray(rows, int)] = decayed
    return result


def _decay_in_rounds(overlaps: _Overlaps, scores: np.ndarray, floor: float) -> np.ndarray:
    """A box that outscores all its undecided neighbours would be taken before them, so all such go at once."""
    first, second = overlaps.first, overlaps.second
    penalties = overlaps.iou**2 / SIGMA
    log_scores, log_floor = np.log(scores, dtype=float), np.log(floor)
    while len(first):
        weaker = np.where(log_scores[first] < log_scores[second], first, second)
        waiting = np.zeros(len(scores), bool)
        waiting[weaker] = True
        stronger_is_taken = waiting[first] ^ waiting[second]
        log_scores -= np.bincount(weaker, weights=penalties * stronger_is_taken, minlength=len(scores))
        waiting &= log_scores > log_floor
        (undecided,) = (waiting[first] & waiting[second]).nonzero()
        first, second, penalties = first[undecided], second[undecided], penalties[undecided]
    return (np.exp(log_scores) * (log_scores > log_floor)).astype(scores.dtype)


def _sparse_overlaps(xyxy: np.ndarray) -> _Overlaps | None:
    """The overlapping pairs, found by a sweep from left to right. None if they are many."""
    order = np.argsort(xyxy[:, 0])
    left, top, right, bottom = np.ascontiguousarray(xyxy[order].T)

    # In this order, a box can overlap only the run of boxes after it that start before it ends.
    following = np.arange(1, len(order) + 1)
    run_lengths = np.maximum(np.searchsorted(left, right) - following, 0)
    if run_lengths.mean() > _PAIRS_PER_OVERLAP * _MOST_NEIGHBOURS:
        return None
    run_starts = np.cumsum(run_lengths) - run_lengths
    second = np.arange(run_lengths.sum()) - np.repeat(run_starts - following, run_lengths)

    shared_top = np.maximum(np.repeat(top, run_lengths), top[second])
    shared_height = np.minimum(np.repeat(bottom, run_lengths), bottom[second]) - shared_top
    (touching,) = (shared_height > 0).nonzero()
    if len(touching) > _MOST_NEIGHBOURS * len(order):
        return None
    first, second = np.repeat(following - 1, run_lengths)[touching], second[touching]

    shared_width = np.minimum(right[first], right[second]) - left[second]
    intersection = shared_height[touching] * shared_width
    areas = (right - left) * (bottom - top)
    return _Overlaps(order[first], order[second], iou=intersection / (areas[first] + areas[second] - intersection))
