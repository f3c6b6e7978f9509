"""How far two models' detections differ, with no need of labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections
from edgedet.core.schema import Schema
from edgedet.core.thresholds import DEFAULT_SCORE
from edgedet.metrics.bootstrap import RESAMPLES, Estimate, ratio, resample_weights, weighted_sum

_SAME_BOX_IOU = 0.5
LEAST_PAIRED_SCORE = 0.02


def disagreement(reference: Detections, other: Detections) -> float:
    """The mean of `box_disagreements`. 0 means the same."""
    return float(box_disagreements(reference, other).mean()) if len(reference) else 0.0


def box_disagreements(reference: Detections, other: Detections) -> np.ndarray:
    """For each of `reference`'s boxes, the score change plus the score-weighted IoU loss.

    Each box is compared with the box of its class in `other` that overlaps it most.
    """
    if not len(other):
        return 2 * reference.scores
    overlaps = _same_class_iou(reference, other)
    best_iou = overlaps.max(axis=1)
    other_scores = other.scores[overlaps.argmax(axis=1)] * (best_iou > 0)
    return np.asarray(np.abs(reference.scores - other_scores) + reference.scores * (1 - best_iou))


class Agreement(Schema):
    """Of the boxes that two models report at the working score. Two are the same if their IoU is 0.5 or more."""

    images: int
    reference_boxes: int
    boxes: int
    shared: int
    kept: Estimate  # percent of the reference's boxes that the other model reports too
    confirmed: Estimate  # percent of the other model's boxes that the reference reports too
    overlap: Estimate  # the mean IoU of those that both report, in percent
    score_shift: Estimate  # points, from 0 to 100: the mean change in score of the boxes that either reports


class PairCounts(NamedTuple):
    """One image's sums."""

    reference_boxes: int
    boxes: int
    shared: int  # pairs that both models report
    iou_sum: float  # of those
    pairs: int  # those that either reports
    score_shift_sum: float  # of those

    @property
    def difference(self) -> float:
        """The boxes that only one model reports, plus the IoU that the rest lose."""
        return self.reference_boxes + self.boxes - self.shared - self.iou_sum


def pair_boxes(first: Detections, second: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in each of the boxes that are the same, and their IoU. Those that both report are paired first."""
    overlaps = _same_class_iou(first, second)
    rows, columns = np.nonzero(overlaps >= _SAME_BOX_IOU)
    models_reporting = (first.scores[rows] > DEFAULT_SCORE).astype(int) + (second.scores[columns] > DEFAULT_SCORE)
    best_first = np.argsort(-(overlaps[rows, columns] + models_reporting), kind="stable")
    best_first = best_first[models_reporting[best_first] > 0]
    column_of_row: dict[int, int] = {}
    taken_columns = set()
    for row, column in zip(rows[best_first].tolist(), columns[best_first].tolist(), strict=True):
        if row not in column_of_row and column not in taken_columns:
            column_of_row[row] = column
            taken_columns.add(column)
    rows, columns = np.array(list(column_of_row), int), np.array(list(column_of_row.values()), int)
    return rows, columns, overlaps[rows, columns]


def count_pairs(reference: Detections, other: Detections) -> PairCounts:
    """A box under the working score still pairs with one over it, or the mean shift would leave out the worst."""
    first = reference[reference.scores > LEAST_PAIRED_SCORE]
    second = other[other.scores > LEAST_PAIRED_SCORE]
    rows, columns, overlaps = pair_boxes(first, second)
    both_report = (first.scores[rows] > DEFAULT_SCORE) & (second.scores[columns] > DEFAULT_SCORE)
    return PairCounts(
        reference_boxes=int((first.scores > DEFAULT_SCORE).sum()),
        boxes=int((second.scores > DEFAULT_SCORE).sum()),
        shared=int(both_report.sum()),
        iou_sum=float(overlaps[both_report].sum()),
        pairs=len(rows),
        score_shift_sum=float((second.scores[columns] - first.scores[rows]).sum()),
    )


def agreement(images: Sequence[PairCounts], runs: int | None = None, resamples: int = RESAMPLES) -> Agreement:
    """Neighbouring frames of a video are alike, so they can be resampled together, in this many `runs`."""
    groups = np.array_split(np.array(images, float), min(runs or len(images), len(images)))
    group_sums = np.array([group.sum(axis=0) for group in groups])
    reference_boxes, other_boxes, shared, iou_sum, pairs, score_shift_sum = group_sums.T
    weights = resample_weights(len(groups), resamples)

    def shared_of(whole: np.ndarray) -> Estimate:
        with_boxes = int(np.count_nonzero(whole))
        return Estimate.of_share(weighted_sum(shared, weights), weighted_sum(whole, weights), images=with_boxes)

    def mean_in_percent(total: np.ndarray, count: np.ndarray) -> Estimate:
        series = 100 * ratio(weighted_sum(total, weights), weighted_sum(count, weights))
        return Estimate.of(series, int(np.count_nonzero(count)))

    return Agreement(
        images=len(images),
        reference_boxes=int(reference_boxes.sum()),
        boxes=int(other_boxes.sum()),
        shared=int(shared.sum()),
        kept=shared_of(reference_boxes),
        confirmed=shared_of(other_boxes),
        overlap=mean_in_percent(iou_sum, shared).clipped(0, 100),
        score_shift=mean_in_percent(score_shift_sum, pairs),
    )


def _same_class_iou(first: Detections, second: Detections) -> np.ndarray:
    return boxes.iou(first.xyxy, second.xyxy) * (first.class_ids[:, None] == second.class_ids)
