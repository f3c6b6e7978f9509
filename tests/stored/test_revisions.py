"""Fails when training or pruning starts to behave differently, while `runs.REVISIONS` says that it does not.

If the change is meant, raise the stage's revision and enter the new figures under the new number. Never change the
figures of an existing one. They hold to 0.2% across instruction sets and thread counts.
"""

import csv
from pathlib import Path

import pytest

from edgedet import api
from edgedet.workflows.shared.runs import REVISIONS

STORED = Path(__file__).parent / "run-0.2.0"

# By revision. The losses are those of the last epoch.
TRAINING_LOSSES = {
    1: {
        "yolov5": {"box": 5.409, "objectness": 0.722, "class": 1.508},
        "yolo11": {"box": 5.939, "class": 4.166, "sides": 2.488},
    }
}
PRUNING_LOSSES = {
    1: {"box": 2.301, "objectness": 0.917, "class": 0.764, "teacher_features": 0.0166, "teacher_outputs": 0},
    2: {"box": 5.124, "objectness": 0.976, "class": 1.526, "teacher_features": 0.0113, "teacher_outputs": 0},
    3: {"box": 5.124, "objectness": 0.976, "class": 1.526, "teacher_features": 0.0148, "teacher_outputs": 0},
}
PRUNED_PARAMETERS = {1: 67_528, 2: 194_152, 3: 194_152}


def train(family, out):
    overrides = {"train.amp": False, "model": {"family": family, "width": 0.125}}
    return api.train(STORED / "recipe.yaml", STORED / "data.yaml", out, epochs=3, overrides=overrides).checkpoint


def last_losses(folder):
    with (folder / "log.csv").open() as file:
        *_, last = csv.DictReader(file)
    return {key.removeprefix("loss/"): float(value) for key, value in last.items() if key.startswith("loss/")}


@pytest.mark.parametrize("family", ["yolov5", "yolo11"])
def test_training_behaves_as_its_revision_did(family, tmp_path):
    train(family, tmp_path)
    assert last_losses(tmp_path) == pytest.approx(TRAINING_LOSSES[REVISIONS["train"]][family], rel=0.01)


def test_pruning_behaves_as_its_revision_did(tmp_path):
    source, out = train("yolov5", tmp_path / "train"), tmp_path / "prune"
    pruned = api.prune(source, STORED / "data.yaml", out, target=STORED / "board.yaml", epochs=2, speedup=1.7)
    assert pruned.parameters[1] == pytest.approx(PRUNED_PARAMETERS[REVISIONS["prune"]], rel=0.05)
    assert last_losses(out) == pytest.approx(PRUNING_LOSSES[REVISIONS["prune"]], rel=0.01, abs=0.001)
