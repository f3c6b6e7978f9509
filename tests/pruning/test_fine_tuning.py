import pytest

from edgedet.core.recipe import load_recipe
from edgedet.models.checkpoint import Checkpoint, CheckpointInfo
from edgedet.models.families.table import build_network
from edgedet.models.surgery import replace_layers
from edgedet.pruning.fine_tuning import fine_tuning_spec, spec_for, teacher_for


def model(width, imgsz=128, replaced=None):
    spec = load_recipe("yolov5n", [f"model={{width: {width}, anchors: default}}"]).model
    network = build_network(spec, 1)
    replace_layers(network, replaced or {})
    return Checkpoint(network, CheckpointInfo(model=spec, class_names=["a"], imgsz=imgsz, replaced=replaced or {}))


@pytest.mark.parametrize(
    ("changes", "rate", "optimizer", "imgsz", "is_taught"),
    [
        ({"width": 0.25, "imgsz": 64}, 0.0004, "adamw", 64, False),
        ({"width": 0.25, "replaced": {"stem.conv": "cropped"}}, 0.0004, "adamw", 128, True),
        ({"width": 0.125}, 0.0012, "muon", 128, True),
    ],
)
def test_only_deep_cuts_get_a_high_rate_and_only_cuts_a_teacher(changes, rate, optimizer, imgsz, is_taught):
    source, pruned = model(0.25), model(**changes)
    spec = spec_for(pruned, source, fine_tuning_spec(source, epochs=None, images=100))
    assert (spec.lr, spec.optimizer, spec.imgsz) == (pytest.approx(rate), optimizer, imgsz)
    assert (teacher_for(pruned, source) is source.network) == is_taught
