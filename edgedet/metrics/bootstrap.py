"""The paired bootstrap: images are drawn with replacement, the same ones for every model that is compared.

A *series* is one figure's value on the images as they are, followed by its value on each resample. It is NaN where
the figure is undefined.
"""

import numpy as np

from edgedet.core.schema import Schema

RESAMPLES = 1000
LEAST_IMAGES = 10  # resampling fewer says nothing of the next image
_PERCENTILES = (2.5, 97.5)


class Estimate(Schema):
    """A figure and its 95% interval. None where it is undefined, or rests on too few images for an interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, series: np.ndarray, images: int) -> "Estimate":
        """`images` is how many bear on the figure."""
        if np.isnan(series[0]):
            return cls()
        if images < LEAST_IMAGES:
            return cls(value=_rounded(series[0]))
        low, high = np.nanpercentile(series[1:], _PERCENTILES)
        return cls(value=_rounded(series[0]), low=_rounded(low), high=_rounded(high))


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
