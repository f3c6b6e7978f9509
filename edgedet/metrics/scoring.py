"""Runs a pipeline over labelled images and scores what it finds."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from edgedet.core.bundle import FLOAT_GRAPH, Bundle
from edgedet.core.contract import Contract
from edgedet.core.detections import Detections
from edgedet.core.logging import track
from edgedet.core.media.drawing import annotate, contact_sheet
from edgedet.core.media.images import read_image
from edgedet.core.thresholds import DEFAULT_IOU, DEFAULT_SCORE
from edgedet.data.dataset import Sample
from edgedet.metrics.accuracy import EVALUATION_SCORE, MOST_DETECTIONS, Accuracy
from edgedet.metrics.agreement import box_disagreements, disagreement
from edgedet.metrics.coco import coco_accuracy
from edgedet.runtime.backends.table import float_backend
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.streams import open_streams

_TRIAL_IMAGES = 8
_MOST_ODD_SHARE = 0.005  # of the boxes, for those that only one of two like pipelines finds
_ROUNDING = 2e-4  # of the boxes' mean score. Two float32 runtimes differ by far less, and FP16 by more


def float_pipeline(bundle: Bundle, tile: int | None = None) -> Pipeline:
    """A bundle's float graph on the CPU."""
    return Pipeline(float_backend(bundle.file(FLOAT_GRAPH)), bundle.manifest.contract, tile)


def float_streams(graph: bytes, contract: Contract, images: int) -> Pipeline:
    """An ONNX graph in float32 on the CPU, for scoring that many images."""
    return open_streams(lambda threads: Pipeline(float_backend(graph, threads), contract), images, contract.input.batch)


def detect_all(pipeline: Pipeline, samples: Sequence[Sample], iou: float = DEFAULT_IOU) -> list[Detections]:
    """Each sample's best detections at the evaluation threshold."""
    return _detect(pipeline, track(samples, "Scoring"), iou)


def detect_one(pipeline: Pipeline, sample: Sample) -> Detections:
    """As `detect_all`, with no progress bar."""
    (found,) = _detect(pipeline, [sample], DEFAULT_IOU)
    return found


def _detect(pipeline: Pipeline, samples: Iterable[Sample], iou: float) -> list[Detections]:
    images = (read_image(sample.path) for sample in samples)
    found = pipeline.detect(images, EVALUATION_SCORE, iou, 2 * MOST_DETECTIONS)  # some may lie in the padding
    # Indexing copies, where a slice would keep every dropped row alive.
    return [detections[np.arange(min(len(detections), MOST_DETECTIONS))] for detections in found]


def find_the_same(first: Pipeline, second: Pipeline, samples: Sequence[Sample]) -> bool:
    """Whether two pipelines give the same boxes and scores, but for float32's rounding, on the first few samples.

    Every box down to the evaluation threshold counts. Images on which neither finds any show nothing.
    """
    inputs = [(pipeline.contract.input.height, pipeline.contract.input.width) for pipeline in (first, second)]
    if inputs[0] != inputs[1]:
        return False
    compared_boxes = odd_boxes = 0
    for sample in samples[:_TRIAL_IMAGES]:
        fewer, more = sorted((detect_one(first, sample), detect_one(second, sample)), key=len)
        if len(more) == len(fewer) + 1:  # rounding decides for a box that lies right at the threshold of score or NMS
            odd_box = np.argmax(box_disagreements(more, fewer) / more.scores)
            more = more[np.arange(len(more)) != odd_box]
            odd_boxes += 1
        if len(more) != len(fewer):
            return False
        if len(more) and max(disagreement(more, fewer), disagreement(fewer, more)) > _ROUNDING * more.scores.mean():
            return False
        compared_boxes += len(more)
    return compared_boxes > 0 and odd_boxes <= _MOST_ODD_SHARE * compared_boxes


def score(pipeline: Pipeline, samples: Sequence[Sample]) -> Accuracy:
    """Accuracy under COCO's protocol, which every budget uses."""
    return coco_accuracy(samples, detect_all(pipeline, samples), pipeline.contract.class_names)


def sample_sheet(pipeline: Pipeline, samples: Sequence[Sample], count: int = 6, side: int = 480) -> np.ndarray:
    """The first few samples with their detections drawn, each scaled to a long side of `side`."""
    pictures = []
    for sample in samples[:count]:
        image = pipeline.to_8_bits(read_image(sample.path))
        (found,) = pipeline.detect([image], DEFAULT_SCORE, DEFAULT_IOU)
        scale = side / max(image.shape[:2])
        scaled = Detections(found.xyxy * scale, found.scores, found.class_ids)
        pictures.append(annotate(cv2.resize(image, None, fx=scale, fy=scale), scaled, pipeline.contract.class_names))
    return contact_sheet(pictures, columns=3)
