"""The paired bootstrap: images are drawn with replacement, the same ones for every model that is compared.

A *series* is one figure's value on the images as they are, followed by its value on each resample. It is NaN where
the figure is undefined.
"""

import numpy as np

from edgedet.core.schema import Schema

RESAMPLES = 1000
LEAST_IMAGES = 10  # resampling fewer says nothing of the next image
_PERCENTILES = (2.5, 97.5)
_WIDENING = 6
_UNSEEN_BOXES = 2


class Estimate(Schema):
    """A figure and its 95% interval. None where it is undefined, or rests on too few images for an interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, series: np.ndarray, images: int, grain: float = 0) -> "Estimate":
        """`images` is how many bear on the figure, and `grain` is what one box changes it by, if it counts boxes.

        Plain percentiles hold the truth only about 90% of the time on 40 images, since a few images do most of the
        damage. So the interval takes their longer side both ways, widens on few images as Student's t does, and
        allows for rare boxes that these images happen to lack.
        """
        value = series[0]
        if np.isnan(value):
            return cls()
        if images < LEAST_IMAGES:
            return cls(value=_rounded(value))
        reach = np.abs(np.nanpercentile(series[1:], _PERCENTILES) - value).max() * (1 + _WIDENING / images)
        reach = np.hypot(reach, _UNSEEN_BOXES * grain)
        return cls(value=_rounded(value), low=_rounded(value - reach), high=_rounded(value + reach))


def _rounded(value: float) -> float:
    return round(float(value), 4) + 0.0  # never −0


def draw(images: int, resamples: int = RESAMPLES) -> np.ndarray:
    """How often each image counts in each place of a series, as (images, 1 + resamples). Always the same."""
    random = np.random.default_rng(0)
    weights = np.ones((images, 1 + resamples), np.int32)
    for column in weights.T[1:]:
        column[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return weights


def total(per_image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The series of the sum of an (..., images) array over its images."""
    return per_image.astype(float) @ weights.astype(float)


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)


def standard_error(series: np.ndarray) -> float:
    return float(np.nanstd(series[1:]))
