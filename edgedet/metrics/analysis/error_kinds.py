"""The AP50 that each kind of error costs: what a model would gain if that kind alone were mended.

The method is TIDE's (Bolya et al., ECCV 2020). The gains need not add up to the whole loss.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from edgedet.core import boxes
from edgedet.core.schema import Schema
from edgedet.metrics.analysis.outcomes import NO_OBJECT, Kind, Outcomes
from edgedet.metrics.bootstrap import rounded
from edgedet.metrics.weighted_coco import RECALLS, SIZES, size_masks

MISSED = "missed"
_FALSE_KINDS = {
    "background": Kind.BACKGROUND,
    "wrong_class": Kind.WRONG_CLASS,
    "poor_box": Kind.POOR_BOX,
    "duplicate": Kind.DUPLICATE,
    "wrong_class_and_box": Kind.WRONG_CLASS_AND_BOX,
}
ERROR_KINDS = (MISSED, *_FALSE_KINDS)
KIND_NAMES = {kind: name for name, kind in _FALSE_KINDS.items()}


class SizeLoss(Schema):
    objects: int
    total: float | None  # from mending every error on objects, or of background boxes, of this size
    by_kind: dict[str, float | None]


class ErrorLosses(Schema):
    """Points of AP50, by the names in `ERROR_KINDS`. None where there are no objects."""

    by_kind: dict[str, float | None]
    by_size: dict[str, SizeLoss]
    by_class: dict[str, dict[str, float | None]]  # those that have objects


def error_losses(outcomes: Outcomes, class_names: Sequence[str]) -> ErrorLosses:
    mender = _Mender(outcomes)
    labelled = np.flatnonzero(outcomes.object_counts()).tolist()

    def mean(gains: np.ndarray) -> float | None:
        return rounded(gains[labelled].mean()) if labelled else None

    gains = {kind: mender.gains([kind]) for kind in ERROR_KINDS}
    by_size = {}
    for size, name in enumerate(list(SIZES)[1:]):
        by_size[name] = SizeLoss(
            objects=int(np.count_nonzero(mender.object_sizes == size)),
            total=mean(mender.gains(ERROR_KINDS, size)),
            by_kind={kind: mean(mender.gains([kind], size)) for kind in ERROR_KINDS},
        )
    by_class = {
        class_names[class_id]: {kind: rounded(gains[kind][class_id]) for kind in ERROR_KINDS} for class_id in labelled
    }
    return ErrorLosses(by_kind={kind: mean(gains[kind]) for kind in ERROR_KINDS}, by_size=by_size, by_class=by_class)


class _Mender:
    """Ranks each class's detections once, together with the correct ones that mending would give it.

    Mending drops a false box. If it was the best poor or misnamed box on an object that nothing found, a correct one
    with its score takes its place. An object that has not even such a box is *missed*, and mending drops its label.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        detections, objects = outcomes.detections, outcomes.objects
        self._outcomes = outcomes
        self.object_sizes = _sizes(objects.areas)
        sizes = _sizes(boxes.areas(detections.xyxy))
        on_object = detections.objects != NO_OBJECT
        sizes[on_object] = self.object_sizes[detections.objects[on_object]]

        near_misses = np.flatnonzero(np.isin(detections.kinds, (Kind.POOR_BOX, Kind.WRONG_CLASS)))
        near_misses = near_misses[objects.scores[detections.objects[near_misses]] == 0]
        # Within an image the rows go from the best score down, so each object's first is its best.
        rescued_objects, firsts = np.unique(detections.objects[near_misses], return_index=True)
        rescuers = near_misses[firsts]
        self._missed = objects.scores == 0
        self._missed[rescued_objects] = False

        rows = np.concatenate([np.arange(len(sizes)), rescuers])
        class_ids = np.concatenate([detections.class_ids, objects.class_ids[rescued_objects]])
        order = np.lexsort((-detections.scores[rows], class_ids))
        self._is_replacement = order >= len(sizes)
        self._kinds, self._sizes = detections.kinds[rows[order]], sizes[rows[order]]
        self._class_starts = np.searchsorted(class_ids[order], np.arange(outcomes.class_count + 1))
        self._unmended = self._average_precisions([], size=None)

    def gains(self, kinds: Sequence[str], size: int | None = None) -> np.ndarray:
        """By class, the points of AP50 gained by mending these kinds of error, for one size or for all."""
        return self._average_precisions(kinds, size) - self._unmended

    def _average_precisions(self, kinds: Sequence[str], size: int | None) -> np.ndarray:
        is_mended_kind = np.zeros(len(Kind), bool)
        is_mended_kind[[_FALSE_KINDS[kind] for kind in kinds if kind != MISSED]] = True
        mended = is_mended_kind[self._kinds]
        dropped_labels = self._missed & (MISSED in kinds)
        if size is not None:
            mended &= self._sizes == size
            dropped_labels &= self.object_sizes == size
        present = mended == self._is_replacement
        correct = self._is_replacement | (self._kinds == Kind.CORRECT)
        objects = np.bincount(self._outcomes.objects.class_ids[~dropped_labels], minlength=self._outcomes.class_count)
        class_rows = [slice(start, end) for start, end in pairwise(self._class_starts)]
        by_class = zip(class_rows, objects.tolist(), strict=True)
        return np.array([_average_precision(correct[rows][present[rows]], count) for rows, count in by_class])


def _sizes(areas: np.ndarray) -> np.ndarray:
    """0 for small, 1 for medium and 2 for large."""
    return size_masks(areas)[1:].argmax(axis=0).astype(np.int8)


def _average_precision(correct: np.ndarray, objects: int) -> float:
    """COCO's 101-point AP of detections in order of score. With no objects left to find, nothing is lost."""
    if not objects:
        return 100.0
    ranks = np.flatnonzero(correct) + 1
    true_positives = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((true_positives / ranks)[::-1])[::-1]
    reached_at = np.searchsorted(true_positives / objects, RECALLS)
    return 100 * float(np.append(envelope, 0)[reached_at].mean())
