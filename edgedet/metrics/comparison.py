"""What changed between two models on the same labelled images, with paired-bootstrap intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgedet.core.detections import Detections
from edgedet.core.schema import Schema
from edgedet.data.dataset import Sample
from edgedet.metrics.agreement import Agreement, agreement, pair
from edgedet.metrics.bootstrap import RESAMPLES, Estimate, draw
from edgedet.metrics.tally import Figures, Tally

_COUNTING = ("map50", "map75", "precision", "recall", "false_alarms")  # at one IoU, where a box is right or wrong


class Change(Estimate):
    """`value` is `after` less `before`, so a loss is negative."""

    before: float | None = None
    after: float | None = None

    @classmethod
    def between(cls, key: str, before: np.ndarray, after: np.ndarray, counts: np.ndarray) -> "Change":
        """`counts` is each image's number of the things that the figure is about."""
        grain = 100 / max(1, counts.sum()) if key in _COUNTING else 0
        estimate = Estimate.of(after - before, int(np.count_nonzero(counts)), grain)
        ends = {"before": Estimate.of(before, 0).value, "after": Estimate.of(after, 0).value}
        return cls(**estimate.model_dump(), **ends)


class Comparison(Schema):
    images: int  # those that hold objects
    overall: dict[str, Change]  # by the keys of `Figures.overall`
    classes: dict[str, dict[str, Change]]
    agreement: Agreement


class Resampled(NamedTuple):
    found: Sequence[Detections]
    tally: Tally
    figures: Figures


class Resampler:
    """Scores every model on the same resamples of the images."""

    def __init__(self, samples: Sequence[Sample], class_names: Sequence[str], resamples: int = RESAMPLES) -> None:
        self._samples, self._class_names = samples, class_names
        self._weights = draw(len(samples), resamples)

    def resample(self, found: Sequence[Detections]) -> Resampled:
        tally = Tally(self._samples, found, len(self._class_names))
        return Resampled(found, tally, tally.figures(self._weights))

    def change(self, key: str, before: Resampled, after: Resampled) -> Change:
        """Of one overall figure."""
        counts = np.ones(len(self._samples)) if key == "false_alarms" else before.tally.counts(key)
        return Change.between(key, before.figures.overall[key], after.figures.overall[key], counts)

    def compare(self, before: Resampled, after: Resampled) -> Comparison:
        overall = {key: self.change(key, before, after) for key in before.figures.overall}
        classes = {}
        for class_id, figures in before.figures.classes.items():
            counts = before.tally.objects[class_id, 0]
            classes[self._class_names[class_id]] = {
                key: Change.between(key, series, after.figures.classes[class_id][key], counts)
                for key, series in figures.items()
            }
        agreed = agreement(list(map(pair, before.found, after.found)), resamples=self._weights.shape[1] - 1)
        images = int(np.count_nonzero(before.tally.counts()))
        return Comparison(images=images, overall=overall, classes=classes, agreement=agreed)
