"""Judges a compressed model against an accuracy budget on a small split, allowing for sampling noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedet.core.detections import Detections
from edgedet.data.dataset import Sample
from edgedet.metrics.bootstrap import draw, standard_error
from edgedet.metrics.tally import Tally

_MAP = "mAP"
_GUARDS = {"small-object AP": "map_small", "recall": "recall"}
_GUARD_BUDGETS = 2  # a part of the data may lose twice what the whole may
_LEAST_OBJECTS = 20  # for a part to be guarded
_RESAMPLES = 200  # enough for a standard error


@dataclass(frozen=True)
class Verdict:
    drop: float  # points of mAP
    breach: str | None  # what lost too much, if anything


class Budget:
    """Holds mAP to `max_drop` points, and guards small objects, each class and recall at the working threshold.

    A loss counts only if it passes its limit by a margin: one paired-bootstrap standard error for mAP, and two
    for the guards, of which there are many.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        baseline: Sequence[Detections],
        class_names: Sequence[str],
        max_drop: float,
    ) -> None:
        self.samples, self.max_drop = samples, max_drop
        self._class_names, self._weights = class_names, draw(len(samples), _RESAMPLES)
        self._baseline = self._series(baseline)

    def judge(self, found: Sequence[Detections]) -> Verdict:
        drops = {name: self._baseline[name] - series for name, series in self._series(found).items()}
        overall = float(drops[_MAP][0])
        for name, series in drops.items():
            errors, budgets = (1, 1) if name == _MAP else (2, _GUARD_BUDGETS)
            if series[0] - errors * standard_error(series) > budgets * self.max_drop:
                return Verdict(overall, f"{name} fell by {series[0]:.1f} points")
        return Verdict(overall, None)

    def noise(self, found: Sequence[Detections]) -> float:
        """The standard error of the drop in mAP."""
        return standard_error(self._baseline[_MAP] - self._series(found)[_MAP])

    def _series(self, found: Sequence[Detections]) -> dict[str, np.ndarray]:
        tally = Tally(self.samples, found, len(self._class_names))
        figures = tally.figures(self._weights)
        guards = [(name, figures.overall[key], tally.counts(key)) for name, key in _GUARDS.items()]
        for class_id, own in figures.classes.items():
            guards.append((f"AP of '{self._class_names[class_id]}'", own["map"], tally.objects[class_id, 0]))
        guarded = {name: series for name, series, objects in guards if objects.sum() >= _LEAST_OBJECTS}
        return {_MAP: np.nan_to_num(figures.overall["map"])} | guarded
