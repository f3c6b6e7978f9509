"""How far two models' detections differ, with no need of labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections
from edgedet.core.schema import Schema
from edgedet.core.thresholds import DEFAULT_SCORE
from edgedet.metrics.bootstrap import RESAMPLES, Estimate, draw, ratio, total

_SAME_BOX = 0.5
FAINTEST = 0.02  # the least score of a box that is paired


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


class Agreement(Schema):
    """Of the boxes that two models report at the working threshold. Two are the same if they overlap by half."""

    images: int
    reference_boxes: int
    boxes: int
    shared: int
    kept: Estimate  # percent of the reference's boxes that the other model reports too
    confirmed: Estimate  # percent of the other model's boxes that the reference reports too
    overlap: Estimate  # the mean IoU of those that both report, in percent
    score_shift: Estimate  # points, from 0 to 100: the mean change in score of the boxes that either reports


class Pairs(NamedTuple):
    """One image's sums."""

    reference_boxes: int
    boxes: int
    shared: int
    overlap: float
    shifted: int
    shift: float

    @property
    def discord(self) -> float:
        """The boxes that only one model reports, plus the IoU that the rest lose."""
        return self.reference_boxes + self.boxes - self.shared - self.overlap


def partners(first: Detections, second: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows in each of the boxes that are the same, and their IoU. Those that both report are paired first."""
    overlaps = boxes.iou(first.xyxy, second.xyxy) * (first.class_ids[:, None] == second.class_ids)
    reporting = (first.scores[:, None] > DEFAULT_SCORE).astype(int) + (second.scores > DEFAULT_SCORE)
    rows, columns = ((overlaps >= _SAME_BOX) & (reporting > 0)).nonzero()
    order = np.argsort(-(overlaps + reporting)[rows, columns], kind="stable")
    paired: dict[int, int] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in paired and column not in paired.values():
            paired[row] = column
    rows, columns = np.array(list(paired.items()), int).reshape(-1, 2).T
    return rows, columns, overlaps[rows, columns]


def pair(reference: Detections, other: Detections) -> Pairs:
    """A box under the threshold still pairs with one over it, or the mean shift would leave out the worst."""
    first, second = (found[found.scores > FAINTEST] for found in (reference, other))
    rows, columns, overlaps = partners(first, second)
    both = (first.scores[rows] > DEFAULT_SCORE) & (second.scores[columns] > DEFAULT_SCORE)
    return Pairs(
        reference_boxes=int((first.scores > DEFAULT_SCORE).sum()),
        boxes=int((second.scores > DEFAULT_SCORE).sum()),
        shared=int(both.sum()),
        overlap=float(overlaps[both].sum()),
        shifted=len(rows),
        shift=float((second.scores[columns] - first.scores[rows]).sum()),
    )


def agreement(pairs: Sequence[Pairs], runs: int | None = None, resamples: int = RESAMPLES) -> Agreement:
    """Neighbouring frames of a video are alike, so they are resampled together, in this many `runs`."""
    parts = np.array_split(np.array(pairs, float), min(runs or len(pairs), len(pairs)))
    sums = np.array([part.sum(axis=0) for part in parts]).T
    own, series = Pairs(*sums), Pairs(*total(sums, draw(len(parts), resamples)))

    def percent(above: str, below: str) -> Estimate:
        shares = ratio(getattr(series, above), getattr(series, below))
        counts = getattr(own, below)
        grain = 100 / max(1, counts.sum()) if above == "shared" else 0
        estimate = Estimate.of(100 * shares, int(np.count_nonzero(counts)), grain)
        if above == "shift" or estimate.low is None or estimate.high is None:
            return estimate
        return Estimate(value=estimate.value, low=max(0, estimate.low), high=min(100, estimate.high))

    return Agreement(
        images=len(pairs),
        reference_boxes=sum(image.reference_boxes for image in pairs),
        boxes=sum(image.boxes for image in pairs),
        shared=sum(image.shared for image in pairs),
        kept=percent("shared", "reference_boxes"),
        confirmed=percent("shared", "boxes"),
        overlap=percent("overlap", "shared"),
        score_shift=percent("shift", "shifted"),
    )
