"""One class's detections from the best down, and its average precision under many weightings of the images at once.

Precision matters only at hits. The detections that touch no object, which are nearly all, are only counted between
them, once for all IoU thresholds.
"""

from itertools import pairwise

import numpy as np

from edgedet.metrics.bootstrap import ratio
from edgedet.metrics.matching import EXCUSED, HIT, IOU_THRESHOLDS, MISS

SIZES = {"": (0, np.inf), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, np.inf)}  # by suffix
RECALLS = np.linspace(0, 1, 101)
_MOST_CELLS = 1 << 22  # of a working array


def in_sizes(areas: np.ndarray) -> np.ndarray:
    """A (sizes, N) mask."""
    least, most = np.array(list(SIZES.values())).T[:, :, None]
    return (areas >= least) & (areas <= most)


class Ranking:
    """`images`, `sizes` and `touches` are of every detection, and `outcome` is of those that touch an object."""

    def __init__(
        self, images: np.ndarray, sizes: np.ndarray, touches: np.ndarray, outcome: np.ndarray, objects: np.ndarray
    ) -> None:
        outcome = np.where((outcome == MISS) & ~sizes.T[touches, :, None], EXCUSED, outcome)
        counted = (outcome != EXCUSED).any(axis=(1, 2))
        places = np.flatnonzero(touches)[counted]
        self._outcome, self._images, self._objects = outcome[counted], images[places], objects
        # For each size but the first: the images of its stray detections, and how many rank above each of the others.
        strays = [np.flatnonzero(~touches & (sizes[1:].argmax(axis=0) == size)) for size in range(len(SIZES) - 1)]
        self._strays = [(images[rows], np.searchsorted(rows, places)) for rows in strays]

    def averages(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points of average precision and of recall, each as (sizes, IoU thresholds, series)."""
        precision, recall = np.zeros((2, len(SIZES), len(IOU_THRESHOLDS), weights.shape[1]))
        present = np.flatnonzero(self._objects[0])
        objects = self._objects[:, present] @ weights[present]
        by_size = [_running_sums(weights, *strays) for strays in self._strays]
        step = max(1, _MOST_CELLS // max(len(self._images), objects.max(), 1))
        for size, strays in enumerate([sum(by_size[1:], by_size[0]), *by_size]):
            for start in range(0, weights.shape[1] if self._objects[size].any() else 0, step):
                part = np.s_[..., start : start + step]
                own, above = weights[part][self._images], strays[part]
                steps, first = _recall_steps(objects[size][part])
                for threshold, outcome in enumerate(self._outcome[:, size].T):
                    if (outcome == HIT).any():
                        hits, best = _envelope(outcome, own, above)
                        reached = np.diff(steps.take(hits + first), axis=0, prepend=np.float32(0))
                        precision[size, threshold][part] = np.einsum("ij,ij->j", reached, best) / len(RECALLS)
                        recall[size, threshold][part] = hits[-1]
        defined = np.where(objects > 0, 100, np.nan)[:, None]
        return precision * defined, 100 * ratio(recall, objects[:, None])

    def curve(self, threshold: int) -> np.ndarray:
        """Points of precision at each of `RECALLS`, at one of the IoU thresholds."""
        above = np.sum([ranks for _, ranks in self._strays], axis=0)[:, None]
        hits, best = _envelope(self._outcome[:, 0, threshold], np.ones_like(above), above)
        return 100 * np.append(best, 0)[np.searchsorted(hits[:, 0] / self._objects[0].sum(), RECALLS)]


def _running_sums(weights: np.ndarray, images: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each of the ascending `ends`, the summed weights of that many of the `images`."""
    sums = np.zeros((len(ends), weights.shape[1]), np.int32)
    running = np.zeros(weights.shape[1], np.int32)
    for row, (start, end) in enumerate(pairwise([0, *ends.tolist()])):
        if end > start:
            running += np.add.reduce(weights.take(images[start:end], axis=0), dtype=np.int32)
        sums[row] = running
    return sums


def _envelope(outcome: np.ndarray, weights: np.ndarray, strays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each hit: the hits so far, and the best precision from there on."""
    rows, missed = np.flatnonzero(outcome == HIT), np.flatnonzero(outcome == MISS)
    hits = _accumulate(np.add, weights[rows])
    misses = _accumulate(np.add, np.vstack([np.zeros((1, weights.shape[1]), weights.dtype), weights[missed]]))
    counted = np.maximum(hits + misses[np.searchsorted(missed, rows)] + strays[rows], 1)
    precision = np.divide(hits, counted, dtype=np.float32)
    return hits, _accumulate(np.maximum, precision[::-1])[::-1]


def _accumulate(operation: np.ufunc, table: np.ndarray) -> np.ndarray:
    """In place, down the rows. NumPy's own walks each column in turn, which is several times slower."""
    for above, row in pairwise(table):
        operation(above, row, out=row)
    return table


def _recall_steps(objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table of how many of `RECALLS` each number of hits reaches, and where each count of objects starts in it."""
    counts, which = np.unique(objects, return_inverse=True)
    recalls = np.arange(counts[-1] + 1) / np.maximum(counts, 1)[:, None]
    return np.searchsorted(RECALLS, recalls, side="right").astype(np.float32).ravel(), which * recalls.shape[1]
