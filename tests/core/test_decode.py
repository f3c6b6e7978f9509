import numpy as np
import pytest

from edgedet.core.contract import Contract, GridOutput, InputSpec, Level
from edgedet.core.decode import make_decoder


def decoder(size_coding, xy_scale, height=64, width=96):
    output = GridOutput(
        size_coding=size_coding, levels=[Level(stride=8, anchors=[(10, 13), (16, 30)], xy_scale=xy_scale)]
    )
    return make_decoder(Contract(class_names=["a", "b"], input=InputSpec(height=height, width=width), output=output))


@pytest.mark.parametrize(
    ("coding", "xy_scale", "centre_x", "width"),
    [("squared-sigmoid", 2, (1.5 - 0.5 + 5) * 8, 1.5**2 * 16), ("exp", 1.2, (0.9 - 0.1 + 5) * 8, 3 * 16)],
)
def test_one_cell_by_hand(coding, xy_scale, centre_x, width):
    logits = np.full((8, 12, 2, 7), -20, np.float32)
    logits[2, 5, 1] = [np.log(3), 0, np.log(3), 0, np.log(3), -20, np.log(4)]  # sigmoids of 0.75 and 0.8
    found = decoder(coding, xy_scale)([logits.reshape(8, 12, 14)], 0.25)
    assert found.xyxy.tolist() == [pytest.approx([centre_x - width / 2, 5, centre_x + width / 2, 35], abs=1e-4)]
    assert (found.scores.tolist(), found.class_ids.tolist()) == ([pytest.approx(0.6)], [1])


def test_a_dense_scene_loses_no_object():
    logits = np.zeros((80, 80, 2, 7), np.float32)
    logits[..., 0, 4:6] = 9
    logits[..., 1, 4] = logits[..., 6] = -9
    assert len(decoder("exp", 1, 640, 640)([logits.reshape(80, 80, 14)], 0.25)) == 6400


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("logit", [-1e4, 1e4])
def test_extreme_logits_stay_finite(logit):
    logits = np.full((8, 12, 2, 7), logit, np.float32)
    logits[..., 4:] = 5
    found = decoder("exp", 1)([logits.reshape(8, 12, 14)], 0)
    assert len(found) == 384 and np.isfinite(found.xyxy).all()
