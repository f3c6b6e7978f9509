"""Judges a compressed model against an accuracy budget on a small split, allowing for sampling noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgedet.core.detections import Detections
from edgedet.core.thresholds import DEFAULT_SCORE
from edgedet.data.dataset import Sample
from edgedet.metrics.coco import coco_accuracy
from edgedet.metrics.matching import HIT, match

_MAP = "mAP"
_GUARD_BUDGETS = 2  # a part of the data may lose twice what the whole may
_LEAST_OBJECTS = 20  # for a part to be guarded
_SMALL_AREA = 32**2
_RESAMPLES = 40
_Drops = Callable[[np.ndarray], dict[str, float]]  # from a choice of images to what each figure lost on them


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
        self._baseline, self._class_names = baseline, class_names

    def judge(self, found: Sequence[Detections]) -> Verdict:
        drops = self._comparison(found)
        observed = drops(np.arange(len(self.samples)))
        limits = {name: self.max_drop * (1 if name == _MAP else _GUARD_BUDGETS) for name in observed}
        suspects = [name for name, drop in observed.items() if drop > limits[name]]
        errors = self._standard_errors(drops) if suspects else {}
        for name in suspects:
            if observed[name] - errors.get(name, 0) * (1 if name == _MAP else 2) > limits[name]:
                return Verdict(observed[_MAP], f"{name} fell by {observed[name]:.1f} points")
        return Verdict(observed[_MAP], None)

    def noise(self, found: Sequence[Detections]) -> float:
        """The standard error of the drop in mAP."""
        return self._standard_errors(self._comparison(found))[_MAP]

    def _comparison(self, found: Sequence[Detections]) -> _Drops:
        hits = [self._hits(detections) for detections in (self._baseline, found)]

        def drops(rows: np.ndarray) -> dict[str, float]:
            before, after = self._figures(self._baseline, hits[0], rows), self._figures(found, hits[1], rows)
            return {name: before[name] - after[name] for name in before}

        return drops

    def _standard_errors(self, drops: _Drops) -> dict[str, float]:
        random, count = np.random.default_rng(0), len(self.samples)
        resampled = [drops(random.integers(count, size=count)) for _ in range(_RESAMPLES)]
        names = {name for figures in resampled for name in figures}
        return {name: float(np.std([figures[name] for figures in resampled if name in figures])) for name in names}

    def _hits(self, found: Sequence[Detections]) -> np.ndarray:
        pairs = zip(self.samples, found, strict=True)
        return np.array([(match(s, d[d.scores > DEFAULT_SCORE])[:, 0] == HIT).sum() for s, d in pairs])

    def _figures(self, found: Sequence[Detections], hits: np.ndarray, rows: np.ndarray) -> dict[str, float]:
        samples = [self.samples[row] for row in rows]
        accuracy = coco_accuracy(samples, [found[row] for row in rows], self._class_names)
        small = sum(int((sample.areas[~sample.crowd] < _SMALL_AREA).sum()) for sample in samples)
        guards = [
            ("small-object AP", accuracy.map_small, small),
            ("recall", 100 * hits[rows].sum() / max(1, accuracy.objects), accuracy.objects),
            *((f"AP of '{name}'", result.map, result.objects) for name, result in accuracy.classes.items()),
        ]
        return {_MAP: accuracy.map or 0} | {name: value or 0 for name, value, n in guards if n >= _LEAST_OBJECTS}
