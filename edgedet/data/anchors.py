"""Anchor sizes from a dataset's boxes, by k-means++ under an IoU distance."""

from collections.abc import Sequence

import numpy as np

from edgedet.core import boxes
from edgedet.core.recipe import Anchors
from edgedet.data.dataset import Sample

COCO_ANCHORS: Anchors = [
    [(10, 13), (16, 30), (33, 23)],
    [(30, 61), (62, 45), (59, 119)],
    [(116, 90), (156, 198), (373, 326)],
]
ENOUGH_REACHABLE = 0.98  # anchors that can learn a smaller share of the boxes are worth fitting anew
MATCH_RATIO = 4.0  # an anchor can learn a box whose sides are each within this factor of its own
_LEAST_SIDE = 2  # in pixels; smaller boxes are clustered as if they were of this size
_LEAST_SIZES_PER_ANCHOR = 3
_MOST_BOXES = 20_000
_RESTARTS = 4
_MOST_ITERATIONS = 300


def box_sizes(samples: Sequence[Sample], imgsz: int, tile: int | None = None) -> np.ndarray:
    """The (N, 2) widths and heights of the objects, once the long side of each image, or of a `tile`, is `imgsz`."""
    sizes = []
    for sample in samples:
        long_side = tile or max(sample.width, sample.height)
        sizes.append(boxes.sizes(sample.xyxy[~sample.crowd]) * imgsz / long_side)
    return np.concatenate(sizes)


def reachable_share(sizes: np.ndarray, anchors: Anchors) -> float:
    """The share of boxes that at least one anchor can learn."""
    ratios = sizes[:, None] / np.concatenate(anchors)  # (boxes, anchors, 2)
    worse_side = np.maximum(ratios, 1 / ratios).max(axis=2)
    best_anchor = worse_side.min(axis=1)
    return float((best_anchor < MATCH_RATIO).mean())


def centred_iou(sizes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The (N, M) IoU of boxes that share a centre."""
    return boxes.iou(np.pad(sizes, ((0, 0), (2, 0))), np.pad(others, ((0, 0), (2, 0))))


def fit_anchors(sizes: np.ndarray, anchors: Anchors) -> Anchors:
    """Each level's anchors, fitted to the boxes that are nearest to its given ones. With too few, it keeps those.

    The usual way clusters all boxes together and deals the anchors out by area, whatever the levels' strides. If all
    objects are small, the coarse levels then get small anchors, and are taught boxes that they cannot place well.
    """
    level_of_anchor = np.repeat(np.arange(len(anchors)), [len(level) for level in anchors])
    level_of_box = level_of_anchor[centred_iou(sizes, np.concatenate(anchors)).argmax(axis=1)]
    fitted = []
    for index, given in enumerate(anchors):
        own_sizes = np.maximum(sizes[level_of_box == index], _LEAST_SIDE)
        is_enough = len(np.unique(own_sizes, axis=0)) >= _LEAST_SIZES_PER_ANCHOR * len(given)
        fitted.append(_cluster(own_sizes, len(given)) if is_enough else list(given))
    return fitted


def _cluster(sizes: np.ndarray, count: int) -> list[tuple[float, float]]:
    """The centres of the best of several tries, smallest first."""
    random = np.random.default_rng(0)
    sizes = random.permutation(sizes)[:_MOST_BOXES]
    tries = [_kmeans(sizes, count, random) for _ in range(_RESTARTS)]
    best = max(tries, key=lambda centres: centred_iou(sizes, centres).max(axis=1).mean())
    ordered = best[np.argsort(best.prod(axis=1))].astype(float).round(1)
    return [(width, height) for width, height in ordered.tolist()]


def _kmeans(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 2) cluster centres. Each first centre is drawn the likelier, the further it is from the others."""
    centres = sizes[random.integers(len(sizes))][None]
    while len(centres) < count:
        odds = (1 - centred_iou(sizes, centres).max(axis=1).astype(float)) ** 2
        centres = np.vstack([centres, sizes[random.choice(len(sizes), p=odds / odds.sum())]])
    members = np.full(len(sizes), -1)
    for _ in range(_MOST_ITERATIONS):
        nearest = centred_iou(sizes, centres).argmax(axis=1)
        if (nearest == members).all():
            break
        members = nearest
        for index in np.unique(members):
            centres[index] = sizes[members == index].mean(axis=0)
    return centres
