"""The float graph stands in for the source model only where it finds just what that finds."""

import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from edgedet import Detections
from edgedet.core.bundle import Bundle, Stage
from edgedet.export.graph import Graph
from edgedet.export.quantization.drift import with_raised_logits
from edgedet.export.stages import Stages
from edgedet.metrics.scoring import detect_all, detect_one, find_the_same
from edgedet.runtime.backends.table import onnx_session
from edgedet.runtime.pipeline import Pipeline

BUNDLE = Path(__file__).parents[1] / "stored" / "version-2" / "anchor-free"


def source(logit_shift):
    """The stored graph on another runtime, with its class logits shifted."""
    model = onnx.load(BUNDLE / "float.onnx")
    classes = Graph(model).shapes[model.graph.output[1].name][-1]
    shifts = dict.fromkeys(range(1, len(model.graph.output), 2), np.full(classes, logit_shift))
    shifted = with_raised_logits(model, shifts)
    return Pipeline(onnx_session(shifted.SerializeToString()), Bundle.open(BUNDLE).manifest.contract)


@pytest.mark.parametrize(("logit_shift", "is_reproduced"), [(0, True), (0.02, False)])
def test_a_source_that_differs_even_slightly_is_scored_itself(dataset, logit_shift, is_reproduced):
    pipeline, validation = source(logit_shift), dataset.split("val")[:4]
    graph = onnx.load(BUNDLE / "float.onnx")
    stages = Stages(
        {Stage.SOURCE: pipeline},
        graph,
        pipeline.contract,
        training=dataset.split("train"),
        validation=validation,
        known={},
    )
    found = stages.detections()
    assert (stages.first is not pipeline, found[Stage.SOURCE] is found[Stage.FLOAT]) == (is_reproduced,) * 2
    for stored, own in zip(found[Stage.SOURCE], detect_all(pipeline, validation), strict=True):
        assert len(own) and stored.scores == pytest.approx(own.scores, abs=1e-5)


def test_scoring_that_began_meanwhile_is_finished_in_order(dataset, monkeypatch):
    monkeypatch.setattr("edgedet.runtime.streams.usable_cores", lambda: 2)
    monkeypatch.setattr("edgedet.runtime.streams._LEAST_IMAGES", 1)
    begun = threading.Event()
    monkeypatch.setattr("edgedet.export.stages.detect_one", lambda *given: begun.set() or detect_one(*given))
    pipeline, validation = source(0), dataset.split("val")
    graph = onnx.load(BUNDLE / "float.onnx")
    stages = Stages({}, graph, pipeline.contract, training=(), validation=validation, known={})
    with stages.scoring_meanwhile():
        assert begun.wait(timeout=60)
    for found, own in zip(stages.detections()[Stage.FLOAT], detect_all(pipeline, validation), strict=True):
        assert found.xyxy[0] == pytest.approx(own.xyxy[0], abs=1e-3)


def test_finding_nothing_shows_nothing(dataset):
    assert not find_the_same(source(-50), source(-50), dataset.split("train"))


def finding(boxes_by_image):
    """A pipeline that finds, in each image in turn, the boxes of those numbers in a row of like ones."""
    turns = iter(boxes_by_image)

    def detect(*_):
        numbers = np.array(next(turns))
        xyxy = np.array([0, 0, 8, 8], np.float32) + 10 * numbers[:, None]
        return [Detections(xyxy, scores=0.9 - numbers / 200, class_ids=np.zeros(len(numbers), int))]

    return SimpleNamespace(contract=Bundle.open(BUNDLE).manifest.contract, detect=detect)


@pytest.mark.parametrize(
    ("missing_by_image", "is_same"),
    [({6: [40]}, True), ({6: [40, 41]}, False), (dict.fromkeys(range(8), (40,)), False)],
)
def test_one_box_at_a_threshold_is_rounding_but_more_are_not(dataset, missing_by_image, is_same):
    whole = [range(100)] * 8
    lacking = [[n for n in range(100) if n not in missing_by_image.get(image, ())] for image in range(8)]
    assert find_the_same(finding(whole), finding(lacking), dataset.split("train")) == is_same
    assert find_the_same(finding(lacking), finding(whole), dataset.split("train")) == is_same
