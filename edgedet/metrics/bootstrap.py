"""The paired bootstrap: images are drawn with replacement, the same ones for every model that is compared.

A *series* is an array that holds one metric's value on the images as they are, followed by its value on each
resample. It is NaN where the metric is undefined.
"""

import math

import numpy as np

from edgedet.core.schema import Schema

RESAMPLES = 1000
LEAST_IMAGES = 10  # resampling fewer says nothing of the next image
_PERCENTILES = (2.5, 97.5)
_WIDENING = 6  # an interval on n images grows by this over n
_UNSEEN_BOXES = 2
_Z = 1.96  # of a 95% interval


class Estimate(Schema):
    """A figure and its 95% interval. None where it is undefined, or rests on too few images for an interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, series: np.ndarray, images: int, one_box: float = 0) -> "Estimate":
        """`images` is how many bear on the figure. If it counts boxes, `one_box` is what one of them changes it by.

        Plain percentiles hold the truth only about 90% of the time on 40 images, since a few images do most of the
        damage. So the interval takes their longer side both ways, widens on few images as Student's t does, and
        allows for rare boxes that these images happen to lack.
        """
        value = series[0]
        if np.isnan(value):
            return cls()
        if images < LEAST_IMAGES:
            return cls(value=rounded(value))
        percentiles = np.nanpercentile(series[1:], _PERCENTILES)
        half_width = np.abs(percentiles - value).max()
        half_width *= 1 + _WIDENING / images
        half_width = np.hypot(half_width, _UNSEEN_BOXES * one_box)
        return cls(value=rounded(value), low=rounded(value - half_width), high=rounded(value + half_width))

    @classmethod
    def of_share(cls, part: np.ndarray, whole: np.ndarray, images: int) -> "Estimate":
        """The percentage that one series of box counts is of another, with Wilson's interval.

        That is on as many independent trials as the bootstrap finds the boxes to be worth: it sees that the boxes of
        one image succeed or fail together. But it alone would call 20 out of 20 certain.
        """
        if not whole[0]:
            return cls()
        share = float(part[0] / whole[0])
        if images < LEAST_IMAGES:
            return cls(value=rounded(100 * share))
        variance = float(np.nanvar(ratio(part[1:], whole[1:]))) * images / (images - 1)
        # Where every box went one way, nothing shows how alike an image's boxes are, so each image counts once.
        trials = min(float(whole[0]), share * (1 - share) / variance) if variance > 1e-12 else images
        centre = (share + _Z**2 / (2 * trials)) / (1 + _Z**2 / trials)
        half_width = _Z * math.sqrt(share * (1 - share) / trials + _Z**2 / (4 * trials**2)) / (1 + _Z**2 / trials)
        low, high = 100 * (centre - half_width), 100 * (centre + half_width)
        return cls(value=rounded(100 * share), low=rounded(low), high=rounded(high))

    def clipped(self, least: float, most: float = np.inf) -> "Estimate":
        """With its interval cut off where the figure's range ends."""
        if self.low is None or self.high is None:
            return self
        return Estimate(value=self.value, low=max(least, self.low), high=min(most, self.high))


def rounded(value: float) -> float | None:
    """A figure as it is stored: to four places, never −0, and None for NaN."""
    return None if np.isnan(value) else round(float(value), 4) + 0.0


def resample_weights(images: int, resamples: int = RESAMPLES) -> np.ndarray:
    """How often each image counts in each place of a series, as (images, 1 + resamples). Always the same."""
    random = np.random.default_rng(0)
    weights = np.ones((images, 1 + resamples), np.int32)
    for place in range(1, 1 + resamples):
        drawn = random.integers(images, size=images)
        weights[:, place] = np.bincount(drawn, minlength=images)
    return weights


def weighted_sum(per_image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The series of the sum of an (..., images) array over its images."""
    return per_image.astype(float) @ weights.astype(float)


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """NaN where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
