"""Compares two ways of training, each repeated with the same seeds and scored on the same resamples of the images.

Two kinds of luck lie between such a comparison and the truth: which seeds were run, and which images were scored.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgedet.metrics.bootstrap import rounded
from edgedet.metrics.comparison import Change, ScoredModel

_CLASS_METRICS = ("map", "map50")
_ANGLES = 20_001


@dataclass(frozen=True)
class Figure:
    """One metric of several runs, in points."""

    metric: str
    series: np.ndarray  # (seeds, 1 + resamples): each run's series, as `bootstrap` defines it
    counts: np.ndarray  # each image's number of the objects that the metric is about

    @property
    def mean(self) -> float | None:
        """Over the seeds. None if the images hold no such objects."""
        return rounded(self.series[:, 0].mean())

    def change_from(self, baseline: "Figure") -> Change:
        """The mean change over the seeds, with a 95% interval. One seed gives none, as its luck is unknown.

        The margin for the seeds is Student's, from each seed's own change. The margin for the images is the paired
        bootstrap's, of the mean over the seeds. They add as independent errors do. Luck that is peculiar to one run
        on one image is in both, so the interval errs on the wide side.
        """
        over_images = Change.between(self.metric, baseline.series.mean(axis=0), self.series.mean(axis=0), self.counts)
        seeds = len(self.series)
        if seeds < 2 or over_images.value is None or over_images.high is None:
            return over_images.model_copy(update={"low": None, "high": None})
        changes = self.series[:, 0] - baseline.series[:, 0]
        seed_margin = student_t(seeds - 1) * changes.std(ddof=1) / math.sqrt(seeds)
        image_margin = over_images.high - over_images.value
        margin = math.hypot(seed_margin, image_margin)
        low, high = np.clip([over_images.value - margin, over_images.value + margin], -100, 100)  # no change is larger
        return over_images.model_copy(update={"low": rounded(low), "high": rounded(high)})


def overall_figure(runs: Sequence[ScoredModel], metric: str) -> Figure:
    """`metric` is a key of `MetricSeries.overall` or of `MetricSeries.sizes_at_50`."""
    series = [(run.series.overall | run.series.sizes_at_50)[metric] for run in runs]
    return Figure(metric, np.array(series), runs[0].matched.object_counts(metric))


def class_figures(runs: Sequence[ScoredModel]) -> Mapping[int, Mapping[str, Figure]]:
    """AP and AP50 by class id, for the classes that have objects."""
    figures: dict[int, dict[str, Figure]] = {}
    for class_id in runs[0].series.classes:
        counts = runs[0].matched.objects[class_id, 0]
        figures[class_id] = {}
        for metric in _CLASS_METRICS:
            series = np.array([run.series.classes[class_id][metric] for run in runs])
            figures[class_id][metric] = Figure(metric, series, counts)
    return figures


def student_t(degrees_of_freedom: int) -> float:
    """The t within ± which 95% of Student's distribution lies.

    For n degrees of freedom and t = √n tan θ, the density of θ is proportional to cos θ to the power n − 1.
    """
    angles = np.linspace(0, math.pi / 2, _ANGLES)
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    area = density.cumsum() - (density + density[0]) / 2  # by the trapezium rule
    angle = np.interp(0.95 * area[-1], area, angles)
    return math.sqrt(degrees_of_freedom) * math.tan(angle)
