import numpy as np
import pytest

from edgedet.data.anchors import COCO_ANCHORS, fit_anchors, reachable_share


def test_clusters_are_found_for_every_level():
    centres = np.array([[6, 8], [20, 10], [40, 90], [100, 60], [300, 150]])
    sizes = np.repeat(centres, 200, axis=0) * np.random.default_rng(0).normal(1, 0.03, (1000, 2))
    anchors = fit_anchors(sizes, [[(10, 10), (15, 15)], [(60, 60), (90, 90), (200, 200)]])
    assert list(map(len, anchors)) == [2, 3]
    assert np.concatenate(anchors) == pytest.approx(centres, rel=0.02)


def test_a_level_is_fitted_only_to_boxes_that_suit_its_stride():
    small = np.array([[4, 6], [12, 9], [14, 24]])
    sizes = np.repeat(small, 200, axis=0) * np.random.default_rng(0).normal(1, 0.03, (600, 2))
    fine, *coarse = fit_anchors(np.vstack([sizes, [[300, 300]]]), COCO_ANCHORS)
    assert np.array(fine) == pytest.approx(small, rel=0.02) and coarse == COCO_ANCHORS[1:]
    assert fit_anchors(np.empty((0, 2)), COCO_ANCHORS) == COCO_ANCHORS


def test_a_box_is_reachable_within_a_factor_of_four():
    assert reachable_share(np.array([[39, 10], [41, 10], [3, 3], [2, 10]]), [[(10, 10)]]) == 0.5


def test_too_few_sizes_leave_the_anchors_as_they_are():
    assert fit_anchors(np.full((50, 2), 9.0), COCO_ANCHORS) == COCO_ANCHORS
