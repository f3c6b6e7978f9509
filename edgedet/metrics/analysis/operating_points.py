"""Precision and recall at a score threshold: their intervals, their curves, and the threshold that meets a goal."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgedet.core.errors import EdgedetError, parameter
from edgedet.core.schema import Schema
from edgedet.metrics.analysis.outcomes import Kind, Outcomes
from edgedet.metrics.bootstrap import Estimate, ratio, rounded, weighted_sum

CANDIDATE_SCORES = np.arange(1, 100) / 100
CURVE_SCORES = CANDIDATE_SCORES[::2]
LEAST_TUNING_IMAGES = 5  # that hold a class, for its threshold to be more than chance


class OperatingPoint(Schema):
    """At IoU 0.5. Precision, recall and F1 are in percent."""

    score: float | None  # the threshold; None for all classes together, where theirs differ
    objects: int
    found: int
    false_alarms: int
    precision: Estimate
    recall: Estimate
    f1: float | None


class ScoreCurve(Schema):
    """Percent at each of `CURVE_SCORES`. Precision is None where nothing is reported."""

    precision: list[float | None]
    recall: list[float | None]
    f1: list[float | None]


@dataclass(frozen=True)
class ThresholdGoal:
    metric: Literal["f1", "recall", "precision"]
    percent: float = 0

    @classmethod
    def parse(cls, text: str) -> "ThresholdGoal":
        """From `f1`, `recall=95` or `precision=90`."""
        words = text.lower().replace(" ", "")
        if words == "f1":
            return cls("f1")
        parts = re.fullmatch(r"(recall|precision)=(\d+\.?\d*)%?", words)
        if not parts or not 1 < float(parts[2]) <= 100:
            raise EdgedetError(
                f"{parameter('suggest')} is '{text}': give f1, or a percentage such as recall=95 or precision=90"
            )
        return cls("recall" if parts[1] == "recall" else "precision", float(parts[2]))

    def is_missed_at(self, point: OperatingPoint) -> bool:
        """The best F1 names no figure, and so cannot be missed."""
        if self.metric == "f1":
            return False
        reached = (point.recall if self.metric == "recall" else point.precision).value
        return reached is not None and reached < self.percent

    def __str__(self) -> str:
        return "the best F1" if self.metric == "f1" else f"{self.percent:g}% {self.metric}"


def operating_points(
    outcomes: Outcomes, thresholds: np.ndarray, weights: np.ndarray
) -> tuple[OperatingPoint, list[OperatingPoint]]:
    """Of all classes together, and by class id. `thresholds` are by class id, and `weights` are the bootstrap's."""
    detections, objects = outcomes.detections, outcomes.objects

    def by_class_and_image(class_ids: np.ndarray, images: np.ndarray) -> np.ndarray:
        counts = np.zeros((outcomes.class_count, outcomes.image_count), np.int32)
        np.add.at(counts, (class_ids, images), 1)
        return counts

    is_found = outcomes.found(thresholds)
    is_false = outcomes.reported(thresholds) & (detections.kinds != Kind.CORRECT)
    counts = np.stack(
        [
            by_class_and_image(objects.class_ids, objects.images),
            by_class_and_image(objects.class_ids[is_found], objects.images[is_found]),
            by_class_and_image(detections.class_ids[is_false], detections.images[is_false]),
        ],
        axis=1,
    )
    series = weighted_sum(counts.reshape(-1, outcomes.image_count), weights).reshape(outcomes.class_count, 3, -1)
    shared_score = float(thresholds[0]) if (thresholds == thresholds[0]).all() else None
    overall = _point(shared_score, counts.sum(axis=0), series.sum(axis=0))
    return overall, [_point(*of_class) for of_class in zip(thresholds.tolist(), counts, series, strict=True)]


def score_curves(outcomes: Outcomes, class_names: Sequence[str]) -> dict[str, ScoreCurve]:
    """For each class that has objects."""
    precision, recall, f1 = _metrics_by_score(outcomes, CURVE_SCORES)

    def listed(values: np.ndarray) -> list[float | None]:
        return [rounded(value) for value in values.round(1)]

    return {
        class_names[row]: ScoreCurve(precision=listed(precision[row]), recall=listed(recall[row]), f1=listed(f1[row]))
        for row in np.flatnonzero(outcomes.object_counts()).tolist()
    }


def choose_thresholds(outcomes: Outcomes, goal: ThresholdGoal) -> dict[int, float]:
    """By class id, for the classes that are in enough images and that some threshold brings to the goal."""
    precision, recall, f1 = _metrics_by_score(outcomes, CANDIDATE_SCORES)
    chosen = {}
    sightings = np.unique(np.column_stack([outcomes.objects.class_ids, outcomes.objects.images]), axis=0)
    images_by_class = np.bincount(sightings[:, 0], minlength=outcomes.class_count)
    for class_id in np.flatnonzero(images_by_class >= LEAST_TUNING_IMAGES).tolist():
        merit, meets_goal = {
            "f1": (f1[class_id], f1[class_id] > 0),
            "recall": (precision[class_id], recall[class_id] >= goal.percent),
            "precision": (recall[class_id], precision[class_id] >= goal.percent),
        }[goal.metric]
        if meets_goal.any():
            # Thresholds that do equally well here do not on other images, and the middle one has most room.
            best = np.flatnonzero(meets_goal & (merit == merit[meets_goal].max()))
            chosen[class_id] = float(CANDIDATE_SCORES[best[len(best) // 2]])
    return chosen


def _metrics_by_score(outcomes: Outcomes, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precision, recall and F1 in percent, each as (classes, thresholds)."""
    detections = outcomes.detections
    exceeded = np.searchsorted(thresholds, detections.scores)  # how many of the thresholds each score exceeds
    cells = detections.class_ids * (len(thresholds) + 1) + exceeded

    def count_above(rows: np.ndarray | slice) -> np.ndarray:
        counts = np.bincount(cells[rows], minlength=outcomes.class_count * (len(thresholds) + 1))
        histogram = counts.reshape(outcomes.class_count, -1)
        return histogram.sum(axis=1, keepdims=True) - histogram.cumsum(axis=1)[:, :-1]

    found, reported = count_above(detections.kinds == Kind.CORRECT), count_above(slice(None))
    objects = outcomes.object_counts()[:, None]
    return ratio(100 * found, reported), ratio(100 * found, objects), ratio(200 * found, reported + objects)


def _point(score: float | None, counts: np.ndarray, series: np.ndarray) -> OperatingPoint:
    """`counts` is (3, images) and `series` is (3, series): the objects, those found, and the false alarms."""
    objects, found, false_alarms = series
    return OperatingPoint(
        score=score,
        objects=int(objects[0]),
        found=int(found[0]),
        false_alarms=int(false_alarms[0]),
        precision=Estimate.of_share(found, found + false_alarms, images=int(np.count_nonzero(counts[1] + counts[2]))),
        recall=Estimate.of_share(found, objects, images=int(np.count_nonzero(counts[0]))),
        f1=rounded(ratio(200 * found, objects + found + false_alarms)[0]),
    )
