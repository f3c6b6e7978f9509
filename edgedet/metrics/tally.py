"""A model's detections, matched to the labels once, so that COCO's figures are cheap for any weighting of images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedet.core import boxes
from edgedet.core.detections import Detections
from edgedet.core.thresholds import DEFAULT_SCORE
from edgedet.data.dataset import Sample
from edgedet.metrics.accuracy import MOST_PER_CLASS
from edgedet.metrics.bootstrap import ratio, total
from edgedet.metrics.matching import HIT, IOU_THRESHOLDS, MISS, match_subsets
from edgedet.metrics.ranking import SIZES, Ranking, in_sizes


@dataclass(frozen=True)
class Figures:
    """Series of points. `overall` has the keys of `Accuracy`, and precision and recall at the working threshold."""

    overall: dict[str, np.ndarray]
    classes: dict[int, dict[str, np.ndarray]]  # those that have objects


class Tally:
    def __init__(self, samples: Sequence[Sample], found: Sequence[Detections], class_count: int) -> None:
        self.objects = np.zeros((class_count, len(SIZES), len(samples)), np.int32)
        self._hits, self._false_alarms = np.zeros((2, len(samples)), int)
        kept, touching, outcomes = [], [], []
        for image, (sample, detections) in enumerate(zip(samples, found, strict=True)):
            wanted = in_sizes(sample.areas) & ~sample.crowd
            np.add.at(self.objects[:, :, image], sample.class_ids, wanted.T)
            kept.append(_capped(detections))
            outcome = match_subsets(sample, kept[-1], wanted)
            reported = outcome[kept[-1].scores > DEFAULT_SCORE, 0, 0]
            self._hits[image], self._false_alarms[image] = (reported == HIT).sum(), (reported == MISS).sum()
            touching.append((outcome != MISS).any(axis=(1, 2)))
            outcomes.append(outcome[touching[-1]])

        everything, touches, outcome = Detections.join(kept), np.concatenate(touching), np.concatenate(outcomes)
        images = np.repeat(np.arange(len(kept)), [len(detections) for detections in kept])
        sizes, outcome_row = in_sizes(boxes.areas(everything.xyxy)), np.cumsum(touches) - 1
        self.rankings: dict[int, Ranking] = {}
        for class_id in np.flatnonzero(self.objects.any(axis=(1, 2))).tolist():
            rows = np.flatnonzero(everything.class_ids == class_id)
            rows = rows[np.argsort(-everything.scores[rows], kind="stable")]
            theirs = outcome[outcome_row[rows[touches[rows]]]]
            self.rankings[class_id] = Ranking(
                images[rows], sizes[:, rows], touches[rows], theirs, self.objects[class_id]
            )

    def figures(self, weights: np.ndarray) -> Figures:
        """For the (images, series) weights that `bootstrap.draw` gives."""
        shape = len(self.rankings), len(SIZES), weights.shape[1]
        ap, ap50, ap75, ar = np.full((4, *shape), np.nan)
        for row, ranking in enumerate(self.rankings.values()):
            precision, recall = ranking.averages(weights)
            ap[row], ar[row] = precision.mean(axis=1), recall.mean(axis=1)
            ap50[row], ap75[row] = precision[:, 0], precision[:, len(IOU_THRESHOLDS) // 2]

        overall = {"map50": _over_classes(ap50[:, 0]), "map75": _over_classes(ap75[:, 0])}
        for index, suffix in enumerate(SIZES):
            overall |= {f"map{suffix}": _over_classes(ap[:, index]), f"ar{suffix}": _over_classes(ar[:, index])}
        hits, false_alarms, objects = total(np.stack([self._hits, self._false_alarms, self.counts()]), weights)
        overall["precision"], overall["recall"] = 100 * ratio(hits, hits + false_alarms), 100 * ratio(hits, objects)
        overall["false_alarms"] = 100 * false_alarms / len(weights)  # per 100 images
        classes = {
            class_id: {"map": ap[row, 0], "map50": ap50[row, 0], "ar": ar[row, 0]}
            for row, class_id in enumerate(self.rankings)
        }
        return Figures(overall, classes)

    def counts(self, figure: str = "") -> np.ndarray:
        """Each image's number of the objects that an overall figure is about."""
        size = max(index for index, suffix in enumerate(SIZES) if figure.endswith(suffix))
        return self.objects[:, size].sum(axis=0)


def _capped(found: Detections) -> Detections:
    if len(found) > 1 and (np.diff(found.scores) > 0).any():
        found = found[np.argsort(-found.scores, kind="stable")]
    keep = np.ones(len(found), bool)
    for class_id in np.flatnonzero(np.bincount(found.class_ids) > MOST_PER_CLASS):
        keep[np.flatnonzero(found.class_ids == class_id)[MOST_PER_CLASS:]] = False
    return found if keep.all() else found[keep]


def _over_classes(values: np.ndarray) -> np.ndarray:
    """The mean of the classes that have objects."""
    return ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
