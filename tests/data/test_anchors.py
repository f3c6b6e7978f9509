import numpy as np
import pytest

from edgedet import EdgedetError
from edgedet.data.anchors import cluster_anchors, reachable_share


def test_clusters_are_found_and_dealt_by_area():
    centres = np.array([[6, 8], [20, 10], [15, 60], [100, 90], [300, 150]])
    sizes = np.repeat(centres, 200, axis=0) * np.random.default_rng(0).normal(1, 0.03, (1000, 2))
    anchors = cluster_anchors(sizes, [2, 3])
    assert list(map(len, anchors)) == [2, 3]
    assert np.concatenate(anchors) == pytest.approx(centres, rel=0.02)


def test_a_box_is_reachable_within_a_factor_of_four():
    assert reachable_share(np.array([[39, 10], [41, 10], [3, 3], [2, 10]]), [[(10, 10)]]) == 0.5


def test_too_few_sizes_are_refused():
    with pytest.raises(EdgedetError, match="too few box sizes"):
        cluster_anchors(np.full((50, 2), 9.0), [3, 3, 3])
